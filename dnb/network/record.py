"""Coding a single record without Arrow, whose overhead would be most of the work."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np

from dnb.counting.coded import Codes
from dnb.network.columns import Bins, Vocabulary, code_type, whole_features
from dnb.network.network import Network

_NUMBERS = (int, float, np.integer, np.floating)


class RecordCoder:
    """Codes a dict of plain values."""

    def __init__(self, network: Network) -> None:
        self._columns: list[tuple[str, Any, int, int]] = []  # name; cuts or codes by value; missing; unlisted
        for column in network.columns:
            coding, table = column.coding, None
            unlisted = coding.size - 1 if isinstance(coding, Vocabulary) and coding.pooled else coding.size + 1
            if isinstance(coding, Vocabulary):
                table = {value: code for code, value in enumerate(coding.values.to_pylist())}
            self._columns.append(
                (column.name, coding.cuts.tolist() if isinstance(coding, Bins) else table, coding.size, unlisted)
            )
        self._has_texts = bool(network.texts)
        self._dtype = code_type(whole_features(network.columns))

    def code(self, record: Mapping[str, Any]) -> Codes | None:
        """The record's codes; None if it needs the full reader, as a text, a date or a mistake does."""
        if self._has_texts:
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
