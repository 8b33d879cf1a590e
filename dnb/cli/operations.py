"""The commands that run the pipeline and manage its registry."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dnb.cli import summaries, terminal
from dnb.errors import DnbError

if TYPE_CHECKING:
    from dnb.pipeline.outcome import Outcome
    from dnb.pipeline.registry import Entry


@click.command()
@click.argument("path", default="dnb.toml")
def init(path: str) -> None:
    """Write a commented pipeline config, by default dnb.toml."""
    from dnb.io.storage.locations import create_whole
    from dnb.pipeline.config import example_config

    if not create_whole(path, example_config().encode()):
        raise DnbError(f"{path} exists already. Edit it, or name another file.")
    terminal.show(f"Wrote {path}. Set source, target and store in it, then: dnb run {path}")


@click.command()
@click.argument("config")
@click.option("--as-of", metavar="DATE", help="Replay the run that followed this date, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON, with its faults and warnings.")
def run(config: str, as_of: str | None, as_json: bool) -> None:
    """Run the pipeline once: ingest, train, evaluate, publish and score.

    If a Prefect server is configured, the run is a flow run there.
    """
    from dnb.pipeline.outcome import Outcome

    if not as_json:
        show_outcome(run_pipeline(config, as_of))
        return
    try:
        outcome = run_pipeline(config, as_of)
    except DnbError as error:
        outcome = Outcome.of_error(error)
    terminal.show_json(outcome.as_json())
    raise click.exceptions.Exit(bool(outcome.faults))


@click.command()
@click.argument("store")
@click.option("--json", "as_json", is_flag=True, help="Print it all, as JSON.")
def status(store: str, as_json: bool) -> None:
    """Show a store's current model, how the served models did, and the last runs."""
    from dnb.pipeline.monitoring.status import status_of

    terminal.show_result(status_of(store, datetime.now(UTC)), summaries.status, as_json)


@click.command()
@click.argument("config")
@click.option("--since", metavar="DATE", required=True, help="The first date to score again.")
@click.option("--until", metavar="DATE", help="The last date to score again.")
def rescore(config: str, since: str, until: str | None) -> None:
    """Score some dates again with the current model, as after a rollback. Their earlier scores are kept."""
    from dnb.dataset.periods import Period
    from dnb.pipeline.config import load_config
    from dnb.pipeline.night import Night

    period = Period.of(since, until)
    with Night(load_config(config), progress=terminal.watcher()) as night:
        if night.score(again=period) is None:
            raise DnbError(night.notes[0] if night.notes else f"{config} has no [score] table, and so no scores.")
    terminal.show(*night.notes)


@click.command()
@click.argument("config")
def schedule(config: str) -> None:
    """Run the pipeline on the config's schedule, through a Prefect server, until stopped."""
    from dnb_flows.serving import serve

    serve(config)


@click.command()
@click.argument("registry")
@click.option("--json", "as_json", is_flag=True, help="Print every entry, as JSON.")
def history(registry: str, as_json: bool) -> None:
    """Show a registry's versions, and why each was or was not published."""
    from dnb.pipeline.registry import Registry

    entries = Registry.existing(registry).history()
    if as_json:
        terminal.show_json([_as_json(entry, entries[-1]) for entry in entries])
        return
    rows = [(one.time[:16].replace("T", " "), one.version, one.action, one.reason) for one in reversed(entries)]
    table = terminal.table(["time (UTC)", "version", "action", "reason"], rows, 30, labels=4)
    terminal.show(_state(entries[-1]), table)


@click.command()
@click.argument("registry")
@click.option("--to", metavar="VERSION", help="By default, the version published before the current one.")
def rollback(registry: str, to: str | None) -> None:
    """Make an earlier version current, and pin it until `dnb resume`."""
    from dnb.pipeline.registry import Registry

    terminal.show(Registry.existing(registry).rollback(to).reason)


@click.command()
@click.argument("registry")
def resume(registry: str) -> None:
    """Let candidates be published again after a rollback."""
    from dnb.pipeline.registry import Registry

    terminal.show(Registry.existing(registry).resume().reason)


@click.command()
@click.argument("folder", default="dnb-demo")
def demo(folder: str) -> None:
    """Run the whole pipeline on the NYC flights of 2013, in FOLDER, and leave its config to edit."""
    from dnb.cli.demo import run

    run(Path(folder))


def run_pipeline(config: str, as_of: str | None = None) -> "Outcome":
    """One run, through Prefect if it has a server."""
    from dnb.pipeline.config import load_config
    from dnb.pipeline.night import Night
    from dnb.pipeline.run import run_alone

    settings = load_config(config)
    if _prefect_may_have_a_server():
        from dnb_flows import serving

        if serving.server_url():
            return serving.run_once(config, as_of)
    with Night(settings, as_of, progress=terminal.watcher()) as night:
        return run_alone(night)


def show_outcome(outcome: "Outcome") -> None:
    """Print how a run ended, and fail if it is broken."""
    from dnb.pipeline.outcome import Status

    terminal.show(*outcome.notes)
    if outcome.status is Status.BROKEN:
        raise DnbError(f"The run is broken. {outcome.reason}")
    if outcome.metrics:
        terminal.show(f"The gate used {outcome.metrics['rows']:,} rows: {outcome.metrics['split']}.")
    version = "" if outcome.version is None else f"Version {outcome.version}: "
    terminal.show(f"{version}{outcome.status}. {outcome.reason}")


def _prefect_may_have_a_server() -> bool:
    """Prefect takes seconds to import, so ask it only if it has settings anywhere."""
    if {"PREFECT_API_URL", "PREFECT_PROFILES_PATH"} & os.environ.keys():
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    shared = [Path(".env"), Path("pyproject.toml")]
    return any(file.exists() for file in (home / "profiles.toml", Path("prefect.toml"))) or any(
        file.is_file() and re.search(rb"PREFECT_|tool\.prefect", file.read_bytes()) for file in shared
    )


def _state(head: "Entry") -> str:
    if head.current is None:
        return "No version has been published."
    return f"Version {head.current} is current{', and pinned' if head.pinned else ''}."


def _as_json(entry: "Entry", head: "Entry") -> dict[str, object]:
    shown = ("number", "time", "action", "version", "reason", "metrics", "current", "pinned")
    hashes = {version.number: version.model_version for version in entry.stored}
    stored = any(version.number == entry.version for version in head.stored)
    found = {name: getattr(entry, name) for name in shown}
    return found | {"model_version": hashes.get(entry.version or 0), "stored": stored}


COMMANDS = (init, run, status, rescore, schedule, history, rollback, resume, demo)
