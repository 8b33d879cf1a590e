"""Delimited files as typed tables. Arrow parses every cell as text, and the types are ours to give."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem
from pyarrow import csv

from dnb.dataset.inputs import TextFormat
from dnb.dataset.source import check_unique
from dnb.dataset.strings import encoded
from dnb.dataset.types import Kind, kind_of
from dnb.errors import BadFileError, DnbError, listing, option
from dnb.io.storage.listing import PinnedFile
from dnb.io.text import values
from dnb.io.text.layout import Layout, find_layout
from dnb.io.text.reader import StartAgainError, TextReader, as_lines, open_bytes
from dnb.io.text.settings import TextSettings
from dnb.io.text.values import EMPTY, TEXT, Form, MisfitError
from dnb.names import folded

_BLOCK_BYTES = 1 << 23
_ROWS_FOR_FORMS = 10_000


class DelimitedReader(TextReader):
    """Reads CSV and its like."""

    def __init__(self, filesystem: AbstractFileSystem, settings: TextSettings) -> None:
        super().__init__(filesystem, settings)
        known = {name: type_ for name, type_ in settings.types.items() if kind_of(type_) is not Kind.EMPTY}
        self._known = {folded(name): type_ for name, type_ in known.items()} | known
        self._labels: dict[str, str] = {}
        self._with_decimals: TextFormat | None = None  # the format of the last file that had decimal commas
        self._only_marks: set[str] = set()  # columns of nothing but NA, which later text would make a value

    def tables(self, file: PinnedFile) -> Iterator[pa.Table]:
        """A file's rows. Raises `StartAgainError` if those that were given so far, of any file, must be read anew."""
        encoding, sample = self._sample(file)
        layout = find_layout(sample, file.name, self._settings)
        check_unique(layout.names, file.name)
        decimal, first, last = self._settings.options.decimal, True, None
        for batch in (self._parsed_slowly if layout.spaced_quotes else self._parsed)(file, encoding, layout):
            last = batch[-1][-1].as_py() if len(batch) else last
            batch = _without_stray_rows(batch, layout)
            decimal = decimal or self._decimal_mark(batch, file, layout)
            columns = {}
            for name, cells in zip(layout.names, batch.columns, strict=True):
                try:
                    columns[name] = self._typed(name, cells, decimal, layout, file, first)
                except MisfitError as misfit:
                    self._widen_or_report(name, misfit, file, encoding, layout)
            first = False
            yield pa.table(columns)
        _check_closed(last, layout, file.name)
        has_decimals = decimal == "," or any(pa.types.is_floating(form.type) for form in self._forms.values())
        self._format = replace(
            self._format,
            header=layout.header is not None,
            width=None if layout.header else len(layout.names),
            separator=layout.separator if len(layout.names) > 1 else None,
            decimal=decimal if has_decimals else self._format.decimal,
        )
        self._with_decimals = self._format if decimal == "," else self._with_decimals
        if first:
            yield pa.table({name: pa.nulls(0) for name in layout.names})

    def _parsed(self, file: PinnedFile, encoding: str, layout: Layout) -> Iterator[pa.RecordBatch]:
        ragged: list[Any] = []

        def on_ragged(row: Any) -> str:
            if row.text.strip(f'{layout.separator} \t"\x1a'):
                ragged.append(row)
                return "error"
            return "skip"

        options = (
            csv.ReadOptions(
                column_names=layout.names, skip_rows=layout.lines_before, encoding=encoding, block_size=_BLOCK_BYTES
            ),
            csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=layout.quote or False,
                escape_char=layout.escape or False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(layout.names, pa.string()), strings_can_be_null=True, null_values=[""]
            ),
        )
        try:
            with open_bytes(self._filesystem, file.path) as stream, ThreadPoolExecutor(1) as parser:
                batches = iter(csv.open_csv(stream, *options))
                ahead = parser.submit(next, batches, None)
                while (batch := ahead.result()) is not None:
                    ahead = parser.submit(next, batches, None)
                    yield batch
        except (pa.ArrowInvalid, UnicodeError) as error:
            if ragged:
                line = self._line_of(file, encoding, layout, lambda row: any(row) and len(row) != len(layout.names))
                cells = f"{ragged[0].actual_columns} cells where the others have {len(layout.names)}"
                raise BadFileError(file.name, f"{file.name}{line} has {cells}: {ragged[0].text[:60]!r}") from error
            if not any(rowless in str(error) for rowless in ("Empty CSV", "Could not skip initial")):
                why = (
                    f"is not all in one encoding, or needs {option('encoding')}"
                    if "UTF8" in str(error) or isinstance(error, UnicodeError)
                    else f"cannot be parsed ({error})"
                )
                raise BadFileError(file.name, f"{file.name} {why}") from error

    def _parsed_slowly(self, file: PinnedFile, encoding: str, layout: Layout) -> Iterator[pa.RecordBatch]:
        """Arrow takes a quote after a space for part of the cell, and so splits at any separator inside it."""
        with open_bytes(self._filesystem, file.path) as stream:
            numbered = layout.rows(as_lines(stream, encoding))
            rows = ((line, row) for line, row in numbered if line > layout.lines_before and any(row))
            while some := list(islice(rows, _ROWS_FOR_FORMS)):
                for line, row in some:
                    if len(row) != len(layout.names):
                        cells = f"{len(row)} cells where the others have {len(layout.names)}"
                        raise BadFileError(file.name, f"{file.name}, line {line:,}, has {cells}")
                columns = zip(*(row for _, row in some), strict=True)
                yield pa.record_batch([pa.array(column, pa.string()) for column in columns], layout.names)

    def _typed(
        self, name: str, cells: pa.Array, decimal: str, layout: Layout, file: PinnedFile, first: bool
    ) -> pa.Array:
        key, form = layout.key(name), self._forms.get(layout.key(name))
        if form in (None, EMPTY):
            found = self._form_of(name, cells, decimal, layout)
            self._forms[key] = found
            if form == EMPTY and found != EMPTY and (not first or key in self._only_marks):
                raise StartAgainError
            form = found
        assert form is not None
        if form == EMPTY:
            if cells.null_count < len(cells):
                self._only_marks.add(key)
            return pa.nulls(len(cells))
        if (numbers := values.quickly(cells, form, decimal)) is not None:
            return numbers
        coded = encoded(cells)
        typed = self._convert(key, name, _trimmed(coded.dictionary, layout), decimal, file)
        if form == TEXT and key == layout.key(self._settings.target or ""):
            typed = self._one_case(typed, name, file)
        if form != TEXT:
            return typed.take(coded.indices)
        if typed.equals(coded.dictionary):
            return coded
        tidy = typed.dictionary_encode()
        return pa.DictionaryArray.from_arrays(tidy.indices.take(coded.indices), tidy.dictionary, safe=False)

    def _form_of(self, name: str, cells: pa.Array, decimal: str, layout: Layout) -> Form:
        known, sample = self._known.get(layout.key(name)), _trimmed(cells.drop_null()[:_ROWS_FOR_FORMS], layout)
        if known is not None and kind_of(known) is Kind.TEXT:
            return TEXT
        form = self._find_form(name, sample, decimal)
        if form == EMPTY and len(sample) == _ROWS_FOR_FORMS:
            form = self._find_form(name, _trimmed(cells.unique(), layout), decimal)
        if known is None or form == EMPTY or kind_of(form.type) is kind_of(known):
            return form
        return Form({Kind.NUMBER: pa.float64(), Kind.TIME: pa.timestamp("us")}.get(kind_of(known), known))

    def _widen_or_report(
        self, name: str, misfit: MisfitError, file: PinnedFile, encoding: str, layout: Layout
    ) -> NoReturn:
        key, form = layout.key(name), self._forms[layout.key(name)]
        if misfit.wider == TEXT and key in self._known:
            misfit.wider = Form(pa.float64())
        if misfit.wider or self._settings.may_be_text(name, as_dates=pa.types.is_temporal(form.type)):
            self._forms[key] = misfit.wider or TEXT
            raise StartAgainError
        at = layout.names.index(name)
        line = self._line_of(file, encoding, layout, lambda row: row[at : at + 1] == [misfit.value])
        raise BadFileError(
            file.name,
            f"{file.name}{line} has {misfit.value!r} in column {name!r}, which is not a {form.noun} like the rest",
            "Correct it"
            + ("." if key in self._known else f", or if they are all labels, add {option('categorical', name)}."),
        )

    def _decimal_mark(self, batch: pa.RecordBatch, file: PinnedFile, layout: Layout) -> str:
        """The file's decimal mark, from all of its numeric columns, since most cells do not show it."""
        before, matters = self._with_decimals or self._settings.before(), self._settings.matters
        points_may_group = layout.separator == ";" or before.decimal == ","  # as is the custom with semicolons
        samples = {name: _trimmed(batch[name].drop_null()[:1000], layout) for name in layout.names}
        marked = (name for name, cells in samples.items() if values.has_marked_numbers(cells))
        found = {name: values.decimal_mark(samples[name], points_may_group) for name in marked}
        shown = {mark for name, (mark, _) in found.items() if mark and matters(name)}
        is_like_before = before.separator in (None, layout.separator) or len(layout.names) == 1
        if before.decimal and is_like_before and (before.decimal in shown or not shown):
            return before.decimal
        marks = [mark for mark, _ in found.values() if mark]
        for name, (own, doubtful) in found.items():
            if doubtful and (not marks or (before.decimal and is_like_before and not own)) and matters(name):
                raise DnbError(
                    f"In column {name!r} of {file.name}, the mark in {doubtful!r} could be for decimals or thousands. "
                    f"Add {option('decimal', ',')} or {option('decimal', '.')}."
                )
        return max(".,", key=marks.count)

    def _one_case(self, labels: pa.Array, name: str, file: PinnedFile) -> pa.Array:
        if (setting := self._settings.options.label_case) is not None:
            return pc.utf8_lower(labels) if setting == "lower" else labels
        for label in labels.drop_null()[:10_000].to_pylist():
            if (other := self._labels.setdefault(label.lower(), label)) != label:
                raise DnbError(
                    f"The labels {listing([other, label])} in column {name!r} of {file.name} differ only in case. Add "
                    f"{option('label_case', 'lower')} for one class, or {option('label_case', 'keep')} for two."
                )
        return labels

    def _line_of(self, file: PinnedFile, encoding: str, layout: Layout, is_it: Any) -> str:
        with open_bytes(self._filesystem, file.path) as stream:
            rows = layout.rows(as_lines(stream, encoding))
            return next((f", line {line:,}," for line, row in rows if line > layout.lines_before and is_it(row)), "")


def _check_closed(last_cell: str | None, layout: Layout, name: str) -> None:
    """Arrow lets a quote that is never closed take the rest of the file for one cell."""
    first, *rest = (last_cell or "").splitlines() or [""]
    looks_like_rows = all(line.count(layout.separator) >= len(layout.names) - 1 > 0 for line in rest if line)
    if any(rest) and looks_like_rows and (len(rest) > 20 or str(last_cell).endswith("\n")):
        raise BadFileError(name, f"{name} has a quote that is never closed, before {first[:60]!r}", "Close it.")


def _trimmed(cells: pa.Array, layout: Layout) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    # Arrow takes a quote after a space for part of the cell.
    return pc.replace_substring_regex(cells, '^"(.*)"$', r"\1") if layout.spaced else cells


def _without_stray_rows(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """The batch without rows of empty cells, and without the header where files were joined end to end."""
    header, first = layout.header or [""] * batch.num_columns, pc.utf8_trim_whitespace(batch[0]).fill_null("")
    rows = pc.indices_nonzero(pc.is_in(first, pa.array(["", header[0], f"\ufeff{header[0]}"]))).to_numpy()
    blank = repeated = np.ones(len(rows), np.bool_)
    for cells, name in zip(batch.columns, header, strict=True):
        if not len(rows):
            return batch
        texts = pc.utf8_ltrim(_trimmed(cells.take(rows), layout), "\ufeff").fill_null("")
        blank, repeated = blank & np.asarray(pc.equal(texts, "")), repeated & np.asarray(pc.equal(texts, name))
        rows, blank, repeated = (flags[blank | repeated] for flags in (rows, blank, repeated))
    return batch.take(np.delete(np.arange(len(batch)), rows)) if len(rows) else batch
