"""What every object store must be able to do."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

import dnb
from dnb.pipeline.registry import Registry
from tests.flows.servers import parquet
from tests.support import assert_close, assert_same_model, chain, matrix, proba, run

DAYS = {day: chain(300, seed=day) for day in range(1, 8)}


def fill(filesystem, root, days=range(1, 7)):
    for day in days:
        filesystem.pipe_file(f"{root}/data/date=2024-01-{day:02}/part.parquet", parquet(DAYS[day]))


def write_config(folder, root):
    (config := folder / "dnb.toml").write_text(
        f'source = "{root}/data"\ntarget = "y"\nstore = "{root}/store"\n[train]\nstructure = "tan"\n'
        f'[score]\nsource = "{root}/data"\nout = "{root}/nightly"\n'
    )
    return config


def scores(filesystem, folder):
    files = [name for name in filesystem.find(folder) if name.endswith(".parquet") and "/_" not in name]
    tables = [pq.read_table(pa.BufferReader(filesystem.cat_file(name))) for name in sorted(files)]
    return matrix(pa.concat_tables(table.select(["proba_c000", "proba_c001"]) for table in tables))


def assert_every_job_works(filesystem, root, folder):
    """Each command on the files that `fill` wrote gives what the same rows give in memory."""
    data, model, rows = f"{root}/data", f"{root}/model.dnb", pa.concat_tables(DAYS[day] for day in range(1, 7))
    expected = dnb.train(rows, "y", structure="tan")
    run("train", data, "--target", "y", "--structure", "tan", "--ignore", "date", "--out", model)
    assert_same_model(dnb.load(model), expected)
    for _ in range(2):
        run("score", model, data, "--out", f"{root}/scores", "--overwrite")
    assert_close(scores(filesystem, f"{root}/scores"), proba(expected, rows))
    result = json.loads(run("evaluate", model, f"{data}/*/*.parquet", "--json").stdout)
    assert result["confusion"] == dnb.evaluate(expected, rows).confusion

    filesystem.pipe_file(f"{root}/text/rows.csv", b"size,y\n1,a\n2,b\n3,a\n")
    run("ingest", f"{root}/text", f"{root}/copies")
    (copy,) = [name for name in filesystem.find(f"{root}/copies") if name.endswith(".parquet")]
    assert pq.read_table(pa.BufferReader(filesystem.cat_file(copy)))["size"].to_pylist() == [1, 2, 3]

    config, registry = write_config(folder, root), Registry(f"{root}/store/models")
    run("run", config)
    assert_close(scores(filesystem, f"{root}/nightly"), proba(dnb.load(f"{root}/store"), rows))
    fill(filesystem, root, [7])
    run("run", config)
    assert len(scores(filesystem, f"{root}/nightly")) == 7 * 300
    assert registry.rollback(1).current == 1
    assert [entry.version for entry in registry.history()] == [1, 2, 1]
