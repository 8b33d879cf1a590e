"""Keeping what is worked out from a model for as long as the model lives."""

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from dnb.model.fitted import FittedModel

_Result = TypeVar("_Result")


def once_per_model(function: Callable[[FittedModel], _Result]) -> Callable[[FittedModel], _Result]:
    """Remember a function's result for each model. A result that referred to its model would keep it alive."""
    results = WeakKeyDictionary[FittedModel, _Result]()

    def remembered(model: FittedModel) -> _Result:
        if model not in results:
            results[model] = function(model)
        return results[model]

    return remembered
