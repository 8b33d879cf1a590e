from datetime import timedelta

from benchmarks.nights import FAULTS, FIRST_DAY, Feed
from dnb.pipeline.night import Status


def test_the_first_nights_of_the_flights(tmp_path):
    feed, days = Feed(tmp_path), [FIRST_DAY + timedelta(number) for number in range(12)]
    outcomes = []
    for day in days:
        if day in (days[6], days[-1]):
            assert [fault for fault in FAULTS if not feed.catches(day, fault)] == []
        outcomes.append(feed.night(day).outcome)
    assert [outcome.reason for outcome in outcomes if outcome.status is Status.BROKEN] == []
    assert sum(outcome.status is Status.PUBLISHED for outcome in outcomes) >= 6
    assert any("counted only new files" in note for outcome in outcomes for note in outcome.notes)
