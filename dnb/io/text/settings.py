"""What a job knows of text files before it reads them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dnb.dataset.inputs import PARTS, TextFormat
from dnb.model.encoders import Vocabulary
from dnb.model.fitted import FittedModel
from dnb.names import folded
from dnb.options import TextOptions, TrainOptions, picked


@dataclass(frozen=True)
class TextSettings:
    """The user's options, and the job's columns. Only in a column that matters is a stray value worth stopping for."""

    options: TextOptions = field(default_factory=TextOptions)
    target: str | None = None
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # where they are known
    categorical: Collection[str] = ()  # the columns that keep their text: keys, kept columns and those named so
    only: Collection[str] = ()  # if any: the columns, or parts of dates, that matter
    ignore: Collection[str] = ()
    earlier: Mapping[str, TextFormat] = field(default_factory=dict)  # by folded name: how columns were read before
    knows_na: bool = False  # whether the model has NA as a value

    @classmethod
    def to_train(cls, options: TrainOptions) -> "TextSettings":
        """The settings for training."""
        numbers = [*options.numeric, *options.named("sample_weight")]
        types = dict.fromkeys(options.text, pa.string()) | dict.fromkeys(numbers, pa.float64())
        roles = [name for role in ("target", "sample_weight", "time") for name in options.named(role)]
        only = [*options.feature, *roles] if options.feature else []
        labels = [*options.categorical, *options.named("key")]
        return cls(picked(TextOptions, options), options.target, types, labels, only, options.ignore)

    @classmethod
    def to_predict(cls, model: FittedModel, options: TextOptions, keep: Collection[str] = ()) -> "TextSettings":
        """The settings for applying a model: its types, and the formats that it was trained on."""
        target, inputs = model.facts.target.name, [*model.facts.inputs, *(one.input for one in model.encoders)]
        earlier = {folded(one.column): one.text for one in inputs if one.text}
        types = model.column_types | {target: model.classes.type}
        named = model.facts.options.get("categorical", ())
        codes = set(map(folded, [named] if isinstance(named, str) else named))
        types |= {
            name: pa.string()
            for name, type_ in model.column_types.items()
            if folded(name) in codes and pa.types.is_integer(type_) and folded(name) in earlier
        }
        case = options.label_case or earlier.get(folded(target), TextFormat()).label_case or "keep"
        known = [model.classes, *(one.coding.values for one in model.encoders if isinstance(one.coding, Vocabulary))]
        knows_na = any(some.type == pa.string() and some.index("NA").as_py() >= 0 for some in known)
        options = replace(picked(TextOptions, options), label_case=case)
        kept = [name for name in (*keep, model.facts.key) if name and name != model.facts.time]
        return cls(options, target, types, kept, only=types, earlier=earlier, knows_na=knows_na)

    def before(self, column: str | None = None) -> TextFormat:
        """How a column was read before. Any column will do for what they all share, such as the separator."""
        if column is None:
            return next(iter(self.earlier.values()), TextFormat())
        return self.earlier.get(folded(column), TextFormat())

    def matters(self, name: str, *, as_dates: bool = False) -> bool:
        """Whether the job learns or predicts from a column or, if it holds dates, from any of their parts."""
        names = {folded(name), *(folded(f"{name}.{part}") for part in PARTS if as_dates)}
        chosen = not self.only or not names.isdisjoint(map(folded, self.only))
        return chosen and folded(name) not in map(folded, self.ignore)
