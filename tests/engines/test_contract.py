"""Every engine finds the same model, scores and evaluation, from local files and from S3."""

import pyarrow.parquet as pq
import pytest

import dnb
from tests.engines.support import assert_same_evaluation, assert_same_scores
from tests.support import STRUCTURES, assert_same_model, chain, write_damaged


@pytest.fixture(scope="module")
def expected(files):
    """Made before any test cuts the table into pieces."""
    return {structure: dnb.train(files, "y", structure=structure) for structure in [*STRUCTURES, "auto"]}


@pytest.fixture(params=["threads", "remote", "spark", "connect"])
def cluster(request, _small_pieces):
    return None if request.param == "threads" else request.getfixturevalue(request.param)


@pytest.fixture(params=["local", "s3"])
def data(request, files, bucket):
    return files if request.param == "local" else f"{bucket}/data"


@pytest.mark.parametrize("structure", [*STRUCTURES, "auto"])
def test_the_same_model(structure, cluster, data, expected):
    assert_same_model(dnb.train(data, "y", structure=structure, cluster=cluster), expected[structure])


def test_the_same_scores(cluster, data, expected, files, s3, bucket, tmp_path):
    model, options = expected["auto"], {"keep": "number", "reasons": 2, "overwrite": True}
    dnb.score(model, files, tmp_path / "expected", **options)
    if data == files:
        dnb.score(model, data, tmp_path / "actual", cluster=cluster, **options)
        assert_same_scores(tmp_path / "actual", tmp_path / "expected")
    else:
        dnb.score(model, data, f"{bucket}/scores", cluster=cluster, **options)
        actual = pq.read_table(f"{bucket}/scores".removeprefix("s3://"), filesystem=s3)
        assert actual.equals(pq.read_table(tmp_path / "expected"))


def test_the_same_evaluation(cluster, data, expected, files):
    actual = dnb.evaluate(expected["kdb"], data, by="number", cluster=cluster)
    alone = dnb.evaluate(expected["kdb"], files, by="number")
    assert_same_evaluation(actual, alone)
    for ours, theirs in zip(actual.segments, alone.segments, strict=True):
        assert ours["value"] == theirs["value"]
        assert_same_evaluation(dnb.Evaluation(ours), dnb.Evaluation(theirs))


def test_a_mistake_found_by_a_task_keeps_its_type_and_words(cluster, tmp_path):
    with pytest.raises(dnb.errors.BadFileError, match=r"^bad\.parquet is corrupt"):
        dnb.train(write_damaged(tmp_path / "bad.parquet", chain()), "y", structure="nb", cluster=cluster)
