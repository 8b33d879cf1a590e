"""Have Prefect page you for a broken or missing run: python paging.py BLOCK_TYPE/BLOCK_NAME [HOURS].

The block is any saved notification block, such as pager-duty-webhook/on-call. A pipeline whose next run
has not ended HOURS after its last is missing. Running this again replaces the rules.
"""

import sys
from datetime import timedelta

from dnb_flows.flows import RUN_ENDED  # First, since it switches Prefect's telemetry off.

# isort: split
from prefect.blocks.core import Block
from prefect.client.orchestration import get_client
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification

PIPELINE = ResourceSpecification({"prefect.resource.role": "flow", "prefect.resource.name": "dnb-pipeline"})
HOURS = 32.0  # A day, the default time limit, and some slack.


def rules(hours: float) -> dict[str, tuple[EventTrigger, str]]:
    """Each rule's trigger and message. Both are kept apart for each pipeline."""
    failed = {"prefect.flow-run.Failed", "prefect.flow-run.Crashed"}
    each = {"prefect.resource.id"}
    missing = EventTrigger(
        after={RUN_ENDED}, expect={RUN_ENDED}, for_each=each, posture=Posture.Proactive, within=timedelta(hours=hours)
    )
    return {
        "dnb: a run is broken": (
            EventTrigger(match_related=PIPELINE, expect=failed, for_each=each),
            "{{ flow_run.name }}: {{ flow_run.state.message }} (config {{ flow_run.parameters.config }})",
        ),
        "dnb: no run has completed": (
            missing,
            "No run for the store {{ event.resource.name }}. Check that its worker, or `dnb schedule`, is running.",
        ),
    }


def main(block: str, hours: float = HOURS) -> None:
    """Send each rule's message through a block."""
    document = Block.load(block, _sync=True)._block_document_id  # type: ignore[call-arg, union-attr]
    with get_client(sync_client=True) as client:
        for name, (trigger, body) in rules(hours).items():
            for earlier in client.read_automations_by_name(name):
                client.delete_automation(earlier.id)
            action = SendNotification(block_document_id=document, subject=name, body=body)
            client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[action]))


if __name__ == "__main__":
    main(sys.argv[1], *map(float, sys.argv[2:])) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
