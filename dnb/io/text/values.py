"""What a column of text holds: numbers, truth values, dates or just text; and turning it into that."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.types import common_type
from dnb.errors import DnbError, option

ERROR_CELL = r"^(#[^\sa-z#]+[!?]|#N/?[ABDV]|#{3,}|Err:\d{3})$"  # as a spreadsheet writes one, in any language
USUAL_ERROR = r"^#(DIV/0|N/A|NAME|NULL|NUM|REF|VALUE|##)"  # which no hashtag is
MISSING = ("", "?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nat", "\\n")
_MOSTLY, _LEAST_DISTINCT = 0.95, 20

_FLOAT = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?%?|inf|infinity)$"
_GROUPED = {mark: rf"^-?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?%?$" for mark, other in (".,", ",.")}
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:UTC|GMT)?(Z|[-+]\d\d:?(?:\d\d)?)$"
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?(\d\d)?)?)?$"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M%z", " %H:%M:%S%z")
_CALENDARS = {
    **{rf"\d{{4}}\{mark}\d\d?\{mark}\d\d?": [f"%Y{mark}%m{mark}%d"] for mark in "/-."},
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y"],
    **{
        rf"\d\d?{mark}\d\d?{mark}\d{{{digits}}}": [f"%d{mark}%m{mark}{year}", f"%m{mark}%d{mark}{year}"]
        for mark in "/-"
        for digits, year in ((4, "%Y"), (2, "%y"))
    },
    **{rf"\d\d?{mark}\pL{{3,}}{mark}\d{{4}}": [f"%d{mark}%b{mark}%Y"] for mark in " -"},
    r"\d\d?-\pL{3}-\d\d": ["%d-%b-%y"],
    **{rf"\pL{{3,}} \d\d?{mark} \d{{4}}": [f"%b %d{mark} %Y"] for mark in (",", "")},
}


@dataclass(frozen=True)
class Form:
    """A column's type and, for dates that are not ISO, the orders of their parts that fit so far."""

    type: pa.DataType
    calendars: tuple[str, ...] = ()
    doubt: str | None = field(default=None, compare=False)  # a date that could be either; or in an empty column, NA

    @property
    def day_first(self) -> bool | None:
        """Whether the day comes before the month, if the dates so far leave only one such order."""
        is_settled = len(self.calendars) == 1 and "%m" in self.calendars[0]
        return {"%d": True, "%m": False}.get(self.calendars[0][:2]) if is_settled else None

    def __or__(self, other: "Form") -> "Form":
        """The form that holds the values of both; or if they conflict, text if either is that, and else this one."""
        if TEXT in (self, other) or EMPTY in (self, other):
            return TEXT if TEXT in (self, other) else other if self == EMPTY else self
        calendars = tuple(one for one in self.calendars if one in other.calendars) or self.calendars
        type_ = (
            pa.uint64() if {self.type, other.type} == {pa.int64(), pa.uint64()} else common_type(self.type, other.type)
        )
        zones = [zone for one in (self, other) if (zone := getattr(one.type, "tz", None))]
        type_ = pa.timestamp("us", max(zones, key="UTC".__ne__)) if zones and type_ else type_ or self.type
        return Form(type_, calendars, self.doubt or other.doubt)

    def serves_for(self, final: "Form") -> bool:
        """Whether cells that were read in this form need only a cast to be as if read in the `final` one."""
        if self == EMPTY:
            return final != TEXT or not self.doubt
        return self.calendars[:1] == final.calendars[:1] and (final == TEXT) == (self == TEXT)


TEXT, EMPTY = Form(pa.string()), Form(pa.null())


def decimal_mark(cells: pa.Array, points_may_group: bool) -> tuple[str | None, str | None]:
    """The decimal mark that a column of numbers shows, if any; and one such as 1,234 that could be read either way.

    The point in 1.234 is taken for decimals, unless `points_may_group`. Dollars and pounds group by commas.
    """
    if not any(pc.match_substring(cells, mark).true_count for mark in ".,"):
        return None, None
    tidy = _without_decoration(cells := present(cells).drop_null())
    if _count(tidy, r"^-?[\d.,]+([eE][-+]?\d+)?%?$") <= len(cells) / 2:
        return None, None
    unsure = pc.and_not(_matches(tidy, r"^-?[1-9]\d{0,2}[.,]\d{3}$"), _matches(cells, r"^[-(]?[$£¥]\s*\d+,"))
    sure, either = tidy.filter(pc.invert(unsure)), r"^-?[1-9]\d{0,2},\d{3}$"
    votes = {mark: _count(sure, rf"^-?\d*\{mark}\d+([eE][-+]?\d+)?%?$|{_GROUPED[mark]}") for mark in ".,"}
    votes[","] -= _count(sure, either)
    doubtful = cells.filter(unsure if points_may_group else pc.and_(unsure, _matches(tidy, either)))
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None, next(iter(doubtful.to_pylist()), None)


def unclear_mark(value: str, column: str, file: str) -> DnbError:
    """The error for a number that could be read either way."""
    return DnbError(
        f"In column {column!r} of {file}, the mark in {value!r} could be for decimals or thousands. "
        f"Add {option('decimal', ',')} or {option('decimal', '.')}."
    )


def present(cells: pa.Array) -> pa.Array:
    """Trimmed cells, with null for each that marks a missing number or date."""
    return pc.if_else(
        pc.or_(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)), _matches(cells, ERROR_CELL)), None, cells
    )


def find_form(cells: pa.Array, decimal: str, day_first: bool | None) -> Form:
    """The form of trimmed cells. A few strays among many numbers or dates do not make it text, and so get reported."""
    distinct, counts = present(cells).drop_null().value_counts().flatten()
    if not len(distinct):
        marks = set(cells.unique().to_pylist()) - {"", None}
        return (
            Form(pa.null(), doubt=min(marks, default=None))
            if marks <= {"?", "NA"} or _count(cells, USUAL_ERROR)
            else TEXT
        )
    if not _count(distinct, r"(?i)\d|inf|true|false"):  # Each pattern below is compiled anew at every call.
        return TEXT

    def fits(texts: pa.Array, pattern: str) -> bool:
        share = counts.filter(_matches(texts, pattern)).to_numpy().sum() / counts.to_numpy().sum()
        return bool(share == 1 or (share >= _MOSTLY and len(distinct) > _LEAST_DISTINCT))

    if fits(plain := _plain_numbers(distinct, decimal), _FLOAT):
        return Form(pa.float64() if _count(plain, r"^-?\d*\.\d") else pa.int64())
    if _count(distinct, "(?i)^(true|false)$") == len(distinct):
        return Form(pa.bool_())
    if fits(distinct := _plain_zones(distinct), _ISO):
        return Form(pa.date32())
    for pattern, calendars in _CALENDARS.items() if fits(distinct, r"^(\d|\S{3,} \d)") else ():
        if fits(distinct, rf"^{pattern}( \d\d?:\d\d.*)?$"):
            return Form(
                pa.date32(), tuple(calendars if day_first is None else calendars[::-1][day_first:][:1] or calendars)
            )
    return TEXT


def convert(cells: pa.Array, form: Form, decimal: str) -> tuple[pa.Array, Form]:
    """The result of `present` in a form, widened as far as it needs. A cell that does not fit becomes null."""
    if pa.types.is_temporal(form.type):
        return _times(_plain_zones(cells), form)
    if form.type == pa.bool_():
        return _only(cells, "(?i)^(true|false|0|1)$").cast(pa.bool_()), form
    plain = _only(_plain_numbers(cells, decimal), _FLOAT)
    if form.type != pa.float64() and _count(plain, r"^-?\d+$") == len(plain) - plain.null_count:
        for type_ in () if _count(plain, r"^0\d") else dict.fromkeys((form.type, pa.uint64())):
            with suppress(pa.ArrowInvalid):
                return plain.cast(type_), Form(type_)
        return cells, TEXT  # Codes keep their zeros, and all of their digits.
    numbers = pc.utf8_rtrim(plain, "%").cast(pa.float64())
    return pc.if_else(pc.ends_with(plain, "%"), pc.divide(numbers, 100), numbers), Form(pa.float64())


def quickly(cells: pa.Array, form: Form, decimal: str) -> pa.Array | None:
    """Untrimmed cells as numbers, if they are all plainly that, as most are."""
    is_float, marks = form.type == pa.float64(), pa.array(["NA", "?", " ", "N/A", "null", "NULL", "None", "\\N"])
    with suppress(pa.ArrowInvalid):
        if decimal == "." and (is_float or pa.types.is_integer(form.type)):
            marked = (
                pc.if_else(pc.is_in(cells, marks), None, cells) if pc.is_in(cells[:500], marks).true_count else cells
            )
            if is_float or not pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)).true_count:
                return marked.cast(form.type)
    return None


def _times(cells: pa.Array, form: Form) -> tuple[pa.Array, Form]:
    """A time with a zone is taken in UTC, and its column gets the first such zone."""
    zoned, doubt = _matches(cells, _ZONE), form.doubt
    if form.calendars:
        parsed = {one: pc.coalesce(*(_parsed(cells, one + clock) for clock in _CLOCKS)) for one in form.calendars}
        fitting = tuple(
            one for one in parsed if parsed[one].null_count == min(dates.null_count for dates in parsed.values())
        )
        differing = cells.filter(pc.not_equal(parsed[fitting[0]], parsed[fitting[-1]]))
        times, doubt = parsed[fitting[0]], doubt or next(iter(differing[:1].to_pylist()), None)
    else:
        iso, fitting = pc.replace_substring_regex(_only(cells, _ISO), r"(\.\d{6})\d+", r"\1"), ()
        iso = pc.if_else(_parsed(pc.utf8_slice_codeunits(iso, 0, 10), "%Y-%m-%d").is_valid(), iso, None)
        aware = pc.if_else(zoned, iso, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
        times = pc.coalesce(aware, pc.if_else(zoned, None, iso).cast(pa.timestamp("us")))
    offsets = (re.search(r"([-+]\d\d):?(\d\d)?$", one) for one in cells.filter(zoned)[:1].to_pylist())
    zone = next((f"{one[1]}:{one[2] or '00'}" if one and one[0].strip("+-0:") else "UTC" for one in offsets), None)
    form = Form(form.type, fitting, doubt) | Form(pa.timestamp("us", zone) if _count(cells, ":") else pa.date32())
    return times.cast(form.type, safe=False), form


def _parsed(cells: pa.Array, spelling: str) -> pa.Array:
    return pc.strptime(cells, spelling, "us", error_is_null=True).cast(pa.timestamp("us"))


def _plain_zones(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.replace_substring_regex(cells, r"(\d) ?(UTC|GMT)$", r"\1Z"), _ZONE, r"\1\2")


def _plain_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    tidy = _without_decoration(cells)
    tidy = pc.if_else(_matches(tidy, _GROUPED[decimal]), pc.replace_substring(tidy, ".,"[decimal == "."], ""), tidy)
    return tidy if decimal == "." else pc.replace_substring(tidy, ",", ".")


def _without_decoration(cells: pa.Array) -> pa.Array:
    """The cells without currency signs and spaces between thousands, and with one kind of minus and of digit."""
    if not _count(cells.filter(_matches(cells, r"(?i)\d|inf|[\x{ff10}-\x{ff19}]")), r"[^-\d.,A-Za-z]"):
        return cells  # Unicode's classes compile slowly.
    cells = pc.replace_substring_regex(
        pc.if_else(_matches(cells, r"[\x{ff10}-\x{ff19}]"), pc.utf8_normalize(cells, "NFKD"), cells),
        r"^\+|\pZ*\p{Sc}\pZ*",
        "",
    )
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^\x{2212}(.*)$", r"-\1\2")
    spaced = _matches(cells, r"^-?\d{1,3}([\pZ'\x{2019}]\d{3})*([.,]\d+)?\pZ?%?$")
    return pc.if_else(spaced, pc.replace_substring_regex(cells, r"[\pZ'\x{2019}]", ""), cells)


def _only(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(_matches(cells, pattern), cells, None)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _count(cells: pa.Array, pattern: str) -> int:
    return int(_matches(cells, pattern).true_count)
