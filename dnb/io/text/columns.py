"""Giving a column's cells their type, by what the job will use them for and by what they hold."""

import re
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dnb.dataset.inputs import TextFormat
from dnb.dataset.spellings import normalised_values
from dnb.dataset.strings import encoded
from dnb.dataset.types import Kind, kind_of
from dnb.io.text import values
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import BOOLEAN, DATE, FLOAT, INTEGER, TEXT, Form
from dnb.names import folded, matching

ROWS_FOR_FORMS = 10_000
_NO_LABEL = rf"^(N/A|<NA>|NaN|nan|NULL|null|\\N|(?i:(sub[- ]?|grand )totals?):?)$|{values.USUAL_ERROR}"
_CODE = re.compile(r"(?!NO|OK|UP)[A-Z]{2}|EMEA|APAC")  # of a country or a region
_FORMS = {Kind.NUMBER: FLOAT, Kind.TIME: DATE, Kind.BOOLEAN: BOOLEAN}


class Typed(NamedTuple):
    """A block's cells in one column, and what was found in them."""

    cells: pa.Array
    form: Form
    marks: pa.Array | None = None  # the cells that were taken as missing, and are worth a word
    stray: str | None = None  # a value that does not fit
    labels: tuple[pa.Array, pa.Array] | None = None  # their spellings, and what two must not have in common


class Column:
    """Types one column of a text, a block at a time. In JSON, strings turn only into times, unless the job says so."""

    def __init__(self, name: str, file: str, settings: TextSettings, format_: TextFormat, is_json: bool) -> None:
        self.name, self.file, self.is_json, self._settings, self._format = name, file, is_json, settings, format_
        known = kind_of(settings.types.get(matching(name, settings.types) or "", pa.null()))
        self.kind = None if known is Kind.EMPTY else known  # that the job needs
        self.is_label, self.matters = folded(name) == folded(settings.target or ""), settings.matters(name)
        self.keeps_text = folded(name) in map(folded, settings.categorical)
        self.is_verbatim = self.keeps_text and not self.kind  # It may take only a type that gives its text back.

    def typed(self, cells: pa.Array, form: Form) -> Typed:
        """The cells in the `form` that earlier ones showed, or a wider one. Raises `ArrowInvalid` unless UTF-8."""
        if cells.type != pa.string():
            return Typed(cells, Form(cells.type))
        if form.is_empty:
            form = self._form_of(cells)
        needs_spellings = self.is_verbatim or (self.is_label and form == FLOAT) or self._format.decimal == ","
        if not needs_spellings and (numbers := values.cast_numbers(cells, form)) is not None:
            return Typed(numbers, form)

        coded = encoded(cells)  # From here on, work is done once for each distinct value.
        texts = coded.dictionary
        texts.validate(full=True)
        if form.is_empty:
            return Typed(pa.nulls(len(cells)), form, _marks(texts, coded, values.ERROR_CELL))
        is_kept = self.keeps_text and not self.is_label and (self.is_verbatim or form == TEXT)
        # A space before every cell belongs to the separator.
        if not (is_kept and (self.is_json or pc.starts_with(texts, " ").false_count)):
            texts = normalised_values(texts)
        as_values = self._verbatim if self.is_verbatim else self._converted
        if form != TEXT and (found := as_values(texts, coded, form)):
            return found
        return self._labels(texts, coded) if self.is_label else Typed(_recoded(texts, coded), TEXT)

    def _form_of(self, cells: pa.Array) -> Form:
        decimal, day_first = self._format.decimal or ".", self._format.day_first
        if self.kind is Kind.TEXT:
            return TEXT
        form = values.find_form(cells.drop_null()[:ROWS_FOR_FORMS], decimal)
        if form.is_empty:
            form = values.find_form(cells.unique(), decimal)
        if form.is_empty:
            return TEXT if form.doubt and self.is_verbatim else form
        if self.kind and kind_of(form.type) is not self.kind:
            return _FORMS.get(self.kind, TEXT)
        if self.is_json and not self.kind and not pa.types.is_temporal(form.type):
            return TEXT
        if day_first is not None:
            return Form(form.type, form.calendars[:1] if day_first else form.calendars[-1:])
        was_month_first = self._settings.before(self.name).day_first is False
        return Form(form.type, form.calendars[::-1]) if was_month_first else form

    def _verbatim(self, texts: pa.Array, coded: pa.DictionaryArray, form: Form) -> Typed | None:
        """The cells in a form, if that gives their very text back and keeps them apart."""
        with suppress(pa.ArrowInvalid):
            typed, written = texts.cast(form.type), pc.utf8_lower(texts) if form == BOOLEAN else texts
            if form != FLOAT and typed.cast(pa.string()).equals(written) and len(typed.unique()) == len(texts.unique()):
                return Typed(typed.take(coded.indices), Form(form.type))
        return None

    def _converted(self, texts: pa.Array, coded: pa.DictionaryArray, form: Form) -> Typed | None:
        """The cells in a form or a wider one, unless they turn out to be text."""
        decimal, cells = self._format.decimal or ".", values.present(texts)
        if form == INTEGER and self._format.decimal is None and self.matters:
            shown, doubtful = values.decimal_mark(texts, self._format.separator == ";")
            if doubtful and not shown:
                raise values.unclear_mark(doubtful, self.name, self.file)
        typed, wider = values.convert(cells, form, decimal)
        if wider == TEXT and self.kind:
            typed, wider = values.convert(cells, FLOAT, decimal)
        stray = next(iter(cells.filter(typed.is_null()).drop_null()[:1].to_pylist()), None)
        are_dates = pa.types.is_temporal(form.type)
        if wider == TEXT or (stray and not self._settings.matters(self.name, as_dates=are_dates)):
            return None
        labels = None
        if self.is_label and not self.kind and wider == FLOAT:  # 1 and 1.0 are one class, but 2.1 and 2.10 may be two.
            is_fraction = pc.not_equal(typed, pc.floor(typed))
            labels = texts.filter(is_fraction), typed.filter(is_fraction)
        return Typed(typed.take(coded.indices), wider, _marks(texts, coded, values.ERROR_CELL), stray, labels)

    def _labels(self, texts: pa.Array, coded: pa.DictionaryArray) -> Typed:
        """NA is no class, unless the job says that it is, or it stands among such codes as EU."""
        marks, pattern = None, f"^NA$|{_NO_LABEL}"
        is_mark = pc.match_substring_regex(texts, pattern)
        if is_mark.true_count and not (self._settings.knows_na or self.keeps_text):
            others = texts.filter(pc.invert(is_mark))[:1000].to_pylist()
            if all(map(str.isupper, others)) and any(map(_CODE.fullmatch, others)):
                pattern = _NO_LABEL
            marks = _marks(texts, coded, pattern)
            texts = pc.if_else(pc.match_substring_regex(texts, pattern), None, texts)
        if self._format.label_case == "lower":
            texts = pc.utf8_lower(texts)
        cells = _recoded(texts, coded)
        labels = None if self._format.label_case else (cells.dictionary, pc.utf8_lower(cells.dictionary))
        return Typed(cells, TEXT, marks, None, labels)


def _recoded(texts: pa.Array, coded: pa.DictionaryArray) -> pa.DictionaryArray:
    """The cells with `texts`, which may repeat or be null, in place of their dictionary."""
    return coded if texts.equals(coded.dictionary) else texts.dictionary_encode().take(coded.indices)


def _marks(texts: pa.Array, coded: pa.DictionaryArray, pattern: str) -> pa.Array | None:
    is_mark = pc.match_substring_regex(texts, pattern)
    return texts.take(coded.indices.filter(is_mark.take(coded.indices))) if is_mark.true_count else None
