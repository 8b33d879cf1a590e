"""A night as an MLflow run. Logging it again completes the same run, so a failure at any point leaves no second."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Metric

from dnb.errors import DnbError
from dnb.export.mlflow.folder import write_folder
from dnb.io.storage.folder import Folder, to_json
from dnb.io.storage.locations import shown
from dnb.io.storage.scratch import scratch_folder
from dnb.pipeline.monitoring.runs import UNFINISHED
from dnb.pipeline.outcome import Status
from dnb.pipeline.registry import Registry, Version
from dnb.pipeline.tracking.outbox import NightNote
from dnb.report.page import report

_NIGHT = "dnb.night"
_RUN_STATUS = {Status.BROKEN: "FAILED", UNFINISHED: "KILLED"}


class RunLogger:
    """Logs a store's nights to one experiment, which is made if there is none."""

    def __init__(self, store: Folder, tracking_uri: str, experiment: str) -> None:
        self._store, self._registry = shown(store.url("")), Registry.in_store(store.url(""))
        self._client = MlflowClient(tracking_uri)
        found = self._client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage == LifecycleStage.DELETED:
            raise DnbError(f"The experiment {experiment!r} is deleted. Restore it, or change `mlflow.experiment`.")
        self._experiment = found.experiment_id if found else self._client.create_experiment(experiment)

    def log(self, note: NightNote) -> None:
        """Log a night's outcome and metrics, its candidate's report and, if that was published, the model."""
        run, status = self._run_of(note), note.outcome["status"] if note.outcome else UNFINISHED
        version = next((one for one in self._registry.head().stored if one.folder == note.version_folder), None)
        tags = {"dnb.outcome": status, "dnb.store": self._store}
        if version:
            tags |= {"dnb.version": version.number, "dnb.model_version": version.model_version}
        for name, value in tags.items():
            self._client.set_tag(run, name, value)
        # The server keeps one of two metrics with the same time and value.
        metrics = [Metric(name, value, _milliseconds(note.started), 0) for name, value in note.metrics.items()]
        self._client.log_batch(run, metrics)
        with scratch_folder() as scratch:
            (artifacts := scratch / "artifacts").mkdir()
            (artifacts / "outcome.json").write_bytes(to_json(note.outcome or {"status": status}))
            if version:
                self._write_version(version, artifacts)
            self._client.log_artifacts(run, str(artifacts))
        self._client.set_terminated(run, _RUN_STATUS.get(status, "FINISHED"), _milliseconds(note.ended or note.started))

    def _run_of(self, note: NightNote) -> str:
        found = self._client.search_runs([self._experiment], f"tags.`{_NIGHT}` = '{note.name}'")
        name, started = note.name.partition("-")[0], _milliseconds(note.started)
        run = found[0] if found else self._client.create_run(self._experiment, started, {_NIGHT: note.name}, name)
        return str(run.info.run_id)

    def _write_version(self, version: Version, artifacts: Path) -> None:
        model, facts = self._registry.model(version), self._registry.document(version, "version")
        if version.published:
            write_folder(model, artifacts / "model")
        if page := self._registry.report(version):
            (artifacts / "report.html").write_bytes(page)
        elif facts["evaluation"] is not None:
            outcome = f"It was {'published' if version.published else 'not published'}. {facts['reason']}"
            text = report(model, facts["evaluation"], facts["current_evaluation"], outcome, facts["drift"])
            (artifacts / "report.html").write_text(text, encoding="utf-8")


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
