"""Choosing how far back a night's model looks. Each window keeps its own counts, so trying one again costs little."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf

from dnb.dataset.periods import Period
from dnb.dataset.reduction import Engine
from dnb.errors import DnbError, TransientError
from dnb.io.storage.folder import Folder
from dnb.model.fitted import FittedModel
from dnb.pipeline.config import Config
from dnb.pipeline.incremental.rebuilds import Signature
from dnb.pipeline.incremental.training import Build
from dnb.pipeline.ingest.ingested import Ingested
from dnb.pipeline.plan import Plan, Selection, plan_night
from dnb.pipeline.promotion.candidate import Candidate
from dnb.pipeline.promotion.gate import difference, measure
from dnb.pipeline.store import COUNTS
from dnb.pipeline.validation.checks import Checked

_LEAST_GAIN = 0.01  # of the loss, for a window that is new
_NEAR = 1 / 8  # of a window's length: a start that is nearer to one that has counts is taken for the same
_LEAST_ROWS = 200
_RECENT = 14  # the periods whose classes a window must have
_ALL = "all"


@dataclass(frozen=True, eq=False)
class Windows:
    """Trains on the plan's whole window, and on shorter ones that end with it."""

    ingested: Ingested
    whole: Plan
    config: Config
    checked: Checked
    cache: Folder
    engine: Engine

    def candidate(self, current: float | None, proposed: Iterable[float | None]) -> tuple[Candidate, str]:
        """The model of the best window, and a sentence on how it was made. The `current` model's start wins a tie."""
        kept = [float(name) for name in self.cache.names(COUNTS) if name.lstrip("-").replace(".", "", 1).isdigit()]
        starts = {self._near(start, [*filter(None, [current]), *kept]) for start in proposed if start is not None}
        tried = [*filter(None, [current]), *sorted(starts - {current})] if self.config.train.forget else []
        builds, chosen = {-inf: self._build(-inf, self.whole)}, -inf
        for start in tried:
            if (build := self._shorter(start)) is not None:
                builds[start] = build
                if self._is_better(build, builds[chosen], is_new=start != current):
                    chosen = start

        best = builds[chosen]
        model = _allowing_new_values(best.model(best.plan.everything), self.checked.rotating)
        for build in builds.values():
            build.prune()
        for name in set(self.cache.names(COUNTS)) - set(map(_name, builds)):
            self.cache.remove(self.cache.files(f"{COUNTS}/{name}"), under=f"{COUNTS}/{name}")
        return Candidate(model, best.held_out_model, None if chosen == -inf else chosen), best.how

    def _near(self, start: float, kept: Sequence[float]) -> float:
        reach = _NEAR * (self.whole.periods[-1] - start)
        return next((other for other in kept if abs(other - start) <= reach), start)

    def _build(self, start: float, plan: Plan) -> Build:
        signature = Signature.of(self.ingested, plan, self.config, set(self.checked.outliers))
        return Build(Folder(self.cache.url(f"{COUNTS}/{_name(start)}")), self.ingested, plan, signature, self.engine)

    def _shorter(self, start: float) -> Build | None:
        """The build of a shorter window, if that has enough rows, and all the classes that still occur."""
        periods = self.whole.periods
        if not (periods and periods[0] < start <= periods[-1]):
            return None
        tallies = [
            (one.profile.span[-1] if tally.period is None and one.profile.span else tally.period or -inf, tally)
            for one in self.whole.labelled
            for tally in one.profile.tallies
        ]
        own, recent = (
            [tally.classes for time, tally in tallies if first <= time < self.whole.usable.end]
            for first in (start, periods[-_RECENT:][0])
        )
        if sum(sum(one.values()) for one in own) < _LEAST_ROWS or set().union(*recent) - set().union(*own):
            return None
        try:
            return self._build(start, plan_night(self.ingested, self.config, Period(start, self.whole.usable.end)))
        except TransientError:
            raise
        except DnbError:  # The rows before its holdout may have just one class, say.
            return None

    def _is_better(self, one: Build, other: Build, *, is_new: bool) -> bool:
        """Compare two windows on the holdout of the shorter, with the longer counted up to that."""
        short, long = sorted((one, other), key=lambda build: -build.plan.usable.start)
        plan, longer = short.plan, long.plan.everything
        if plan.holdout.time is None:
            before = Selection(longer.candidates, longer.time, Period(longer.period.start, plan.usable.start))
        else:
            before = replace(longer, holdout=plan.holdout)
        models = {short: short.held_out_model, long: long.model(before)}
        if not (found := measure([models[one], models[other]], self.ingested.source, plan, self.engine)):
            return False
        (weight, loss, _), others = found[0][0].by_part.T, found[1][0].by_part[:, 1]
        gain, error, _ = difference(others, loss, weight)
        return gain > (max(_LEAST_GAIN * loss.sum() / weight.sum(), error) if is_new else 0)


def _name(start: float) -> str:
    return _ALL if start == -inf else f"{start:f}".rstrip("0").rstrip(".")


def _allowing_new_values(model: FittedModel, rotating: Sequence[str]) -> FittedModel:
    """A column whose values are replaced each week must not stop scoring on the day when they are."""
    encoders = [replace(one, unseen_rate=1.0) if one.name in rotating else one for one in model.encoders]
    return replace(model, encoders=encoders) if rotating else model
