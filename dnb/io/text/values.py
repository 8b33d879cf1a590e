"""What a column of text holds: numbers, truth values, dates or just text; and turning it into that."""

import re
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.types import common_type
from dnb.errors import DnbError, option

ERROR_CELL = r"^(#[^\sa-z#]\S*[!?]|#Error|#N/?[ABDV]|#{3,}|Err:\d{3})$"  # as a spreadsheet writes it, in any language
USUAL_ERROR = r"^#(DIV/0|N/A|NAME|NULL|NUM|REF|VALUE|##)"  # which no hashtag is
MISSING = (
    "",
    "?",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "..",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "nat",
    "\\n",
)
_USUAL_MISSING = pa.array(["NA", "?", " ", "N/A", "null", "NULL", "None", "\\N"])
_MOSTLY, _LEAST_DISTINCT = 0.95, 20  # the share of cells that settles a form, among more values than that
_TOO_MANY_CATEGORIES = 100  # Among more values than that, each counts once, however common a stray is.
_matches = pc.match_substring_regex

_FLOAT = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?%?|inf|infinity)$"
_THOUSANDS = {".": ",", ",": "."}  # by the decimal mark
_GROUPED = {  # India groups all but the last three digits in twos.
    mark: rf"^-?[1-9](\d{{0,2}}(\{other}\d{{3}})+|\d?(,\d\d)+,\d{{3}})(\{mark}\d*)?%?$"
    for mark, other in _THOUSANDS.items()
}
_WIDE_DIGIT, _GROUP_SPACE = r"[\x{ff10}-\x{ff19}]", r"[\pZ'\x{2019}]"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:UTC|GMT)?(Z|[-+]\d\d:?(?:\d\d)?)$"
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?(\d\d)?)?)?$"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M%z", " %H:%M:%S%z")
_CALENDARS = {  # Where there are two, the day is first in the first.
    **{rf"\d{{4}}\{mark}\d\d?\{mark}\d\d?": (f"%Y{mark}%m{mark}%d",) for mark in "/-."},
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    r"\d\d\.\d\d\.\d\d": ("%d.%m.%y",),
    r"\d\d?/\d\d?/\d{4}": ("%d/%m/%Y", "%m/%d/%Y"),
    r"\d\d?/\d\d?/\d\d": ("%d/%m/%y", "%m/%d/%y"),
    r"\d\d?-\d\d?-\d{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d\d?-\d\d?-\d\d": ("%d-%m-%y", "%m-%d-%y"),
    **{rf"\d\d?{mark}\pL{{3,}}{mark}\d{{4}}": (f"%d{mark}%b{mark}%Y",) for mark in " -"},
    r"\d\d?-\pL{3}-\d\d": ("%d-%b-%y",),
    **{rf"\pL{{3,}} \d\d?{mark} \d{{4}}": (f"%b %d{mark} %Y",) for mark in (",", "")},
}


class Form(NamedTuple):
    """A column's type and, for dates that are not ISO, the orders of their parts that fit so far."""

    type: pa.DataType
    calendars: tuple[str, ...] = ()
    doubt: str | None = None  # a date that could be either; or in an empty column, a mark that could be text

    @property
    def is_empty(self) -> bool:
        """Whether no value has shown what the column holds."""
        return bool(pa.types.is_null(self.type))

    @property
    def day_first(self) -> bool | None:
        """Whether the day comes before the month, if the dates so far leave only one such order."""
        is_settled = len(self.calendars) == 1 and "%m" in self.calendars[0]
        return {"%d": True, "%m": False}.get(self.calendars[0][:2]) if is_settled else None

    def __or__(self, other: "Form") -> "Form":
        """The form that holds the values of both; or if they conflict, text if either is that, and else this one."""
        if self.is_empty or other == TEXT:
            return other
        if other.is_empty or self == TEXT:
            return self
        type_ = common_type(self.type, other.type) or self.type
        if {self.type, other.type} == {pa.int64(), pa.uint64()}:
            type_ = pa.uint64()
        elif getattr(type_, "tz", None):
            zones = (getattr(one.type, "tz", None) for one in (self, other))
            type_ = pa.timestamp("us", next((zone for zone in zones if zone not in (None, "UTC")), "UTC"))
        calendars = tuple(one for one in self.calendars if one in other.calendars) or self.calendars
        return Form(type_, calendars, self.doubt or other.doubt)

    def serves_for(self, final: "Form") -> bool:
        """Whether cells that were read in this form need only a cast to be as if read in the `final` one."""
        if self.is_empty:
            return final != TEXT or not self.doubt
        return self.calendars[:1] == final.calendars[:1] and (final == TEXT) == (self == TEXT)


TEXT, EMPTY, BOOLEAN, DATE = Form(pa.string()), Form(pa.null()), Form(pa.bool_()), Form(pa.date32())
INTEGER, FLOAT = Form(pa.int64()), Form(pa.float64())


def decimal_mark(cells: pa.Array, points_may_group: bool) -> tuple[str | None, str | None]:
    """The decimal mark that a column of numbers shows, if any; and one such as 1,234 that could be read either way.

    The point in 1.234 is taken for decimals, unless `points_may_group`. Dollars and pounds group by commas.
    """
    if not any(pc.match_substring(cells, mark).true_count for mark in ".,"):
        return None, None
    cells = present(pc.utf8_trim_whitespace(cells.unique())).drop_null()
    tidy = _without_decoration(cells)
    if _count(tidy, r"^-?[\d.,]+([eE][-+]?\d+)?%?$") <= len(cells) / 2:
        return None, None
    point, comma = (_matches(tidy, rf"^-?\d*\{mark}\d+([eE][-+]?\d+)?%?$|{_GROUPED[mark]}") for mark in ".,")
    either = _matches(tidy, r"^-?[1-9]\d{0,2}[.,]\d{3}$")
    in_dollars = pc.and_(either, _matches(cells, r"^[-(]?[$£¥]\s*\d+,"))
    points, commas = pc.and_not(point, either).true_count + in_dollars.true_count, pc.and_not(comma, either).true_count
    doubtful = _first(cells.filter(pc.and_not(either, in_dollars)), "[.,]" if points_may_group else ",")
    return ("," if commas > points else ".") if points or commas else None, doubtful


def unclear_mark(value: str, column: str, file: str) -> DnbError:
    """The error for a number that could be read either way."""
    return DnbError(
        f"In column {column!r} of {file}, the mark in {value!r} could be for decimals or thousands. "
        f"Add {option('decimal', ',')} or {option('decimal', '.')}."
    )


def present(cells: pa.Array) -> pa.Array:
    """Trimmed cells, with null for each that marks a missing number or date."""
    is_mark = pc.or_(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)), _matches(cells, ERROR_CELL))
    return pc.if_else(is_mark, None, cells)


def find_form(cells: pa.Array, decimal: str) -> Form:
    """The form of some cells. A few strays among many numbers or dates do not make it text, and so get reported."""
    written, counts = pc.utf8_trim_whitespace(cells.drop_null()).value_counts().flatten()
    is_value = present(written).is_valid()
    distinct, counts = written.filter(is_value), counts.filter(is_value).to_numpy()
    if not len(distinct):
        marks = set(written.to_pylist()) - {""}
        is_empty = marks <= {"?", "NA"} or _count(written, USUAL_ERROR)
        return Form(pa.null(), doubt=min(marks, default=None)) if is_empty else TEXT
    if not _count(distinct, r"(?i)\d|inf|true|false"):  # Each pattern below is compiled anew at every call.
        return TEXT

    def fits(flags: pa.Array) -> bool:
        share = counts[flags.to_numpy(zero_copy_only=False)].sum() / counts.sum()
        if len(distinct) > _TOO_MANY_CATEGORIES:
            share = max(share, flags.true_count / len(distinct))
        return bool(share == 1 or (share >= _MOSTLY and len(distinct) > _LEAST_DISTINCT))

    numbers = _plain_numbers(distinct, decimal)
    if fits(numbers.is_valid()):
        return FLOAT if _count(numbers, r"\.\d") else INTEGER
    if _count(distinct, "(?i)^(true|false)$") == len(distinct):
        return BOOLEAN
    if not fits(_matches(distinct, r"^(\d|\S{3,} \d)")):
        return TEXT
    if fits(_matches(_plain_zones(distinct), _ISO)):
        return DATE
    fitting = (found for date, found in _CALENDARS.items() if fits(_matches(distinct, rf"^{date}( \d\d?:\d\d.*)?$")))
    return next((Form(pa.date32(), calendars) for calendars in fitting), TEXT)


def convert(cells: pa.Array, form: Form, decimal: str) -> tuple[pa.Array, Form]:
    """The result of `present` in a form, widened as far as it needs. A cell that does not fit becomes null."""
    if pa.types.is_temporal(form.type):
        return _times(_plain_zones(cells), form)
    if form == BOOLEAN:
        return _only(cells, "(?i)^(true|false|0|1)$").cast(pa.bool_()), form
    plain = _plain_numbers(cells, decimal)
    if form == FLOAT or _count(plain, r"[^-\d]"):
        numbers = pc.utf8_rtrim(plain, "%").cast(pa.float64())
        return pc.if_else(pc.ends_with(plain, "%"), pc.divide(numbers, 100), numbers), FLOAT
    if not _has_leading_zeros(plain):
        for type_ in (form.type, pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return plain.cast(type_), Form(type_)
    return cells, TEXT  # Codes keep their zeros, and all of their digits.


def cast_numbers(cells: pa.Array, form: Form) -> pa.Array | None:
    """Untrimmed cells as numbers, if Arrow's cast reads them all rightly. It mostly does, and is far faster."""
    if form != FLOAT and (not pa.types.is_integer(form.type) or _has_leading_zeros(cells)):
        return None
    if pc.is_in(cells[:500], _USUAL_MISSING).true_count:  # Where the first cells have none, the rest seldom do.
        cells = pc.if_else(pc.is_in(cells, _USUAL_MISSING), None, cells)
    try:
        return cells.cast(form.type)
    except pa.ArrowInvalid:
        return None


def _has_leading_zeros(integers: pa.Array) -> bool:
    return bool(pc.greater(pc.binary_length(integers.filter(pc.starts_with(integers, "0"))), 1).true_count)


def _times(cells: pa.Array, form: Form) -> tuple[pa.Array, Form]:
    """A time with a zone is taken in UTC, and its column gets the first such zone."""
    if form.calendars:
        in_seconds = pc.replace_substring_regex(cells, r"(:\d\d:\d\d)\.\d+", r"\1")  # as `strptime` needs them
        parsed = {one: pc.coalesce(*(_parsed(in_seconds, one + clock) for clock in _CLOCKS)) for one in form.calendars}
        fewest = min(times.null_count for times in parsed.values())
        fitting = tuple(one for one in parsed if parsed[one].null_count == fewest)
        times, otherwise = parsed[fitting[0]], parsed[fitting[-1]]
        form = Form(form.type, fitting, form.doubt or _first(cells.filter(pc.not_equal(times, otherwise))))
    else:
        iso = pc.replace_substring_regex(_only(cells, _ISO), r"(\.\d{6})\d+", r"\1")
        iso = pc.if_else(_parsed(pc.utf8_slice_codeunits(iso, 0, 10), "%Y-%m-%d").is_valid(), iso, None)
        in_utc = pc.if_else(_matches(iso, _ZONE), iso, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
        times = pc.coalesce(in_utc, pc.if_else(in_utc.is_valid(), None, iso).cast(pa.timestamp("us")))
    if _count(cells, ":"):
        form |= Form(pa.timestamp("us", _zone_of(cells)))
    return times.cast(form.type, safe=False), form


def _zone_of(cells: pa.Array) -> str | None:
    if (zoned := _first(cells, _ZONE)) is None:
        return None
    offset = re.search(r"([-+]\d\d):?(\d\d)?$", zoned)
    return f"{offset[1]}:{offset[2] or '00'}" if offset and offset[0].strip("+-0:") else "UTC"


def _parsed(cells: pa.Array, spelling: str) -> pa.Array:
    return pc.strptime(cells, spelling, "us", error_is_null=True).cast(pa.timestamp("us"))


def _plain_zones(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring_regex(cells, r"( [-+]\d{4}) [A-Z]{3,5}$", r"\1")  # A name adds nothing to an offset.
    return pc.replace_substring_regex(pc.replace_substring_regex(cells, r"(\d) ?(UTC|GMT)$", r"\1Z"), _ZONE, r"\1\2")


def _plain_numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """The numbers among some cells as Arrow spells them, but for a percent sign; and null for the rest."""
    tidy = _without_decoration(cells)
    tidy = pc.if_else(_matches(tidy, _GROUPED[decimal]), pc.replace_substring(tidy, _THOUSANDS[decimal], ""), tidy)
    return _only(pc.replace_substring(tidy, decimal, "."), _FLOAT)


def _without_decoration(cells: pa.Array) -> pa.Array:
    """The cells without currency signs and spaces between thousands, and with one kind of minus and of digit."""
    if not _count(cells.filter(_matches(cells, r"[^-\w.,]|-$")), rf"(?i)\d|inf|-$|{_WIDE_DIGIT}"):
        return cells  # Unicode's classes compile slowly.
    cells = pc.if_else(_matches(cells, _WIDE_DIGIT), pc.utf8_normalize(cells, "NFKD"), cells)
    cells = pc.replace_substring_regex(cells, r"^\p{Sc}\pZ*-$|^-\pZ*\p{Sc}$", "0")  # as accountants write it
    cells = pc.replace_substring_regex(cells, r"^\+|\pZ*(\bR\$|\p{Sc})\pZ*", "")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^\x{2212}(.*)$|^([\d.,]+[.,]\d\d)-$", r"-\1\2\3")
    is_spaced = _matches(cells, rf"^-?\d{{1,3}}({_GROUP_SPACE}\d{{3}})*([.,]\d+)?\pZ?%?$")
    return pc.if_else(is_spaced, pc.replace_substring_regex(cells, _GROUP_SPACE, ""), cells)


def _only(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(_matches(cells, pattern), cells, None)


def _first(cells: pa.Array, pattern: str = "") -> str | None:
    return next(iter(cells.filter(_matches(cells, pattern))[:1].to_pylist()), None)


def _count(cells: pa.Array, pattern: str) -> int:
    return int(_matches(cells, pattern).true_count)
