"""Tables to test on, and ways to run dnb and look at what it made."""

import re
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from dnb.cli import main

STRUCTURES = ["nb", "tan", "kdb"]
SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}")
    return SHARED / name


def chain(rows=600, sizes=(3, 4, 2, 5), classes=2, missing=0.0, seed=0):
    """Text columns x0, x1, ... that each depend on the one before and on the label `y`."""
    rng = np.random.default_rng(seed)
    label = rng.choice(classes, rows, p=np.arange(classes, 0, -1) / (classes * (classes + 1) / 2))
    columns, code = {}, np.zeros(rows, int)
    for index, size in enumerate(sizes):
        code = np.where(rng.random(rows) < 0.6, (code + label) % size, rng.integers(size, size=rows))
        columns[f"x{index}"] = names("v", size).take(pa.array(code, mask=rng.random(rows) < missing))
    return pa.table({**columns, "y": names("c", classes).take(label)})


def dated():
    """A date, a time in UTC and a time without a zone, whose parts all say something of `y`."""
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=200)
    seconds = rng.integers(-9, 9, (3, 200)) * 2_419_200 + label * 90_000 + rng.integers(200_000, size=(3, 200))
    day, zoned, naive = (pa.array(one.astype("M8[s]").astype("M8[us]")) for one in seconds)
    return pa.table(
        {"day": day.cast(pa.date32()), "zoned": zoned.cast(pa.timestamp("us", "UTC")), "naive": naive, "y": label}
    )


def names(prefix, count):
    return pa.array([f"{prefix}{index:03}" for index in range(count)])


def added(table, **columns):
    """The table with these columns added or replaced."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def write_split(folder, table, cuts, **options):
    """A file for each stretch of rows between the cuts. A repeated cut makes an empty file."""
    for part, (start, end) in enumerate(pairwise([0, *sorted(cuts), len(table)])):
        write(folder / f"part-{part:03}.parquet", table.slice(start, end - start), **options)
    return folder


def write_damaged(path, table):
    """A file with a sound footer, whose first column fails its checksum only when it is read."""
    write(path, table, write_page_checksum=True, compression="none")
    chunk, content = pq.read_metadata(path).row_group(0).column(0), bytearray(path.read_bytes())
    content[chunk.dictionary_page_offset + chunk.total_compressed_size - 2] ^= 0xFF
    path.write_bytes(content)
    return path


def matrix(table):
    return np.column_stack([column.to_numpy() for column in table.columns])


def proba(model, data):
    return matrix(model.predict_proba(data))


def assert_close(actual, expected, tolerance=1e-9):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def column_of(model, name):
    (column,) = [column for column in model.inspect()["columns"] if column["name"] == name]
    return column


def assert_same_model(actual, expected):
    aside = {"model_version": None, "absent": None}
    assert actual.inspect() | aside == expected.inspect() | aside
    assert actual.version == expected.version  # a hash of every count


def snapshot(folder):
    """Everything under a folder, hidden or not, with each file's content."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def working_in(folder):
    """Run commands in a folder, where `dnb run` finds no Prefect server of the developer's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PREFECT_HOME", str(folder / "prefect"))
        for name in "PREFECT_API_URL", "PREFECT_PROFILES_PATH":
            patch.delenv(name, raising=False)
        yield


def invoke(*arguments):
    runner = CliRunner()
    runner.mix_stderr = False  # as it always is from click 8.2
    return runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result


def assert_refused(result, *phrases):
    """One line that holds every phrase, after nothing but progress."""
    assert result.exit_code != 0
    assert result.stdout == ""
    (message,) = [
        line for line in result.stderr.splitlines() if not re.search(r" (rows|done) in ", line) or "Error" in line
    ]
    assert message.startswith("Error: ")
    for phrase in phrases:
        assert phrase in message
