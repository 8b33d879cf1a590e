"""How kernels are compiled, and the array types that they take."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, run without the GIL, and keep the machine code on disk.

    Kernels check no bounds: whoever calls one vouches for its indices.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # A locked-down container has nowhere to write: each process compiles.
        compiled.enable_caching()
    return cast(_Function, compiled)
