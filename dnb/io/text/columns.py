"""Giving a block's columns their types, by what the job will use them for and by what they hold."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.inputs import TextFormat
from dnb.dataset.spellings import normalised_values
from dnb.dataset.strings import encoded
from dnb.dataset.types import Kind, kind_of
from dnb.errors import DnbError, option
from dnb.io.text import values
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import EMPTY, TEXT, Form
from dnb.names import folded, keys_of

ROWS_FOR_FORMS = 10_000
_NO_LABEL = rf"^(N/A|<NA>|NaN|nan|NULL|null|\\N|(?i:(sub[- ]?|grand )totals?):?)$|{values.USUAL_ERROR}"
_CODE = re.compile(r"(?!NO|OK|UP)[A-Z]{2}|EMEA|APAC")
_KNOWN = {
    Kind.TEXT: TEXT,
    Kind.NUMBER: Form(pa.float64()),
    Kind.TIME: Form(pa.date32()),
    Kind.BOOLEAN: Form(pa.bool_()),
}


@dataclass
class Typed:
    """A block's columns, and what was found in them."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    forms: dict[str, Form] = field(default_factory=dict)  # by the column's key
    strays: dict[str, str] = field(default_factory=dict)  # by column: a value that does not fit
    marks: Counter[tuple[str, str]] = field(default_factory=Counter)  # that were taken as missing, and are worth a word


@dataclass(frozen=True)
class Typer:
    """Types blocks, starting from the `forms` that earlier ones showed. In JSON, strings can only turn into times."""

    settings: TextSettings
    forms: Mapping[str, Form]
    format: TextFormat
    file: str
    is_json: bool

    @property
    def decimal(self) -> str:
        """The decimal mark, which is a point until the file shows another."""
        return self.format.decimal or "."

    def __call__(self, columns: Mapping[str, pa.Array]) -> Typed:
        """Raises `ArrowInvalid` for text that is not UTF-8."""
        found = Typed()
        for (name, cells), key in zip(columns.items(), keys_of(columns), strict=True):
            typed = self._typed(name, cells, self.forms.get(key, EMPTY), found) if cells.type == pa.string() else None
            found.columns[name], found.forms[key] = typed or (cells, Form(cells.type))
        return found

    def _typed(self, name: str, cells: pa.Array, form: Form, found: Typed) -> tuple[pa.Array, Form]:
        settings, known = self.settings, self.settings.type_of(name)
        is_verbatim, is_label = settings.is_verbatim(name), folded(name) == folded(settings.target or "")
        if form == EMPTY and (form := self._form_of(name, cells, known)) == EMPTY:
            _count_marks(name, (coded := encoded(cells)).dictionary, coded, values.ERROR_CELL, found)
            return pa.nulls(len(cells)), form
        is_plain = not (is_verbatim or (is_label and form.type == pa.float64()))
        if is_plain and (numbers := values.quickly(cells, form, self.decimal)) is not None:
            return numbers, form
        (coded := encoded(cells)).dictionary.validate(full=True)
        texts = coded.dictionary
        is_kept = settings.keeps_text(name) and not is_label and (is_verbatim or form == TEXT)
        # A space before every cell belongs to the separator.
        texts = (
            texts if is_kept and (self.is_json or pc.starts_with(texts, " ").false_count) else normalised_values(texts)
        )
        if form.type == pa.int64() and self.format.decimal is None and not is_verbatim and settings.matters(name):
            shown, doubtful = values.decimal_mark(texts, self.format.separator == ";")
            if doubtful and not shown:
                raise values.unclear_mark(doubtful, name, self.file)
        if form != TEXT:
            typed, wider = self._converted(name, texts, form, is_verbatim)
            unread = pc.and_(typed.is_null(), texts.is_valid())
            strays = values.present(texts.filter(unread)).drop_null() if wider != TEXT else []
            if len(strays) and not settings.may_be_text(name, as_dates=pa.types.is_temporal(form.type)):
                found.strays[name], strays = strays[0].as_py(), []
            if wider != TEXT and not len(strays):
                _count_marks(name, texts, coded, values.ERROR_CELL, found)
                if is_label and known is None and wider.type == pa.float64():
                    self._check_spellings(name, texts, typed)
                return typed.take(coded.indices), wider
        if is_label:
            texts = self._labels(name, texts, coded, found)
        if texts.equals(coded.dictionary):
            return coded, TEXT
        tidy = texts.dictionary_encode()
        return pa.DictionaryArray.from_arrays(tidy.indices.take(coded.indices), tidy.dictionary, safe=False), TEXT

    def _form_of(self, name: str, cells: pa.Array, known: pa.DataType | None) -> Form:
        if known is not None and kind_of(known) is Kind.TEXT:
            return TEXT
        order, first = self.settings.options.day_first, cells.drop_null()[:ROWS_FOR_FORMS]
        if (form := values.find_form(pc.utf8_trim_whitespace(first), self.decimal, order)) == EMPTY:
            form = values.find_form(pc.utf8_trim_whitespace(cells.unique()), self.decimal, order)
        if form.doubt and form == EMPTY and self.settings.is_verbatim(name):
            return TEXT
        if known is not None and form != EMPTY and kind_of(form.type) is not kind_of(known):
            return _KNOWN.get(kind_of(known), TEXT)
        if self.is_json and known is None and form != EMPTY and not pa.types.is_temporal(form.type):
            return TEXT
        return replace(form, calendars=form.calendars[::-1]) if self.settings.before(name).day_first is False else form

    def _converted(self, name: str, texts: pa.Array, form: Form, is_verbatim: bool) -> tuple[pa.Array, Form]:
        if is_verbatim:  # Only a type that gives the very text back will do.
            with suppress(pa.ArrowInvalid):
                written = pc.utf8_lower(texts) if form.type == pa.bool_() else texts
                if form.type != pa.float64() and (typed := texts.cast(form.type)).cast(pa.string()).equals(written):
                    return (typed, Form(form.type)) if len(typed.unique()) == len(texts.unique()) else (texts, TEXT)
            return texts, TEXT
        typed, wider = values.convert(cells := values.present(texts), form, self.decimal)
        is_number = wider == TEXT and self.settings.type_of(name) is not None
        return values.convert(cells, _KNOWN[Kind.NUMBER], self.decimal) if is_number else (typed, wider)

    def _check_spellings(self, name: str, texts: pa.Array, numbers: pa.Array) -> None:
        """The labels 1 and 1.0 are one class, but 250.1 and 250.10 may be two codes."""
        spellings = dict[float, str]()
        for number, text in zip(numbers.to_pylist(), texts.to_pylist(), strict=True):
            if number and number % 1 and (other := spellings.setdefault(number, text)) != text:
                raise DnbError(
                    f"The labels {other!r} and {text!r} of {self.file} are one number. Spell them alike, or for two "
                    f"classes, add {option('categorical', name)}."
                )

    def _labels(self, name: str, texts: pa.Array, coded: pa.DictionaryArray, found: Typed) -> pa.Array:
        """NA is no class, unless the job says that it is, or it stands among such codes as EU."""
        if not (self.settings.knows_na or self.settings.keeps_text(name)):
            others = texts.filter(pc.invert(pc.match_substring_regex(texts, f"^NA$|{_NO_LABEL}")))[:1000].to_pylist()
            are_codes = all(one.isupper() for one in others) and any(map(_CODE.fullmatch, others))
            is_mark = _count_marks(name, texts, coded, _NO_LABEL if are_codes else f"^NA$|{_NO_LABEL}", found)
            texts = pc.if_else(is_mark, None, texts)
        return pc.utf8_lower(texts) if self.settings.options.label_case == "lower" else texts


def _count_marks(name: str, texts: pa.Array, coded: pa.DictionaryArray, pattern: str, found: Typed) -> pa.Array:
    """Note how many cells match a pattern, and give which `texts` do."""
    if (is_mark := pc.match_substring_regex(texts, pattern)).true_count:
        found.marks[name, texts.filter(is_mark)[0].as_py()] += is_mark.take(coded.indices).true_count
    return is_mark
