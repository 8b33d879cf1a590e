"""The pipeline's config: one TOML file, checked whole before anything runs."""

import json
import posixpath
import re
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from dnb import options
from dnb.errors import DnbError, spelling_options, suggestion
from dnb.io.storage.locations import accessing, locate, portable, shown
from dnb.options import Location, Structure, picked
from dnb.retries import RetryPolicy

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: object) -> timedelta:
    units = "s|sec|second|m|min|minute|h|hour|d|day|w|week"
    written = re.fullmatch(rf"(\d{{1,8}}(?:\.\d+)?)\s*({units})s?", str(value).strip().lower())
    if not written or written[0].endswith("ms"):
        raise ValueError(f'{value!r} is not a length of time. Write one as "90 minutes", "36 hours" or "14 days"')
    return timedelta(**{_UNITS[written[2][0]]: float(written[1])})


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _no_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r} here. {_where_else(key, list(cls.model_fields))}")
        return given


class Train(_Table, options.DecisionOptions, options.WeightOptions, options.ModelOptions):
    """The options of `dnb train`, and which rows they apply to."""

    structure: Structure = "auto"
    window: Duration | None = Field(default=None, gt=timedelta(0))
    forget: bool = True


class Ingest(_Table, options.TextOptions):
    """Which files count, how to read those of text, and what to do about bad ones."""

    bad_files: Literal["stop", "set aside"] = "stop"
    require_success: bool = False
    exclude: Patterns = ()
    accept: Patterns = ()


class Gate(_Table):
    """The holdout, and the floors that a candidate must meet."""

    periods: int = Field(default=14, ge=2)
    holdout: float = Field(default=0.1, ge=0.001, le=0.5)
    min_auc: float | None = Field(default=None, ge=0, le=1)
    min_accuracy: float | None = Field(default=None, ge=0, le=1)
    max_log_loss: float | None = Field(default=None, ge=0)


class Score(_Table, options.ScoreOptions):
    """What to score after each run, and where the scores go."""

    source: str = Field(min_length=1)
    out: str = Field(min_length=1)


class Cluster(_Table):
    """Where the passes run: at an `address`, on a cluster that `factory` opens for the run, or on this machine."""

    engine: Literal["dask", "spark"] = "dask"
    address: str | None = None
    factory: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    workers: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.factory and (self.address or self.engine != "dask"):
            raise ValueError("`factory` opens a Dask cluster of its own, so it goes with no `address` or other engine")
        if self.arguments and not self.factory:
            raise ValueError("`arguments` are those of a `factory`")
        if self.workers is not None and not self.factory:
            raise ValueError("`workers` is the size of the cluster that a `factory` opens")
        return self


class Run(_Table):
    """When a run starts, how long it may take, and what it keeps."""

    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    time_limit: Duration = Field(default=timedelta(hours=6), gt=timedelta(0), le=timedelta(days=365))
    retries: int = Field(default=3, ge=0)
    retry_delay: Duration = timedelta(seconds=30)
    keep_versions: int = Field(default=30, ge=1)
    keep_served: Duration = timedelta(days=400)

    def on_the_clock(self, now: datetime) -> float:
        """The seconds since 1970 that a clock in `timezone` shows, to compare with the names of date partitions."""
        return now.astimezone(ZoneInfo(self.timezone)).replace(tzinfo=UTC).timestamp()

    @property
    def retry_policy(self) -> RetryPolicy:
        """How a step is tried again."""
        return RetryPolicy([self.retry_delay.total_seconds()] * self.retries)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (ZoneInfoNotFoundError, OSError, ValueError):  # "Europe" is a folder of the database.
            raise ValueError(f"there is no time zone {name!r}. Give one such as Europe/Oslo") from None

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str) -> str:
        with suppress(CronSimError):
            if len(cron.split()) == 5 and CronSim(cron, datetime.now(UTC)):
                return cron
        raise ValueError(f'{cron!r} is not a cron schedule. "0 2 * * *" is every night at 02:00')


class Mlflow(_Table):
    """The MLflow tracking server to which each night is logged."""

    tracking_uri: str
    experiment: str = Field(default="dnb", min_length=1)
    timeout: Duration = Field(default=timedelta(minutes=2), gt=timedelta(0), le=timedelta(days=1))

    @field_validator("tracking_uri")
    @classmethod
    def _plain_address(cls, uri: str) -> str:
        if "@" in uri or shown(uri) != uri:
            raise ValueError("it holds a credential. Give that in the environment, as in MLFLOW_TRACKING_TOKEN")
        if "://" not in uri and uri != "databricks":
            raise ValueError("give the server's URL, such as http://127.0.0.1:5000")
        return uri


class Config(_Table, options.RoleOptions):
    """A pipeline's settings. docs/reference.md has every key. Paths are absolute once it is loaded."""

    source: str = Field(min_length=1)
    target: str
    store: str = Field(min_length=1)
    label_delay: Duration | None = None
    max_age: Duration | None = None
    train: Train = Train()
    ingest: Ingest = Ingest()
    gate: Gate = Gate()
    score: Score | None = None
    cluster: Cluster = Cluster()
    run: Run = Run()
    mlflow: Mlflow | None = None

    def train_options(self) -> options.TrainOptions:
        """The options of training, gathered from their tables."""
        return picked(options.TrainOptions, self, self.train, self.ingest)

    def recorded(self) -> dict[str, Any]:
        """What a version keeps of the config: all but the cluster, whose settings can hold credentials."""
        return self.model_dump(mode="json", exclude={"cluster"}, exclude_defaults=True)


def load_config(location: Location) -> Config:
    """Read and check a config. Relative paths in it are relative to its own folder."""
    config = _parsed(location)
    paths: dict[str, Any] = {name: _resolved(getattr(config, name), location) for name in ("source", "store")}
    if score := config.score:
        resolved = {name: _resolved(getattr(score, name), location) for name in ("source", "out")}
        paths["score"] = score.model_copy(update=resolved)
    return config.model_copy(update=paths)


def example_config() -> str:
    """The text of a commented config, for a user to edit."""
    return files(__package__).joinpath("example.toml").read_text(encoding="utf-8")


def _parsed(location: Location) -> Config:
    filesystem, path = locate(location)
    with accessing(location):
        content = filesystem.cat_file(path)
    try:
        config = Config.model_validate(tomllib.loads(content.decode("utf-8-sig")))
        with spelling_options(as_key):
            config.train_options()
            picked(options.ScoreOptions, config.score)
    except UnicodeDecodeError as error:
        raise DnbError(f"{shown(location)} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise DnbError(
            f"{shown(location)} is not valid TOML: {error}. Text needs quotes, and a Windows path single ones."
        ) from error
    except ValidationError as error:
        raise DnbError(f"In {shown(location)}, {_problem(error)}") from None
    except DnbError as error:
        raise DnbError(f"In {shown(location)}: {error}") from error
    return config


def _resolved(place: str, config: Location) -> str:
    if shown(place) != place:
        raise DnbError(f"In {shown(config)}, {shown(place)} holds a credential. Give it in the environment.")
    if "://" in place:
        return place
    if (path := Path(place).expanduser()).is_absolute():
        return str(path)
    joined = f"{portable(config).rpartition('/')[0]}/{place}"
    scheme, separator, rest = joined.rpartition("://")
    return scheme + separator + posixpath.normpath(rest)


def _problem(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    where = ".".join(map(str, first["loc"][:2]))
    if first["type"] == "missing":
        return f"the key {where!r} is missing. `dnb init` writes an example."
    message = first["msg"].removeprefix("Value error, ")
    return f"{where + ': ' if where else ''}{message}{'' if message.endswith(('?', '.')) else '.'}"


def as_key(name: str, value: Any) -> str:
    """An option as a config spells it, such as `ingest.day_first = true`."""
    key = "cluster.address" if name == "cluster" else ".".join(filter(None, [_table_of(name), name]))
    return f"`{key}`" if value is None else f"`{key} = {json.dumps(value, ensure_ascii=False)}`"


def _table_of(key: str) -> str | None:
    tables: dict[str, type[_Table]] = {"": Config} | {one.__name__.lower(): one for one in _Table.__subclasses__()}
    return next((name for name, table in tables.items() if key in table.model_fields), None)


def _where_else(key: str, here: list[str]) -> str:
    if (table := _table_of(key)) is None:
        return suggestion(key, here)
    return f"It belongs under [{table}]." if table else "It belongs at the top of the file, before any [table]."
