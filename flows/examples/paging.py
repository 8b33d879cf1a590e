"""Have Prefect page you for a broken or missing run: python paging.py BLOCK_TYPE/BLOCK_NAME.

The block is any saved notification block, such as pager-duty-webhook/on-call. Running this again replaces the rules.
"""

import sys
from datetime import timedelta

import dnb_flows  # noqa: F401  # First, since it switches Prefect's telemetry off.

# isort: split
from prefect.blocks.core import Block
from prefect.client.orchestration import get_client
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification

PIPELINE = ResourceSpecification({"prefect.resource.role": "flow", "prefect.resource.name": "dnb-pipeline"})
RULES = {
    "dnb: a run is broken": (
        EventTrigger(match_related=PIPELINE, expect={"prefect.flow-run.Failed", "prefect.flow-run.Crashed"}),
        "{{ flow_run.name }}: {{ flow_run.state.message }}",
    ),
    "dnb: no run has completed": (
        EventTrigger(
            match_related=PIPELINE,
            expect={"prefect.flow-run.Completed"},
            posture=Posture.Proactive,
            within=timedelta(hours=32),  # A day, the default time limit, and some slack.
        ),
        "Check that the worker, or `dnb schedule`, is running.",
    ),
}


def main(block: str) -> None:
    """Send each rule's message through a block."""
    document = Block.load(block, _sync=True)._block_document_id  # type: ignore[call-arg, union-attr]
    with get_client(sync_client=True) as client:
        for name, (trigger, body) in RULES.items():
            for earlier in client.read_automations_by_name(name):
                client.delete_automation(earlier.id)
            action = SendNotification(block_document_id=document, subject=name, body=body)
            client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[action]))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
