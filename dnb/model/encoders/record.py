"""Coding a single record without Arrow, whose overhead would be most of the work."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dnb.counting.views import Codes, code_type
from dnb.model.encoders.codings import Bins, Vocabulary
from dnb.model.encoders.encoder import Encoder, whole_views

_NUMBERS = (int, float, np.integer, np.floating)


class RecordEncoder:
    """Codes a dict of plain values."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        self._columns: list[tuple[str, Any, int, int]] = []  # name; cuts or codes by value; missing; unlisted
        for encoder in encoders:
            coding, table = encoder.coding, None
            unlisted = coding.size - 1 if isinstance(coding, Vocabulary) and coding.pooled else coding.size + 1
            if isinstance(coding, Vocabulary):
                table = {value: code for code, value in enumerate(coding.values.to_pylist())}
            self._columns.append(
                (encoder.name, coding.cuts.tolist() if isinstance(coding, Bins) else table, coding.size, unlisted)
            )
        self._needs_arrow = any(encoder.is_text or encoder.input.part for encoder in encoders)
        self._dtype = code_type(whole_views(encoders))

    def encode(self, record: Mapping[str, Any]) -> Codes | None:
        """The record's codes; None if it needs `RowEncoder`, as a text, a date or a mistake does."""
        if self._needs_arrow:
            return None
        codes = []
        for name, table, missing, unlisted in self._columns:
            value = record.get(name, self)
            if value is None or (isinstance(value, float) and value != value):
                codes.append(missing)
            elif type(table) is list and isinstance(value, _NUMBERS) and value == value:
                codes.append(bisect_right(table, float(value)))
            elif type(table) is dict and isinstance(value, (str, *_NUMBERS)) and value in table:
                codes.append(table[value])
            elif type(table) is dict and type(value) is type(next(iter(table), None)) and type(value) in (str, int):
                codes.append(unlisted)
            else:
                return None
        return Codes(np.array(codes, self._dtype).reshape(-1, 1), {})
