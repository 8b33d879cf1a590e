"""What a column of text holds: numbers, truth values, dates or just text; and turning it into that."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

_MISSING = pa.array(["", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "\\n"])
_MOSTLY = 0.95
_LEAST_DISTINCT = 20

_CODE = r"^0\d+$"
_INTEGER = r"^-?\d+$"
_FLOAT = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?%?|inf|infinity)$"
_GROUPED = {mark: rf"^-?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?%?$" for mark, other in (".,", ",.")}
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?(\d\d)?)?)?$"
_ZONED = r":\d\d(\.\d+)?(Z|[-+]\d\d:?(\d\d)?)$"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_CALENDARS = {
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d{4}\.\d\d?\.\d\d?": ["%Y.%m.%d"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y"],
    **{
        rf"\d\d?{mark}\d\d?{mark}\d{{{digits}}}": [f"%d{mark}%m{mark}{year}", f"%m{mark}%d{mark}{year}"]
        for mark in "/-"
        for digits, year in ((4, "%Y"), (2, "%y"))
    },
    r"\d\d? \pL{3,} \d{4}": ["%d %b %Y"],
    r"\d\d?-\pL{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-\pL{3}-\d\d": ["%d-%b-%y"],
    r"\pL{3,} \d\d?, \d{4}": ["%b %d, %Y"],
    r"\pL{3,} \d\d? \d{4}": ["%b %d %Y"],
}


@dataclass(frozen=True)
class Form:
    """A column's type and, for dates that are not ISO, the orders of their parts that fit so far."""

    type: pa.DataType
    calendars: tuple[str, ...] = ()

    @property
    def day_first(self) -> bool | None:
        """Whether the day comes before the month, if the dates so far leave only one such order."""
        is_settled = len(self.calendars) == 1 and "%m" in self.calendars[0]
        return {"%d": True, "%m": False}.get(self.calendars[0][:2]) if is_settled else None

    @property
    def noun(self) -> str:
        """The word for one of its values."""
        return "date" if pa.types.is_temporal(self.type) else "truth value" if self.type == pa.bool_() else "number"


TEXT, EMPTY = Form(pa.string()), Form(pa.null())


class MisfitError(Exception):
    """A value does not fit its column's form. If it would fit a `wider` one, the column can be read as that."""

    def __init__(self, value: str, wider: Form | None = None) -> None:
        self.value, self.wider = value, wider


def decimal_mark(cells: pa.Array, points_may_group: bool) -> tuple[str | None, str | None]:
    """The decimal mark that some cells show, if any; and one such as 1,234 that could be read either way.

    The point in 1.234 is taken for decimals, unless `points_may_group` says that it might group thousands.
    """
    tidy = _without_decoration(cells)
    unsure = _matches(tidy, r"^-?[1-9]\d{0,2}[.,]\d{3}$")
    numeric = tidy.filter(pc.invert(unsure))
    patterns = {mark: rf"^-?\d*\{mark}\d+([eE][-+]?\d+)?%?$" for mark in ".,"}
    votes = {mark: _count(numeric, patterns[mark]) + _count(numeric, _GROUPED[mark]) for mark in ".,"}
    doubtful = cells.filter(unsure if points_may_group else pc.and_(unsure, pc.match_substring(tidy, ",")))
    mark = max(votes, key=votes.__getitem__) if any(votes.values()) else None
    return mark, doubtful[0].as_py() if len(doubtful) else None


def has_marked_numbers(cells: pa.Array) -> bool:
    """Whether most cells are digits with no more than marks between them, and some have a point or a comma."""
    if not any(pc.match_substring(cells, mark).true_count for mark in ".,"):
        return False
    present = _present(cells)
    return _count(_without_decoration(present), r"^-?[\d.,]+([eE][-+]?\d+)?%?$") > len(present) / 2


def find_form(cells: pa.Array, decimal: str, day_first: bool | None) -> Form:
    """The form of trimmed cells. A few strays among many numbers or dates do not make it text, and so get reported."""
    present = _present(cells)
    if not len(present):
        return EMPTY if set(cells.unique().to_pylist()) <= {"", "?", "NA", None} else TEXT

    distinct, counts = present.value_counts().flatten()
    if not _count(distinct, r"(?i)\d|inf|true|false"):  # Each pattern below is compiled anew at every call.
        return TEXT

    def fits(texts: pa.Array, pattern: str) -> bool:
        share = counts.filter(_matches(texts, pattern)).to_numpy().sum() / len(present)
        return bool(share == 1 or (share >= _MOSTLY and len(distinct) > _LEAST_DISTINCT))

    plain = _plain_numbers(distinct, decimal)
    if fits(plain, _FLOAT):
        return _number_form(plain.filter(_matches(plain, _FLOAT)))
    if _count(distinct, "(?i)^(true|false)$") == len(distinct):
        return Form(pa.bool_())
    if fits(distinct, _ISO):
        return _iso_form(distinct)
    if not fits(distinct, r"^(\d|\S{3,} \d)"):
        return TEXT
    for pattern, calendars in _CALENDARS.items():
        if fits(distinct, rf"^{pattern}( \d\d?:\d\d.*)?$"):
            chosen = calendars if day_first is None or len(calendars) == 1 else [calendars[not day_first]]
            return Form(pa.timestamp("us") if _count(distinct, ":") else pa.date32(), tuple(chosen))
    return TEXT


def convert(cells: pa.Array, form: Form, decimal: str) -> tuple[pa.Array, Form]:
    """Trimmed cells in a form's type, and the form less any order of dates that they rule out."""
    if form == TEXT:
        return pc.if_else(pc.equal(cells, ""), None, cells), form
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), _MISSING), None, cells)
    if form.calendars:
        parsed = {calendar: _dates(cells, calendar) for calendar in form.calendars}
        fitting = tuple(calendar for calendar, dates in parsed.items() if dates.null_count == cells.null_count)
        _check(cells, parsed[(fitting or form.calendars)[0]].is_valid())
        if form.type == pa.date32():
            _check(cells, pc.invert(pc.match_substring(cells, ":")), replace(form, type=pa.timestamp("us")))
        if fitting[0] != form.calendars[0]:
            raise MisfitError("", replace(form, calendars=fitting))
        return parsed[fitting[0]].cast(form.type), replace(form, calendars=fitting)
    if pa.types.is_temporal(form.type):
        _check(cells, _matches(cells, _ISO))
        if form.type == pa.date32():
            _check(cells, pc.invert(pc.match_substring(cells, ":")), _iso_form(cells))
        return _iso_times(cells).cast(form.type, safe=False), form
    if form.type == pa.bool_():
        _check(cells, _matches(cells, "(?i)^(true|false|0|1)$"))
        return cells.cast(pa.bool_()), form
    return _numbers(cells, form, decimal), form


def either_way(cells: pa.Array, form: Form) -> str | None:
    """One of some dates that would be another with its day and month swapped, if the form still allows that."""
    if len(form.calendars) < 2:
        return None
    differing = cells.filter(pc.not_equal(*(_dates(cells, calendar) for calendar in form.calendars)))
    return differing[0].as_py() if len(differing) else None


def has_zone(cells: pa.Array) -> bool:
    """Whether any of some times is written with an offset from UTC."""
    return bool(_count(cells, _ZONED))


def quickly(cells: pa.Array, form: Form, decimal: str) -> pa.Array | None:
    """Untrimmed cells as numbers, if they are all plainly that, as most are."""
    if decimal == "." and (pa.types.is_integer(form.type) or pa.types.is_floating(form.type)):
        with suppress(pa.ArrowInvalid):
            numbers = _without_markers(cells).cast(form.type)
            if pa.types.is_floating(form.type) or not _any_zero_led(cells):
                return numbers
    return None


def _without_markers(cells: pa.Array) -> pa.Array:
    """With the usual marks of a missing number as nulls, if the first cells show that the column has them."""
    marks = pa.array(["NA", "?", " ", "N/A", "null", "NULL", "None", "\\N"])
    return pc.if_else(pc.is_in(cells, marks), None, cells) if pc.is_in(cells[:2000], marks).true_count else cells


def _any_zero_led(cells: pa.Array) -> bool:
    return bool(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)).true_count)


def _numbers(cells: pa.Array, form: Form, decimal: str) -> pa.Array:
    plain = _plain_numbers(cells, decimal)
    _check(cells, _matches(plain, _FLOAT))
    if pa.types.is_integer(form.type):
        if (wider := _number_form(plain.drop_null())) not in (form, Form(pa.int64())):
            raise MisfitError("", wider)
        try:
            return plain.cast(form.type)
        except pa.ArrowInvalid as error:
            raise MisfitError("", TEXT) from error
    numbers = pc.utf8_rtrim(plain, "%").cast(pa.float64())
    return pc.if_else(pc.ends_with(plain, "%"), pc.divide(numbers, 100), numbers)


def _number_form(plain: pa.Array) -> Form:
    if _count(plain, _INTEGER) < len(plain):
        return Form(pa.float64())
    if not _count(plain, _CODE):
        for type_ in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                plain.cast(type_)
                return Form(type_)
    return TEXT  # Codes keep their zeros, and all of their digits.


def _plain_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    tidy = _without_decoration(cells)
    ungrouped = pc.replace_substring(tidy, "," if decimal == "." else ".", "")
    tidy = pc.if_else(_matches(tidy, _GROUPED[decimal]), ungrouped, tidy)
    return tidy if decimal == "." else pc.replace_substring(tidy, ",", ".")


def _without_decoration(cells: pa.Array) -> pa.Array:
    """The cells without currency signs and spaces between thousands, and with one kind of minus."""
    if not _count(cells.filter(_matches(cells, r"(?i)\d|inf")), r"[^-\d.,A-Za-z]"):  # Unicode's classes compile slowly.
        return cells
    cells = pc.replace_substring_regex(cells, r"^\+|\pZ*\p{Sc}\pZ*", "")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^\x{2212}(.*)$", r"-\1\2")
    spaced = _matches(cells, r"^-?\d{1,3}([\pZ'\x{2019}]\d{3})*([.,]\d+)?\pZ?%?$")
    return pc.if_else(spaced, pc.replace_substring_regex(cells, r"[\pZ'\x{2019}]", ""), cells)


def _iso_form(cells: pa.Array) -> Form:
    return Form(pa.timestamp("us") if _count(cells, ":") else pa.date32())


def _iso_times(cells: pa.Array) -> pa.Array:
    """Parse ISO times. One with a zone is taken in UTC."""
    zoned = _matches(cells, _ZONED)
    cells = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")
    try:
        aware = pc.if_else(zoned, cells, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
        return pc.coalesce(aware, pc.if_else(zoned, None, cells).cast(pa.timestamp("us")))
    except pa.ArrowInvalid as error:
        raise MisfitError(str(error).split("'")[1]) from error


def _dates(cells: pa.Array, calendar: str) -> pa.Array:
    return pc.coalesce(*(pc.strptime(cells, calendar + clock, "us", error_is_null=True) for clock in _CLOCKS))


def _present(cells: pa.Array) -> pa.Array:
    return cells.filter(pc.invert(pc.is_in(pc.utf8_lower(cells), _MISSING))).drop_null()


def _check(cells: pa.Array, fine: pa.Array, wider: Form | None = None) -> None:
    strays = cells.filter(pc.invert(fine)).drop_null()
    if len(strays):
        raise MisfitError(strays[0].as_py(), wider)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _count(cells: pa.Array, pattern: str) -> int:
    return int(_matches(cells, pattern).true_count)
