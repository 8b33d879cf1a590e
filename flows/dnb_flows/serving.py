"""Running the pipeline through a Prefect server: once, or on its schedule."""

from pathlib import PurePosixPath

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.exceptions import PrefectHTTPStatusError
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from dnb.errors import DnbError
from dnb.io.storage.listing import digest
from dnb.io.storage.locations import portable, shown
from dnb.pipeline.config import load_config
from dnb.pipeline.outcome import BrokenRunError, Outcome
from dnb_flows.flows import pipeline


def server_url() -> str | None:
    """The Prefect server that the environment or the active profile names, if any."""
    return get_current_settings().api.url


def run_once(config: str, as_of: str | None) -> Outcome:
    """Run the pipeline flow here, and record it on the server."""
    _check_server()
    try:
        return pipeline(_as_parameter(config), as_of)
    except BrokenRunError as error:
        return error.outcome


def serve(config: str) -> None:
    """Run the pipeline on the config's schedule until stopped. A tick that finds a run still going is cancelled."""
    settings = load_config(config)
    _check_server()
    pipeline.serve(
        name=f"{PurePosixPath(config).stem}-{digest(settings.store)[:6]}",  # One deployment, and so one run, a store.
        schedule=Cron(settings.run.cron, timezone=settings.run.timezone),
        parameters={"config": _as_parameter(config)},
        global_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _as_parameter(config: str) -> str:
    if shown(config) != config:
        raise DnbError(f"{shown(config)} holds a credential, which Prefect would store. Give it in the environment.")
    return portable(config)


def _check_server() -> None:
    if (url := server_url()) is None:
        raise DnbError(
            "A schedule needs a Prefect server. Start one with `prefect server start`, and set "
            "PREFECT_API_URL=http://127.0.0.1:4200/api."
        )
    with get_client(sync_client=True) as client:
        if problem := client.api_healthcheck():
            raise DnbError(
                f"Cannot reach the Prefect server at {shown(url)} ({type(problem).__name__}). Start it, or unset "
                "PREFECT_API_URL to run once without it."
            )
        try:
            client.api_version()  # The health check asks for no password.
        except PrefectHTTPStatusError as error:
            raise DnbError(
                f"The Prefect server at {shown(url)} answered {error.response.status_code}. Check "
                "PREFECT_API_AUTH_STRING or PREFECT_API_KEY, and that PREFECT_API_URL ends in /api."
            ) from error
