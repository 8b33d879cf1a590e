import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dnb
from tests.pipeline.feeds import Feed, date_of, filled, partition, rows_of, watch_files, with_amount
from tests.support import added, chain, column_of, write, write_split

ONLY_NEW = "counted only new files"
exactly = pytest.mark.parametrize("structure", ["nb", "tan"])
both_layouts = pytest.mark.parametrize("dated", [True, False], ids=["partitions", "files"])


def assert_exact(feed, how=ONLY_NEW, first=0):
    model, note = feed.train()
    assert how in note
    assert model.version == feed.from_scratch([day for day in sorted(feed.days) if day >= first]).version
    return model


def a_few(table, name, value, rows=12):
    return pa.concat_tables([filled(table[:rows], name, value), table[rows:]])


@exactly
@both_layouts
def test_it_equals_training_from_scratch_whatever_comes_and_goes(tmp_path, structure, dated):
    feed = Feed(tmp_path, structure, dated=dated).fill(range(20))
    assert_exact(feed, "no counts to start from")
    assert_exact(feed.fill([20]))
    feed.deliver(3, rows_of(103))
    assert_exact(feed)
    feed.remove(7)
    assert_exact(feed)

    feed.set(ingest={"accept": [feed.name(9)]})
    feed.deliver(9, a_few(a_few(rows_of(9), "x1", "a new value"), "y", "a new class", 30))
    model = assert_exact(feed)
    assert "a new class" in model.classes
    assert column_of(model, "x1") != column_of(feed.from_scratch([0]), "x1")
    feed.remove(9)
    assert "a new class" not in assert_exact(feed).classes


@pytest.mark.parametrize("most_pair_counts", [1 << 22, 0], ids=["every pair kept", "too many pairs"])
def test_a_rebuild_of_tan_counts_pairs_apart_only_if_the_store_does_not(
    tmp_path, monkeypatch, caplog, most_pair_counts
):
    monkeypatch.setattr("dnb.pipeline.incremental.training._MOST_PAIR_COUNTS", most_pair_counts)
    caplog.set_level("INFO", "dnb")
    model, _ = Feed(tmp_path, "tan", train={"root": "x2"}).fill(range(6)).train()
    assert ("Counting pairs" in caplog.text) == (most_pair_counts == 0)
    children = [edge["child"] for edge in model.inspect()["edges"]]
    assert sorted([*children, "x2"]) == sorted(set(rows_of(0).column_names) - {"y"})


@exactly
@both_layouts
def test_days_drop_out_of_the_window(tmp_path, structure, dated):
    feed = Feed(tmp_path, structure, dated=dated, train={"window": "15 days"}).fill(range(17))
    feed.deliver(2, a_few(rows_of(2), "x0", "of old"))
    assert_exact(feed, "rebuilt", first=2)
    for day in (17, 18):
        assert_exact(feed.fill([day]), first=day - 14)


@exactly
def test_the_window_and_the_holdout_move_through_files_of_many_days(tmp_path, structure):
    feed = Feed(tmp_path, structure, dated=False, train={"window": "20 days"}).fill(range(23))
    weeks = [pa.concat_tables(feed.days[day] for day in range(start, start + 7)) for start in (0, 7, 14)]
    for file in sorted(feed.source.iterdir())[:21]:
        file.unlink()
    for number, week in enumerate(weeks):
        write(feed.source / f"week-{number}.parquet", week)
    assert_exact(feed, "rebuilt", first=3)
    assert_exact(feed.fill([23]), first=4)


@exactly
@pytest.mark.parametrize("key", [None, "id"])
def test_files_with_no_time_are_exact_too(tmp_path, structure, key):
    feed = Feed(tmp_path, structure, key=key, train={"ignore": [] if key else ["id"]})
    for parts, how in ((range(10), "rebuilt"), ([10], ONLY_NEW), ([11], ONLY_NEW)):
        for part in parts:
            write(feed.source / f"{part}.parquet", added(rows_of(part), id=400 * part + np.arange(400)))
        model, note = feed.train()
        assert model.version == dnb.train(feed.source, "y", key=key, **feed.settings["train"]).version
        assert how in note


def test_rows_with_no_time_are_trained_on_once_however_the_holdout_jumps(tmp_path):
    feed = Feed(tmp_path, dated=False).fill(range(16))
    feed.days[15] = a_few(feed.days[15], "date", None)
    write(feed.source / feed.name(15), feed.days[15])
    assert feed.train()[0].fitted.counts.classes.rows == 16 * 400
    assert_exact(feed.fill([16, 17]))


def test_old_files_are_not_opened_when_time_is_a_number(tmp_path, monkeypatch):
    feed = Feed(tmp_path, time="week")
    for week in range(13):
        opened = watch_files(monkeypatch)
        write(feed.source / f"{week}.parquet", added(rows_of(week), week=np.full(400, week)))
        if week > 10:
            feed.train()
    assert opened == {"12.parquet"}


def test_tan_chooses_its_tree_afresh(tmp_path):
    def day(seed, copied):
        table = chain(400, (3, 3, 3), seed=seed)
        rng = np.random.default_rng(seed)
        a, b, c = rng.choice(["p", "q", "r"], (3, 400))
        c = np.where(rng.random(400) < 0.3, a, c)
        return added(table, x0=a, x1=np.where(rng.random(400) < 0.3, a, b) if copied is None else c, x2=c)

    feed = Feed(tmp_path, "tan").fill(range(15), lambda seed: day(seed, None))
    before = assert_exact(feed, "rebuilt")
    feed.fill(range(4), lambda seed: day(seed, "x2"))
    assert assert_exact(feed).edges != before.edges


def test_fractional_weights_and_rows_without_labels(tmp_path):
    def day(seed):
        return a_few(added(rows_of(seed), w=np.random.default_rng(seed).choice([0, 0.1, 2.5], 400)), "y", None)

    feed = Feed(tmp_path, "tan", train={"sample_weight": "w"}).fill(range(12), day)
    feed.train()
    model, note = feed.fill([12], day).train()
    scratch = feed.from_scratch(range(13))
    assert ONLY_NEW in note
    assert model.fitted.counts.classes.unlabelled == scratch.fitted.counts.classes.unlabelled == 13 * 12
    assert model.fitted.counts.classes.weightless == scratch.fitted.counts.classes.weightless
    for ours, theirs in zip(model.fitted.counts.tables.values(), scratch.fitted.counts.tables.values(), strict=True):
        np.testing.assert_allclose(ours.counts, theirs.counts, rtol=1e-12)


@pytest.mark.parametrize("structure", ["nb", "tan", "kdb", "auto"])
def test_old_files_are_not_opened(tmp_path, structure, monkeypatch):
    feed = Feed(tmp_path, structure).fill(range(12))
    feed.run()
    opened = watch_files(monkeypatch)
    assert ONLY_NEW in " ".join(feed.fill([12]).run().notes)
    # The new day, and the other day of the holdout.
    assert opened == {f"{partition(day)}/part.parquet" for day in (11, 12)}


@pytest.mark.parametrize("structure", ["tan", "auto"])
def test_compacting_changes_no_count(tmp_path, structure):
    feed = Feed(tmp_path, structure).fill(range(12), lambda day: with_amount(rows_of(day), day))
    files = sorted(feed.source.rglob("*.parquet"))[:8]
    tables = [pq.ParquetFile(file).read() for file in files]
    for file, table in zip(files, tables, strict=True):
        file.unlink()
        write_split(file.parent, table, [100, 250])
    before, _ = feed.train()
    for file, table in zip(files, tables, strict=True):
        for part in file.parent.iterdir():
            part.unlink()
        write(file, table.sort_by("x0"))
    after, note = feed.train()
    assert ONLY_NEW in note
    assert after.version == before.version


def test_compacting_plain_files_into_one_changes_no_count(tmp_path):
    feed = Feed(tmp_path, "auto", dated=False).fill(range(16))
    before, _ = feed.train()
    write(feed.source / "compacted.parquet", pa.concat_tables(feed.days[day] for day in range(6, 13)))
    for day in range(6, 13):
        feed.remove(day)
    after, note = feed.train()
    assert ONLY_NEW in note
    assert after.version == before.version


def shifted(feed):
    feed.fill(range(10), lambda day: a_few(rows_of(day), "x3", "a new value", 100))


def recoded(feed):
    feed.set(ingest={"accept": [partition(5)]})
    feed.deliver(5, added(rows_of(5), x0=[f"n{row % 9}" for row in range(400)]))


def emptied(feed):
    feed.set(ingest={"accept": ["*"]})
    feed.fill(range(12), lambda day: filled(rows_of(day), "x0", None))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda feed: feed.set(train={"alpha": 0.5}), "the config"),
        (lambda feed: feed.set(train={"window": "100 days"}) or feed.fill([12]), "the config"),
        (lambda feed: feed.fill(range(12, 15)), "25% of the rows"),
        (lambda feed: [feed.remove(day) for day in range(3)], "25% of the rows"),
        (shifted, "column 'x3' drifted"),
        (emptied, "the columns changed"),
        (recoded, "passed a limit"),
        (lambda feed: next(feed.store.rglob("base.dnb")).write_text("damaged") and feed.fill([12]), "no counts"),
        (lambda feed: (feed.store / "cache/counts/all/build.json").write_text("{") and feed.fill([12]), "no counts"),
    ],
)
def test_a_rebuild_happens_by_itself(tmp_path, change, why):
    feed = Feed(tmp_path, "tan", train={"max_values": 10, "forget": False}).fill(range(12))
    feed.train()
    change(feed)
    assert_exact(feed, why)
    assert len(list((feed.store / "cache/counts").iterdir())) == 1


def test_a_new_class_rebuilds_auto(tmp_path):
    feed = Feed(tmp_path, "auto").fill(range(10))
    feed.train()
    feed.set(ingest={"accept": [partition(4)]})
    feed.deliver(4, a_few(rows_of(4), "y", "c002"))
    model, note = feed.train()
    assert "the classes changed" in note
    assert len(model.classes) == 3


def test_a_column_whose_first_values_leave_the_holdout_is_learnt(tmp_path):
    feed = Feed(tmp_path, dated=False).fill(range(14), lambda day: filled(rows_of(day), "x0", None))
    feed.fill([12, 13])
    write(feed.source / "last.parquet", pa.concat_tables(feed.days[day] for day in (11, 12, 13)))
    for day in (11, 12, 13):
        (feed.source / f"{date_of(day)}.parquet").unlink()
    assert "x0" not in feed.train()[0].features
    assert_exact(feed.fill([14]), "column 'x0' has values now")


def test_auto_stays_within_a_hundredth_of_from_scratch(tmp_path):
    def day(seed, rows=1000):
        return with_amount(rows_of(seed, rows), seed)

    feed = Feed(tmp_path, "auto").fill(range(18), day)
    feed.train()
    model, note = feed.fill(range(18, 22), day).train()
    test = day(99, 20_000)
    assert ONLY_NEW in note
    assert model.fitted.counts.classes.rows == 22_000
    assert dnb.evaluate(model, test)["log_loss"] < 1.01 * dnb.evaluate(feed.from_scratch(range(22)), test)["log_loss"]


def test_damaged_counts_are_counted_again(tmp_path):
    feed = Feed(tmp_path).fill(range(8))
    feed.train()
    for file in feed.store.glob("cache/counts/*/*/nodes/*"):
        file.write_bytes(file.read_bytes()[:-1])
    assert_exact(feed.fill([8]))


def test_the_store_keeps_nothing_of_days_that_have_left(tmp_path):
    feed = Feed(tmp_path, train={"window": "10 days"}).fill(range(10))
    for day in range(10, 22):
        feed.fill([day]).train()
        assert 8 < len(list(feed.store.glob("cache/counts/*/*/nodes/*"))) < 2 * 10
