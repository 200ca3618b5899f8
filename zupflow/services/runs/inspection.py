"""Showing the request of a turn to a caller who may read the agent's instructions."""

from zupflow.core.errors import Forbidden, NotFound
from zupflow.core.ids import RunId
from zupflow.core.runs.context import inspection
from zupflow.core.runs.context.inspection import TurnRequest
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services


async def get_turn_request(
    services: Services, caller: Caller, run_id: RunId, turn: int
) -> TurnRequest:
    """Return the request of `turn` of `run_id`.

    Raises:
        NotFound: The run has no such turn, or its transcript was erased.
        Forbidden: `caller` is limited to a workspace, and the agent is shared.
    """
    while recording := await services.stores.runs.load_recording(caller.scope, run_id, turn):
        if not caller.can_inspect(recording.agent.workspace_id):
            raise Forbidden(
                "The request contains the instructions of an agent that serves every workspace. "
                "Use a key that is not limited to one workspace."
            )
        snapshot = recording.snapshot
        if not snapshot.run.retry_of or turn > snapshot.inherited_turns:
            toolset = await services.stores.setups.get_toolset(caller.scope, snapshot.toolset)
            return await services.cpu.run(
                caller.scope, "inspection", inspection.rebuild_request, recording, toolset, turn
            )
        run_id = snapshot.run.retry_of  # The failed run made that request.
    raise NotFound("turn", str(turn))
