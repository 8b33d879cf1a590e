"""What MLflow runs to score with an exported folder. It may import only the folder's requirements."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.exceptions import MlflowException

from dnb.dataset.arrays import numbers, positions_in
from dnb.dataset.batch import Cells
from dnb.dataset.reduction import FrameScan
from dnb.errors import DnbError
from dnb.export.compact import EXACT_INTEGERS
from dnb.io.frames.memory import MemorySource
from dnb.model.encoders import Bins, Encoder
from dnb.model.file.archive import model_from_bytes
from dnb.model.fitted import FittedModel
from dnb.model.score_columns import ScoreColumns


class PyfuncModel:
    """Scores the pandas frame that MLflow makes of any request."""

    def __init__(self, model: FittedModel) -> None:
        self._model, self._scores = model, ScoreColumns(model, reasons=0)
        self._reads_lists = any((encoder.input.type or "").startswith("list") for encoder in model.encoders)

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`prediction` and `proba_<class>` for each row, under the frame's index."""
        frame = self._unfolded(pd.DataFrame(frame))
        try:
            scores = self._scored(frame) if len(frame) else self._scores.schema.empty_table()
        except DnbError as error:  # MLflow's server tells its client the message of no other kind of error.
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return scores.drop_columns("model_version").to_pandas().set_axis(frame.index)

    def _scored(self, frame: pd.DataFrame) -> pa.Table:
        (source := MemorySource(frame)).require(self._model.column_types, "the model")
        scan = source.scan(self._model.column_types)
        assert not isinstance(scan, FrameScan)
        batches = (batch for piece in scan.split(1) for batch in piece.batches(use_threads=False))
        parts = (part for batch in batches for part in batch.in_parts(self._model.predictor.most_rows))
        tables = [self._scores.table(self._as_sent(part.columns), part.rows) for part in parts]
        return pa.concat_tables(tables).cast(self._scores.schema)

    def _unfolded(self, frame: pd.DataFrame) -> pd.DataFrame:
        """MLflow takes a dict whose columns are all lists of text for one row."""
        is_folded = len(frame) == 1 and frame.size and all(isinstance(cell, list) for cell in frame.iloc[0])
        return pd.DataFrame(frame.iloc[0].to_dict()) if is_folded and not self._reads_lists else frame

    def _as_sent(self, cells: Cells) -> Cells:
        """The cells, without the harm done by turning other numbers into doubles on their way here."""
        restored = dict(cells)
        for encoder in self._model.encoders:
            if encoder.input.part is None and (column := cells[encoder.input.column]).type == pa.float64():
                restored[encoder.input.column] = _from_doubles(encoder, numbers(column))
        return restored


def _from_doubles(encoder: Encoder, doubles: np.ndarray) -> pa.Array:
    """MLflow widens a float32, whose 0.7 then misses the cut or the value 0.7 that it stands for."""
    known = pa.array(encoder.coding.cuts) if isinstance(encoder.coding, Bins) else encoder.coding.values
    if pa.types.is_integer(known.type) and (np.abs(doubles) >= EXACT_INTEGERS).any():
        raise DnbError(
            f"Column {encoder.name!r} has integers that lost digits as doubles, as they do beside a null. "
            "Send them as text, or in pandas as Int64."
        )
    if known.type != pa.float64():
        return pa.array(doubles, from_pandas=True)
    with np.errstate(over="ignore"):
        singles = doubles.astype(np.float32)
    rows, restored = np.flatnonzero((singles == doubles) & ~np.isin(doubles, known)), doubles.copy()
    places = positions_in(known, pa.array(singles[rows]), len(known))
    is_known = places < len(known)
    restored[rows[is_known]] = numbers(known)[places[is_known]]
    return pa.array(restored, from_pandas=True)


def _load_pyfunc(path: str) -> PyfuncModel:
    """MLflow calls this by its name, with the path of the model's file."""
    return PyfuncModel(model_from_bytes(Path(path).read_bytes(), path))
