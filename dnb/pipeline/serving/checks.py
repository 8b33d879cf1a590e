"""Checking the rows to score against the newest rows that were trained on."""

from collections.abc import Mapping
from typing import Any

from dnb.dataset.periods import DAY
from dnb.dataset.reduction import Engine
from dnb.dataset.source import Source
from dnb.dataset.types import Kind, kind_of
from dnb.io.storage.hive import partition_date, series_of
from dnb.model.fitted import FittedModel
from dnb.pipeline.validation.columns import column_faults, figures_by_column
from dnb.pipeline.validation.profiles import Profiler


def check_rows(
    rows: Source,
    file: str,
    model: FittedModel,
    time: str | None,
    usual: Mapping[str, Any],
    is_partial: bool,
    engine: Engine,
) -> tuple[dict[str, str], list[float]]:
    """The faults of some rows, by subject, and the days that they are of. `usual` is what the last checks kept.

    The partition of `file` may be one region or hour. It is then compared with its own like, if training has one.
    """
    found, series = partition_date(file), series_of(file)
    is_whole = not series and not (found and found.length < DAY)
    history = usual.get("figures") if is_whole else usual.get("series", {}).get(series)
    features = {name: way for name, way in usual.get("features", {}).items() if name in model.column_types}
    step = DAY if time and kind_of(rows.type_of(time)) is not Kind.NUMBER else None
    profiler = Profiler(features, time=time if step else None, step=step)
    if not profiler.columns:
        return {}, []
    profile, sketches = engine.reduce(rows.scan(profiler.columns), profiler.reduction(), "Checking the rows to score")
    faults: dict[str, str] = {}
    for sketch in sketches.values():
        for name, figures in figures_by_column(sketch, features).items():
            found_in = column_faults(figures, [one[name] for one in history], is_partial=is_partial) if history else ()
            faults |= {f"column {name} {kind}": f"column {name!r} is {text}" for kind, text in found_in}
    return faults, [tally.period for tally in profile.tallies if tally.period is not None]
