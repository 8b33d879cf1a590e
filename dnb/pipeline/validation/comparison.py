"""Comparing one slice with those before it."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from dnb.dataset.periods import day_of
from dnb.pipeline.validation import columns, volume
from dnb.pipeline.validation.association import change_scores, contingency_tables, has_lost_dependence
from dnb.pipeline.validation.labels import lost_classes
from dnb.pipeline.validation.profiles import Profiler
from dnb.pipeline.validation.repeats import repeats
from dnb.pipeline.validation.sketches import Sketch
from dnb.pipeline.validation.slices import Series, Slice

HISTORY, RECENT = 56, 14  # slices
LEAST_HISTORY = 5
_REPEAT_HISTORY = 7
_NEW_WAY = 4.0  # standard errors
# With less left of the rows, or of the odds of a class, no holiday or change in the world is the cause.
_NEARLY_ALL = 0.1
_SLICES_HELD = 256


class Anomaly(NamedTuple):
    """Something that is wrong with a slice, or just unusual. `subject` tells it from others."""

    subject: str
    text: str
    is_fault: bool = True


class Comparer:
    """Compares slices with the earlier ones that are `sound`."""

    def __init__(self, profiler: Profiler, sound: Callable[[Slice], bool]) -> None:
        self._profiler, self._sound = profiler, sound
        self._sketch = lru_cache(_SLICES_HELD)(lambda one: one.sketch)
        self.figures = lru_cache(_SLICES_HELD)(self._figures)

    def anomalies(self, new: Slice, series: Series, is_whole: bool) -> Iterator[Anomaly]:
        """All that is unusual. The size of a slice tells nothing unless it `is_whole`."""
        history = self.history(new.time, series)
        likes = list(filter(self._sound, series.likes(new.time)))
        is_sized = is_whole and len(history) >= LEAST_HISTORY and bool(likes)
        usual = volume.usual_rows([one.rows for one in likes]) if is_sized else None
        if usual and volume.is_too_few(new.rows, [one.rows for one in likes]):
            subject = "rows" if new.rows > _NEARLY_ALL * usual else "rows, nearly all"
            yield Anomaly(subject, f"has {new.rows:,} rows, where {usual:,.0f} are usual")
        elif usual and new.rows > max(volume.MOST_ROWS * usual, usual + 5 * usual**0.5):
            yield Anomaly("more rows", f"has {new.rows:,} rows, where {usual:,.0f} are usual", is_fault=False)

        if (sketch := self._sketch(new)) is None:
            return
        if earlier := self._sketches(history[-_REPEAT_HISTORY:]):
            for text, is_fault in repeats(sketch, earlier, self._profiler.keys):
                yield Anomaly("repeats", text if is_fault else f"{text}, perhaps by chance", is_fault)
        if len(history) >= LEAST_HISTORY and likes:
            yield from self._of_columns(new, series, history, likes, is_partial=not is_whole and bool(new.step))
        labelled = [one for one in history if one.labelled]
        if len(labelled) >= LEAST_HISTORY:
            yield from self._of_labels(new, sketch, labelled, likes, usual and usual * new.labelled / new.rows)

    def history(self, time: float, series: Series) -> list[Slice]:
        """The sound slices before a time, oldest first."""
        return list(filter(self._sound, series.before(time, HISTORY)))

    def rotating(self, latest: Slice, series: Series) -> set[str] | None:
        """The columns whose values change from week to week, as campaign codes do. None if it is too soon to say."""
        weeks = (
            series.weeks_before(latest.time) if series.has_calendar else [one.time for one in series.likes(latest.time)]
        )
        likes = [self.figures(one) for at in weeks if (one := series.at.get(at)) and self._sound(one)]
        own, likes = self.figures(latest), list(filter(None, likes))
        if not likes and series.has_calendar:
            return None
        return {name for name in own if any(columns.new_values(own[name], [like[name]]) for like in likes)}

    def _figures(self, one: Slice) -> dict[str, columns.Figures]:
        sketch = self._sketch(one)
        return {} if sketch is None else columns.figures_by_column(sketch, self._profiler.features)

    def _sketches(self, slices: Sequence[Slice]) -> list[Sketch]:
        return [sketch for sketch in map(self._sketch, slices) if sketch is not None]

    def _of_columns(
        self, new: Slice, series: Series, history: list[Slice], likes: list[Slice], *, is_partial: bool
    ) -> Iterator[Anomaly]:
        recent = list(filter(None, map(self.figures, history[-RECENT:])))
        if not recent:
            return
        earlier, rotating = [*filter(None, map(self.figures, likes)), *recent], self.rotating(history[-1], series)
        is_new_month = bool(new.step) and day_of(new.time)[:7] != day_of(history[-1].time)[:7]
        for name, own in self.figures(new).items():
            usual = [one[name] for one in earlier]
            if fault := next(columns.column_faults(own, usual, is_partial=is_partial), None):
                yield Anomaly(f"column {name} {fault[0]}", f"has column {name!r} {fault[1]}")
            elif own["rows"] >= volume.LEAST_ROWS and (share := columns.new_values(own, usual)):
                is_steady = not (rotating is None or name in rotating or is_new_month)
                text = f"has column {name!r} with new values in {share:.0%} of its rows"
                yield Anomaly(f"values {name}", text, is_steady)

    def _of_labels(
        self, new: Slice, sketch: Sketch, history: list[Slice], likes: list[Slice], usual: float | None
    ) -> Iterator[Anomaly]:
        earlier = self._sketches(history[-RECENT:])
        is_changed = False
        if len(earlier) >= LEAST_HISTORY and self._profiler.features and new.labelled >= volume.LEAST_ROWS:
            tables = contingency_tables([*earlier, sketch], self._profiler.features)
            if has_lost_dependence(tables):
                yield Anomaly("dependence", "has labels that no longer depend on the features, as after a bad join")
            elif is_changed := bool(change_scores(tables)[0][-3:].max() > _NEW_WAY):
                yield Anomaly("new way", "has labels that depend on the features in a new way", is_fault=False)
        before, alike = ([one.classes for one in some if one.labelled] for some in (history, likes))
        for label, left, text in lost_classes(new.classes, before, alike, usual):
            yield Anomaly(f"class {label}", text, is_fault=not is_changed or left < _NEARLY_ALL)
