"""The ways in. Each does dnb's features on one table, and says how a peer gets at the same rows."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

import dnb
from benchmarks import servers
from benchmarks.measure import watched
from benchmarks.rows import Csv, DaskRows, InMemory, Parquet, Rows, SparkRows
from benchmarks.tables import as_delta, as_iceberg
from benchmarks.text import write_csv
from benchmarks.workloads import LABEL, Table


@dataclass
class Library:
    """Python's functions. `out` is the folder for whatever is written."""

    data: Any
    rows: Rows
    out: str
    cluster: Any = None

    def train(self, structure: str, **options: Any) -> None:
        dnb.train(self.data, LABEL, structure=structure, cluster=self.cluster, **options)

    def update(self, model: dnb.Model) -> None:
        model.update(self.data)

    def score(self, model: dnb.Model, reasons: int) -> None:
        if self.writes_scores or reasons:
            dnb.score(model, self.data, f"{self.out}/scores", reasons=reasons, overwrite=True, cluster=self.cluster)
        else:
            model.predict_proba(self.data)

    def evaluate(self, model: dnb.Model, report: str | None) -> None:
        dnb.evaluate(model, self.data, report=report, cluster=self.cluster)

    def cross_validate(self, folds: int) -> None:
        dnb.cross_validate(self.data, LABEL, folds=folds, structure="nb", cluster=self.cluster)

    def ingest(self) -> None:
        dnb.ingest(self.data, f"{self.out}/ingested")

    def export(self, file: str) -> None:
        dnb.load(file).to_sql()

    def load(self, file: str) -> None:
        dnb.load(file)

    @property
    def writes_scores(self) -> bool:
        return not isinstance(self.rows, InMemory)


@dataclass
class Estimator(Library):
    """scikit-learn's methods, on a pandas table."""

    fitted: dict[str, dnb.BayesClassifier] = field(default_factory=dict)

    def train(self, structure: str, **options: Any) -> None:
        self.fitted[structure] = dnb.BayesClassifier(structure, **options).fit(self._columns, self.data[LABEL])

    def update(self, model: dnb.Model) -> None:
        self._like(model).partial_fit(self._columns, self.data[LABEL])

    def score(self, model: dnb.Model, reasons: int) -> None:
        self._like(model).predict_proba(self._columns)

    @property
    def _columns(self) -> Any:
        return self.data.drop(columns=LABEL)

    def _like(self, model: dnb.Model) -> dnb.BayesClassifier:
        if model.fitted.facts.structure not in self.fitted:
            self.train(model.fitted.facts.structure)
        return self.fitted[model.fitted.facts.structure]


@dataclass
class CommandLine(Library):
    """Each job is a whole process, whose peak memory is kept."""

    peak_bytes: int = 0

    def train(self, structure: str, **options: Any) -> None:
        flags = (part for name, value in options.items() for part in (f"--{name}", value))
        self.run(
            "train", self.data, "--target", LABEL, "--structure", structure, "--out", f"{self.out}/new.dnb", *flags
        )

    def score(self, model: dnb.Model, reasons: int) -> None:
        self.run(
            "score", self._saved(model), self.data, "--out", f"{self.out}/scores", "--overwrite", "--reasons", reasons
        )

    def evaluate(self, model: dnb.Model, report: str | None) -> None:
        self.run("evaluate", self._saved(model), self.data, *(["--report", report] if report else []))

    def cross_validate(self, folds: int) -> None:
        self.run("evaluate", self.data, "--target", LABEL, "--structure", "nb", "--folds", folds)

    def ingest(self) -> None:
        self.run("ingest", self.data, f"{self.out}/ingested")

    def export(self, file: str) -> None:
        self.run("export", file)

    def load(self, file: str) -> None:
        self.run("inspect", file)

    def run(self, *arguments: object) -> None:
        self.peak_bytes = watched(sys.executable, "-m", "dnb", *map(str, arguments))[0].peak_bytes

    def _saved(self, model: dnb.Model) -> Path:
        if not (path := Path(self.out, f"{model.version}.dnb")).exists():
            model.save(path)
        return path


def parquet(table: Table, scratch: Path) -> Library:
    return Library(str(table.path), Parquet(table.files), str(scratch))


def delta(table: Table, scratch: Path) -> Library:
    """The peer reads the table's files as plain Parquet."""
    return Library(as_delta(table.files, scratch), Parquet(table.files), str(scratch))


def iceberg(table: Table, scratch: Path) -> Library:
    return Library(as_iceberg(table.files, scratch), Parquet(table.files), str(scratch))


def command_line(table: Table, scratch: Path) -> CommandLine:
    return CommandLine(str(table.path), Parquet(table.files), str(scratch))


def csv(table: Table, scratch: Path, kind: type[Library] = Library) -> Library:
    path, _ = write_csv(table.files, scratch / "rows.csv", quoting="needed" if "text" in table.features else "none")
    return kind(str(path), Csv(path, table.schema), str(scratch))


def in_memory(kind: str, table: Table, scratch: Path) -> Library:
    arrow = pq.read_table(table.files)
    if kind in ("Arrow", "Polars"):
        data = arrow if kind == "Arrow" else pl.read_parquet(table.files)
    else:
        data = arrow.to_pandas()
        data = data.astype(dict.fromkeys(data.select_dtypes("str"), object)) if kind == "pandas objects" else data
    return (Estimator if kind == "the estimator" else Library)(data, InMemory(data), str(scratch))


def dask_frame(table: Table, scratch: Path) -> Library:
    import dask.dataframe

    frame = dask.dataframe.read_parquet(table.path)
    return Library(frame, DaskRows(frame), str(scratch))


def spark_frame(session: Any, table: Table, scratch: Path) -> Library:
    frame = session.read.parquet(str(table.path))
    return Library(frame, SparkRows(frame), str(scratch))


def spark_files(session: Any, table: Table, scratch: Path) -> Library:
    return Library(str(table.path), Parquet(table.files), str(scratch), session)


def s3(store: servers.DistantStore, table: Table, scratch: Path) -> Library:
    folder = store.upload({file.name: file.read_bytes() for file in table.files}, f"{scratch.name}/data")
    return Library(folder, Parquet([f"{folder}/{file.name}" for file in table.files]), folder.removesuffix("/data"))
