import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from dnb.pipeline.outcome import Status
from tests.pipeline.feeds import Feed, date_of, filled, partition, rows_of, with_amount
from tests.support import added, snapshot, write

DAYS = 10


def day_of(seed, rows=400, scale=1.0):
    return with_amount(rows_of(seed, rows), seed, scale)


FAULTS = {
    "one class": (filled(day_of(DAYS), "y", "c000"), "% of class"),
    "null": (filled(day_of(DAYS), "x1", None), "column 'x1' 100% null"),
    "dropped": (day_of(DAYS).drop_columns("amount"), "column 'amount' 100% null"),
    "larger unit": (day_of(DAYS, scale=1000), "column 'amount' around"),
    "smaller unit": (day_of(DAYS, scale=0.001), "column 'amount' around"),
    "a fifth": (day_of(DAYS)[:80], "has 80 rows, where 400 are usual"),
    "twice": (pa.concat_tables([day_of(DAYS)] * 2), "holds every row 2 times"),
    "yesterday again": (day_of(DAYS - 1).sort_by("x0"), "holds the same rows as"),
    "recoded": (added(day_of(DAYS), x1=pc.utf8_upper(day_of(DAYS)["x1"])), "column 'x1' with new values"),
}


def running(folder, structure="nb", **settings):
    feed = Feed(folder, structure, **settings).fill(range(DAYS), day_of)
    assert feed.run().status is Status.PUBLISHED
    return feed


def assert_stopped(feed, *phrases):
    before, outcome = snapshot(feed.store / "models"), feed.run()
    assert outcome.status is Status.BROKEN
    for phrase in phrases:
        assert phrase in outcome.reason
    assert snapshot(feed.store / "models") == before


def assert_goes_on(feed):
    outcome = feed.run()
    assert outcome.status is not Status.BROKEN, outcome.reason
    return outcome


@pytest.mark.parametrize("dated", [True, False], ids=["partitions", "files"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_its_first_night_and_every_one_until_it_is_fixed(tmp_path, fault, dated):
    feed, (table, phrase) = running(tmp_path, dated=dated), FAULTS[fault]
    feed.deliver(DAYS, table)
    assert_stopped(feed, f"{feed.name(DAYS)} ", phrase)
    assert_stopped(feed.fill([DAYS + 1], day_of), feed.name(DAYS), phrase)
    assert_goes_on(feed.fill([DAYS], day_of))


def test_a_second_copy_of_a_file_in_its_partition_is_caught(tmp_path):
    feed = running(tmp_path)
    file = feed.source / partition(4) / "part.parquet"
    shutil.copy(file, file.with_name("again.parquet"))
    assert_stopped(feed, f"{partition(4)} holds every row 2 times")


def test_a_week_of_one_class_never_becomes_the_usual_and_can_be_excluded(tmp_path):
    feed, week = running(tmp_path), range(DAYS, DAYS + 7)
    for day in week:
        feed.deliver(day, filled(day_of(day), "y", "c000"))
    assert_stopped(feed.fill(range(DAYS + 7, DAYS + 10), day_of), partition(DAYS), "and 2 more")
    feed.set(ingest={"exclude": ["date=2024-01-1[1-7]"]})
    counted, expected = feed.train()[0], feed.from_scratch([*range(DAYS), DAYS + 7, DAYS + 8, DAYS + 9])
    assert counted.fitted.counts.classes.weights.tolist() == expected.fitted.counts.classes.weights.tolist()


def test_an_accepted_change_is_the_new_usual_while_it_is_accepted(tmp_path):
    feed = running(tmp_path).fill([DAYS, DAYS + 1], lambda day: day_of(day, 100))
    assert_stopped(feed, partition(DAYS), partition(DAYS + 1))
    feed.set(ingest={"accept": [partition(DAYS)]})
    assert_goes_on(feed)
    feed.set(ingest={"accept": []})
    assert_stopped(feed, partition(DAYS))


def test_accept_excuses_the_data_as_it_was_and_not_the_name(tmp_path):
    feed = running(tmp_path, ingest={"accept": [partition(DAYS), partition(9)]})
    file = feed.deliver(DAYS, FAULTS["a fifth"][0])
    assert_goes_on(feed)
    file.rename(file.with_name("compacted.parquet"))
    assert_goes_on(feed)
    file.with_name("compacted.parquet").unlink()
    feed.deliver(DAYS, FAULTS["null"][0])
    assert_stopped(feed, "100% null", "not as it was when accepted")
    feed.set(ingest={"accept": [re.search(r'"(date=\S+@\w+)"', feed.run().reason)[1], partition(9)]})
    assert_goes_on(feed)
    feed.deliver(9, day_of(9, scale=1000))
    assert_stopped(feed, partition(9))


def test_a_glob_accepts_only_what_is_there(tmp_path):
    feed = running(tmp_path, ingest={"accept": ["date=2024-01-*"]})
    feed.deliver(DAYS, FAULTS["null"][0])
    assert_stopped(feed, partition(DAYS))


def test_ignoring_the_column_is_a_fix(tmp_path):
    feed = running(tmp_path)
    feed.deliver(DAYS, FAULTS["null"][0])
    assert_stopped(feed, "'x1'")
    feed.set(train={"ignore": ["x1"]})
    assert_goes_on(feed)


@pytest.mark.parametrize("structure", ["nb", "auto"])
def test_an_outlier_that_was_trained_on_leaves_no_trace_once_removed(tmp_path, structure):
    clean = Feed(tmp_path / "clean", structure, ingest={"exclude": [partition(8)]}).fill(range(14), day_of)
    feed = Feed(tmp_path / "spoilt", structure, ingest={"accept": [partition(8)]}).fill(range(14), day_of)
    feed.deliver(8, day_of(8, scale=1000))
    expected = clean.train()[0].version
    assert feed.train()[0].version != expected
    feed.set(ingest={"accept": [], "exclude": [partition(8)]})
    assert feed.train()[0].version == expected


def test_an_outlier_before_the_window_stops_nothing(tmp_path):
    feed = Feed(tmp_path, train={"window": "6 days"}).fill(range(16), day_of)
    feed.deliver(7, filled(day_of(7), "x1", None))
    assert_goes_on(feed)


def test_files_with_no_time_are_compared_with_those_of_earlier_runs(tmp_path):
    feed = Feed(tmp_path)
    for part in range(6):
        write(feed.source / f"{part}.parquet", day_of(part))
    assert_goes_on(feed)
    write(feed.source / "small.parquet", day_of(20, 60))
    assert_goes_on(feed)
    write(feed.source / "new.parquet", FAULTS["larger unit"][0])
    assert_stopped(feed, "new.parquet has column 'amount'")
    shutil.copy(write(feed.source / "new.parquet", day_of(21)), feed.source / "other.parquet")
    assert_stopped(feed, "other.parquet holds the same rows as new.parquet")


def test_equal_counts_of_other_values_are_no_second_delivery(tmp_path):
    def day(seed):
        return pa.table({"x": np.random.default_rng(seed).random(300) + np.arange(300) % 2 / 2, "y": ["a", "b"] * 150})

    assert_goes_on(Feed(tmp_path).fill(range(DAYS), day))


def test_each_region_is_compared_with_its_own_past(tmp_path):
    feed, sizes = Feed(tmp_path), {**dict.fromkeys("abcdefghijk", 300), "small": 50}
    feed.days[7] = None  # sets the clock
    for day in range(7):
        for number, (region, rows) in enumerate(sizes.items()):
            write(feed.source / partition(day) / f"region={region}/part.parquet", day_of(100 * day + number, rows))
    assert_goes_on(feed)
    write(feed.source / partition(7) / "region=a/part.parquet", day_of(999, 50))
    assert_stopped(feed, f"{partition(7)}/region=a has 50 rows")


@pytest.mark.parametrize("time", [None, "date"])
def test_a_month_under_way_is_not_too_small(tmp_path, time):
    feed = Feed(tmp_path, time=time)
    for month in range(1, 9):
        days = 28 if month < 8 else 2
        dates = [date_of(0).replace(month=month, day=1 + row % days) for row in range(20 * days)]
        write(feed.source / f"month=2024-{month:02}/part.parquet", added(day_of(month, 20 * days), date=dates))
    assert_goes_on(feed)


def test_milder_drift_is_reported_by_column_even_if_ingest_ran_apart(tmp_path):
    feed = running(tmp_path)
    assert not [note for note in feed.fill([DAYS], day_of).run().notes if "drifted" in note]
    table = day_of(DAYS + 1, scale=4)
    feed.deliver(DAYS + 1, pa.concat_tables([filled(table[:240], "x3", "v000"), table[240:]]))
    with feed.night() as night:
        night.ingest()
    drifted = [note for note in assert_goes_on(feed).notes if "drifted" in note]
    assert [note.split("'")[1] for note in drifted] == ["amount", "x3"]
    assert all(partition(DAYS + 1) in note for note in drifted)
