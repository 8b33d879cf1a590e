"""The demo: one run of the pipeline on the flights, told on one screen in plain words."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from dnb.cli import operations, terminal
from dnb.cli.demo_data import LATE_MINUTES, flights
from dnb.errors import DnbError
from dnb.pipeline.config import example_config
from dnb.pipeline.registry import Registry
from dnb.progress import logger
from dnb.report.notes import top_tenth_lift

_TEST_DAYS = 60
_SETTINGS = {
    '"data"   ': '"flights"',
    '"label"  ': '"arrival"',
    '# time = "date"': 'time = "date"  ',
    '# ignore = ["notes"]': 'ignore = ["month"]',
    "# periods = 14": f"periods = {_TEST_DAYS}  ",
    "# [score]": "[score]  ",
    '# source = "incoming"': 'source = "flights/month=2013-12"',
    '# out = "scores"': 'out = "scores"',
    '# keep = ["order_id"]': 'keep = ["date", "carrier", "dest"]',
    "# reasons = 3": "reasons = 3",
}
_RISK_BANDS = (0, 2, 4, 6, 10)  # in tenths, which are the bins of an evaluation's calibration


def run(folder: Path) -> None:
    """Lay out the data and a config, unless an earlier demo has, then run the pipeline and say how it did."""
    config = folder / "dnb.toml"
    _check_free(folder, config)
    terminal.show(
        f"Will a flight out of New York arrive more than {LATE_MINUTES} minutes late?",
        "dnb is learning that from the flights of 2013. Its first run is slower, as it compiles.",
    )
    if not config.exists():
        _lay_out(folder, config)
    with _only_warnings():
        outcome = operations.run_pipeline(str(config))
    registry = Registry.in_store(folder / "store")
    version = registry.head().current_version
    if outcome.faults or version is None or (report := registry.report(version)) is None:
        operations.show_outcome(outcome)
        return
    (folder / "report.html").write_bytes(report)
    terminal.show("", *_results(registry.document(version, "version")["evaluation"]), "", *_next_steps(folder))


def _check_free(folder: Path, config: Path) -> None:
    if config.exists():
        if config.read_bytes().splitlines() != _config().encode().splitlines():  # The story might not be true of it.
            raise DnbError(f"{config} is not the demo's own config. Use `dnb run` on it, or name a new folder.")
    elif folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise DnbError(f"{folder} is in use. Name a new folder for the demo.")


def _config() -> str:
    text = example_config()
    for old, new in _SETTINGS.items():
        text = text.replace(old, new, 1)
    return text


def _lay_out(folder: Path, config: Path) -> None:
    table = flights(weather=True)
    months = pc.strftime(table["date"], "%Y-%m")
    for month in months.unique().to_pylist():
        (partition := folder / "flights" / f"month={month}").mkdir(parents=True)
        pq.write_table(table.filter(pc.equal(months, month)), partition / "flights.parquet")
    config.write_text(_config(), encoding="utf-8")


@contextmanager
def _only_warnings() -> Iterator[None]:
    """Keep the lines of progress off the screen. A terminal still shows its bars, which leave nothing behind."""
    usual = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(usual)


def _results(result: Mapping[str, Any]) -> Iterator[terminal.Block]:
    late = next(one["weight"] for one in result["per_class"] if one["class"] == "late") / result["rows"]
    yield "The model sees each flight's schedule and the weather at its airport in that hour."
    yield "The recorded weather stands in for a forecast, which would be less exact."
    yield f"It was tested on the {result['rows']:,} flights of the last {_TEST_DAYS} days, before it learned from them:"
    yield terminal.table(["risk that it gave", "flights", "really late"], list(_by_risk(result)))
    riskiest = late * (top_tenth_lift(result) or 0)
    yield f"Of all these flights, {late:.0%} were late. Of the tenth that it found riskiest, {riskiest:.0%} were."
    yield (
        f"It called {result['accuracy']:.1%} of the flights right. "
        f'Always saying "on time" gets {result["baseline"]["accuracy"]:.1%}.'
    )


def _by_risk(result: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for low, high in pairwise(_RISK_BANDS):
        if bins := [one for one in result["calibration"][low:high] if one["weight"]]:
            count = sum(one["weight"] for one in bins)
            late = sum(one["weight"] * one["observed"] for one in bins)
            yield f"{low / 10:.0%} to {high / 10:.0%}", f"{count:,.0f}", f"{late / count:.0%}"


def _next_steps(folder: Path) -> Iterator[str]:
    store, rows, config = (shlex.quote(str(folder / name)) for name in ("store", "flights", "dnb.toml"))
    yield f"Open {folder / 'report.html'} in a browser to see what makes a flight late. Then try:"
    yield f"  dnb explain {store} {rows} --row 0    # why one flight got its risk"
    yield f"  dnb run {config}    # train again, after you edit that file"
    yield "To go from a CSV file to a model that retrains every night, follow docs/tutorial.md."
