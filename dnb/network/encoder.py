"""From a batch of raw columns to the codes of a model's features."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from dnb.counting.arrays import same_kind
from dnb.counting.batch import Batch
from dnb.counting.coded import CodedRows, Codes
from dnb.counting.jit import Integers
from dnb.counting.labels import Target, translate
from dnb.network.columns import Column, Feature, Words, code_type, whole_features


class Encoder:
    """Codes some features. It holds no counts, so it is cheap to send to workers."""

    def __init__(self, columns: Sequence[Column], features: Sequence[Feature]) -> None:
        self._height = len(features)
        self._dtype = code_type(features)
        self._codings = {columns[feature.column].name: columns[feature.column].coding for feature in features}
        self._views: dict[str, list[tuple[int, Integers]]] = {name: [] for name in self._codings}
        for index, feature in enumerate(features):
            self._views[columns[feature.column].name].append((index, feature.codes.astype(self._dtype)))

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return list(self._codings)

    def encode(self, cells: Mapping[str, pa.Array], rows: int, unseen: dict[str, int] | None = None) -> Integers:
        """The codes (feature, row). Cells with a value that training never saw are added up in `unseen`."""
        codes = np.empty((self._height, rows), self._dtype)
        for name, coding in self._codings.items():
            with same_kind(name):
                positions, table = coding.locate(cells[name])
            for index, view in self._views[name]:
                translate(positions, view[table], codes[index])
            if unseen is not None and table.max() > coding.size:
                unseen[name] = unseen.get(name, 0) + int(np.count_nonzero((table > coding.size)[positions]))
        return codes


class ColumnReader:
    """Codes every column as itself, which is all that scoring needs of a row."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._encoder = Encoder(columns, whole_features(columns))
        self._texts = {at: (one.name, one.coding) for at, one in enumerate(columns) if isinstance(one.coding, Words)}

    def __call__(self, cells: Mapping[str, pa.Array], rows: int, unseen: dict[str, int] | None = None) -> Codes:
        """The codes, and the words of any texts. See `Encoder.encode` for `unseen`."""
        bags = {}
        for at, (name, coding) in self._texts.items():
            with same_kind(name):
                bags[at] = coding.bag(cells[name])
        return Codes(self._encoder.encode(cells, rows, unseen), bags)


class TrainingCoder:
    """Labels and encodes batches for the passes that follow the census."""

    def __init__(self, target: Target, classes: pa.Array, encoder: Encoder) -> None:
        self._target, self._classes, self._encoder = target, classes, encoder
        self.columns = [*encoder.columns, *target.columns]

    def __call__(self, batch: Batch) -> CodedRows:
        """The rows of a batch that count."""
        rows = self._target.label_again(batch, self._classes)
        return CodedRows(self._encoder.encode(rows.columns, len(rows.outcomes.labels)), rows.outcomes)
