"""The options of training, checked before any row is read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from math import isfinite
from numbers import Integral, Real
from typing import Any

from dnb.data.text.reading import Reading
from dnb.errors import DnbError, listing, suggestion

STRUCTURES = ("auto", "nb", "tan", "kdb")
MAX_K = 6  # A family's cells are numbered in 63 bits.

_APPLIES_TO = {"k": ("kdb",), "root": ("tan",), "alpha": ("nb", "tan", "kdb")}
_COLUMN_LISTS = ("feature", "ignore", "categorical", "numeric", "text")


@dataclass(frozen=True)
class TrainOptions:
    """See `dnb.train`. None stands for a default that depends on the structure or the data."""

    target: str
    structure: str = "auto"
    k: int | None = None
    alpha: float | None = None
    root: str | None = None
    feature: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    text: Sequence[str] = ()
    sample_weight: str | None = None
    time: str | None = None
    key: str | None = None
    positive: object = None
    threshold: float | None = None
    costs: Any = None
    prior: Any = None
    max_values: int = 100_000
    reading: Mapping[str, Any] | None = None  # of text files, as `Reading` takes it

    @classmethod
    def of(cls, **options: Any) -> "TrainOptions":
        """From keywords as people write them: None for a default, and one name for a list of one."""
        reading = {
            **(options.pop("reading", None) or {}),
            **{k: v for k, v in asdict(Reading.taken_from(options)).items() if v is not None},
        }
        options["reading"] = reading or None
        known = [field.name for field in (*fields(cls), *fields(Reading))]
        given = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            if name not in known:
                raise DnbError(f"There is no option {name!r}. {suggestion(name, known)}")
            if name in _COLUMN_LISTS:
                given[name] = (value,) if isinstance(value, str) else tuple(map(str, value))
            elif name in ("target", "root", "sample_weight", "time", "key"):
                if not isinstance(value, str | Integral):
                    raise DnbError(f"{name} is the name of a column, such as {name}='y', not its values.")
                given[name] = str(value)
        return cls(**{name: value.tolist() if hasattr(value, "tolist") else value for name, value in given.items()})

    @classmethod
    def for_each(cls, structures: str | Sequence[str], **options: Any) -> list["TrainOptions"]:
        """The options for several structures. One that applies to any of them is left out for the others."""
        wanted = list(dict.fromkeys([structures] if isinstance(structures, str) else structures)) or [cls.structure]
        shared = {name: to for name, to in _APPLIES_TO.items() if set(to) & set(wanted)}
        return [
            cls.of(**options | {name: None for name, to in shared.items() if one not in to}, structure=one)
            for one in wanted
        ]

    def __post_init__(self) -> None:
        if self.structure not in STRUCTURES:
            raise DnbError(f"There is no structure {self.structure!r}. {suggestion(str(self.structure), STRUCTURES)}")
        for name, structures in _APPLIES_TO.items():
            if getattr(self, name) is not None and self.structure not in structures:
                raise DnbError(
                    f"--{name} does not apply to the structure {self.structure!r}. Leave it out, or set "
                    f"--structure to {' or '.join(structures)}."
                )
        if self.k is not None and not (isinstance(self.k, Integral) and 0 <= self.k <= MAX_K):
            raise DnbError(f"--k is a whole number from 0 to {MAX_K}, not {self.k!r}.")
        if self.alpha is not None and not (isinstance(self.alpha, Real) and isfinite(self.alpha) and self.alpha >= 0):
            raise DnbError(f"--alpha is a finite number of 0 or more, not {self.alpha!r}.")
        if not (isinstance(self.max_values, Integral) and self.max_values >= 1):
            raise DnbError(f"--max-values is a whole number of 1 or more, not {self.max_values!r}.")

        self._check_apart("target", "sample_weight", "feature", "ignore")
        self._check_apart("categorical", "numeric", "text")
        self._check_apart("target", "numeric", "text")
        self._check_apart("root", "ignore")
        self._check_apart("target", "time", "key")

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON holds them."""
        given = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}
        return dict(
            json.loads(
                json.dumps(
                    _with_text_keys(given), default=lambda value: value.item() if hasattr(value, "item") else str(value)
                )
            )
        )

    def named(self, option: str) -> Sequence[str]:
        """The columns that an option names."""
        value = getattr(self, option)
        return value if option in _COLUMN_LISTS else [] if value is None else [value]

    def _check_apart(self, *options: str) -> None:
        for index, first in enumerate(options):
            for second in options[index + 1 :]:
                if both := sorted(set(self.named(first)) & set(self.named(second))):
                    raise DnbError(f"{flag(first)} and {flag(second)} both name {listing(both)}. Keep one of the two.")


def flag(option: str) -> str:
    """An option as the command line spells it."""
    return "--" + option.replace("_", "-")


def applicable(options: Mapping[str, Any], structures: str | Sequence[str]) -> dict[str, Any]:
    """Of one model's options, those that carry over to other structures."""
    wanted = {structures} if isinstance(structures, str) else set(structures)
    return {
        name: value
        for name, value in options.items()
        if name != "structure" and (name not in _APPLIES_TO or wanted & set(_APPLIES_TO[name]))
    }


def _with_text_keys(value: Any) -> Any:
    return {str(key): _with_text_keys(one) for key, one in value.items()} if isinstance(value, Mapping) else value
