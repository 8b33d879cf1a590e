"""The record of how a text file was read, which its Parquet copy carries so that a model can remember it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

from dnb.dataset.inputs import TextFormat
from dnb.dataset.names import folded

FORMATS_KEY = b"dnb.text_formats"


def formats_to_json(of_file: TextFormat, of_columns: Mapping[str, Mapping[str, Any]]) -> str:
    """The record of one file: what its columns share, and by folded name what is each one's own."""
    return json.dumps({"file": asdict(of_file), "columns": of_columns})


class TextFormats:
    """The records of several files. A setting counts only if all the files that show it agree."""

    def __init__(self, records: Iterable[str | None]) -> None:
        self._records = [json.loads(record) for record in set(records) if record]

    def of(self, column: str) -> TextFormat | None:
        """How a column was read, or None if no file was text."""
        formats = [record["file"] | record["columns"].get(folded(column), {}) for record in self._records]
        shown = {one.name: {found.get(one.name) for found in formats} - {None} for one in fields(TextFormat)}
        agreed = {name: values.pop() for name, values in shown.items() if len(values) == 1}
        return TextFormat(**agreed) if formats else None
