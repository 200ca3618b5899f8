"""Deliberate defects in Zupflow's code, which show that the checker can fail.

Each is an edit to a function's source, which is compiled and installed while the break is applied.
"""

import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import NamedTuple


class SourceEdit(NamedTuple):
    function: str
    old: str
    new: str


class Break:
    """Edits that violate `promise`.

    `needs` lists the seed features that can expose the violation, which only shortens the search.
    """

    def __init__(self, promise: int, needs: str, *edits: SourceEdit) -> None:
        self.promise, self.needs, self.edits = promise, needs.split(", "), edits

    @contextmanager
    def apply_edits(self) -> Iterator[None]:
        with ExitStack() as stack:
            for edit in self.edits:
                function = inspect.unwrap(pkgutil.resolve_name(edit.function))
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = _compile_edited(inspect.getsource(function), edit)
            yield


class StaleEditError(Exception):
    pass


def _compile_edited(source: str, edit: SourceEdit) -> CodeType:
    if source.count(edit.old) != 1:
        raise StaleEditError(
            f"The source of {edit.function} must contain `{edit.old}` exactly once. "
            "Update the break."
        )
    module = compile(textwrap.dedent(source.replace(edit.old, edit.new)), "<broken>", "exec")
    return [constant for constant in module.co_consts if isinstance(constant, CodeType)][-1]


BREAKS = {
    "acknowledge-a-failed-commit": Break(
        1,
        "failed commit, runs, chat",
        SourceEdit(
            "zupflow.adapters.sql.engine.database:Database.write",
            "if operation.error:",
            "if operation.error and operation.result is None:",
        ),
    ),
    "lose-a-memory": Break(
        5,
        "memory",
        SourceEdit(
            "zupflow.adapters.sql.agents.memories:write_saved_memory",
            "if effect.text not in visible_texts:",
            "if not visible_texts:",
        ),
    ),
    "resend-a-broadcast": Break(
        2,
        "broadcast, no harmful faults",
        SourceEdit(
            "zupflow_actors.chat.broadcast_gate:BroadcastGate.claim_post",
            "if outgoing.is_in_flight:",
            "if False:",
        ),
    ),
    "ignore-an-opt-out": Break(
        3,
        "broadcast, no harmful faults",
        SourceEdit(
            "zupflow.adapters.sql.broadcasts.delivery:_decide_post",
            "if reason := get_skip_reason(connection, contact):",
            "if reason := None:",
        ),
    ),
    "duplicate-a-child-run": Break(
        2,
        "run_trees",
        SourceEdit(  # A parent that is loaded again forgets that its calls have children.
            "zupflow.adapters.sql.runs.store:SqlRunStore.load_run",
            "decode_snapshot(body)",
            'decode_snapshot(body.replace(\'"status":"waiting"\', \'"status":"new"\'))',
        ),
    ),
    "leave-a-child-running": Break(
        1,
        "run_trees",
        SourceEdit(
            "zupflow.core.runs.run_trees:list_abandoned_children",
            "step.before.run.cancel_requested",
            "True",
        ),
    ),
    "forget-a-cancel": Break(
        1,
        "runs, flood",
        SourceEdit("zupflow.adapters.sql.runs.run_steps:cancel_run", "if not step:", "if True:"),
    ),
    "leave-a-gap-in-a-stream": Break(
        1,
        "runs, flood",
        SourceEdit(
            "zupflow.services.runs.watching:_RunEventReader._read_until",
            "[*page.data]",
            "page.data[-1:]",
        ),
    ),
    "send-before-the-commit": Break(
        2,
        "failed commit, runs",
        SourceEdit(
            "zupflow_actors.runs.run:RunActor._advance_run",
            "revision = self._configuration.setup.revision",
            "revision = self._configuration.setup.revision; "
            "[self._calls.send_call(step.run, call, self._configuration.setup, 1e12) "
            "for call in step.after.calls if call.status == 'sent']",
        ),
    ),
    "resend-a-lost-call": Break(
        2,
        "crashes, peers, runs",
        SourceEdit(
            "zupflow.core.runs.reducer:_apply_call_outcome",
            "call.repeatable and may_resend",
            "may_resend",
        ),
        SourceEdit(
            "zupflow.core.runs.reducer:get_effective_decision",
            "not policy_result.repeatable",
            "False",
        ),
    ),
    "forget-a-lost-outcome": Break(
        2,
        "crashes, peers, runs",
        SourceEdit(
            "zupflow.core.runs.reducer:get_effective_decision", "in snapshot.uncertain", "in ()"
        ),
    ),
    "resend-a-flow-post": Break(
        2,
        "peer cut off after acting, peer slow, flow",
        SourceEdit(
            "zupflow_actors.chat.flow_calls:_attempt_request",
            "possibly_sent=error.sent",
            "possibly_sent=False",
        ),
    ),
    "trust-a-stale-policy": Break(
        3,
        "level_changes, grant_changes, flood, runs",
        SourceEdit(
            "zupflow.adapters.sql.runs.run_steps:save_step", "setup_revision is not None", "False"
        ),
    ),
    "take-a-denial-for-approval": Break(
        3,
        "runs, flood",
        SourceEdit(
            "zupflow.core.runs.commands:apply_approval_decision",
            "step = RunStep(snapshot, now)",
            "step, approval = RunStep(snapshot, now), replace(approval, decision='approved')",
        ),
    ),
    # A step is fenced twice, by its lease and by a revision, and either would stop a stale owner.
    "drop-the-lease-fence": Break(
        4,
        "stall before commit, chat, flow, slack_chat",
        SourceEdit(
            "zupflow.adapters.sql.chat.chat_steps:commit_step",
            "_release_job(tx, replace(job, wakes=state.wakes), step)",
            "with suppress(LeaseLostError): "
            "_release_job(tx, replace(job, wakes=state.wakes), step)",
        ),
        SourceEdit(
            "zupflow.adapters.sql.chat.chat_steps:_save_participant",
            "*scope.row, loaded_row[0])",
            "*scope.row, "
            "tx.fetch_value('SELECT revision FROM contacts WHERE id = ?', (contact.id,)))",
        ),
    ),
    "skip-the-duplicate-check": Break(
        4,
        "deliveries, chat",
        SourceEdit(
            "zupflow.adapters.sql.chat.inbox:SqlInboxStore.accept_deliveries",
            "claim_key(tx, scope, connection_id, delivery.key, seconds)",
            "True",
        ),
    ),
    "take-the-newest-message-first": Break(
        4,
        "chat, flow",
        SourceEdit(
            "zupflow.services.chat.router:ConversationRouter._route_message",
            "append(entry)",
            "insert(0, entry)",
        ),
    ),
    "overlap-a-sessions-runs": Break(
        4,
        "session",
        SourceEdit(
            "zupflow.adapters.sql.runs.run_steps:insert_run",
            "not sessions.has_unfinished_predecessor(tx, scope, snapshot)",
            "True",
        ),
    ),
    "post-the-newest-reply-first": Break(
        4,
        "flow",
        SourceEdit(
            "zupflow_actors.chat.queue_sender:QueueSender.drain_queue",
            "in queue:",
            "in reversed(queue):",
        ),
    ),
    "repost-without-looking": Break(
        4,
        "slack_chat, peer cut off after acting",
        SourceEdit(
            "zupflow_actors.chat.part_sender:PartSender._was_posted",
            "outgoing.tried_at is None",
            "True",
        ),
    ),
    "resend-before-the-report": Break(
        4,
        "whatsapp, peer cut off after acting",
        SourceEdit(
            "zupflow_actors.chat.part_sender:PartSender._was_posted",
            "await self._wait_for_report(part.id)",
            "None",
        ),
    ),
    "ignore-the-reply-window": Break(
        4,
        "whatsapp, no harmful faults",
        SourceEdit(
            "zupflow_actors.chat.queue_sender:QueueSender._check_recipient",
            "recipient.is_window_open",
            "True",
        ),
    ),
    "lose-a-held-reply": Break(
        4,
        "whatsapp, no harmful faults",
        SourceEdit(
            "zupflow.adapters.sql.chat.held_replies:release_replies", "in rows:", "in rows[1:]:"
        ),
    ),
    "forget-idempotency-keys": Break(
        5,
        "deliveries, runs, session",
        SourceEdit(
            "zupflow.adapters.sql.engine.idempotency:load_record",
            "if recorded_action == action",
            "if False",
        ),
    ),
    "skip-an-announcement": Break(
        5,
        "runs, flood",
        SourceEdit(
            "zupflow.adapters.sql.runs.run_steps:_announce_events",
            "in webhook_events:",
            "in webhook_events[:1]:",
        ),
    ),
    "skip-an-audit-row": Break(
        5,
        "schedule",
        SourceEdit(
            "zupflow.adapters.sql.schedules:SqlScheduleStore._start_target",
            'audit_log.write_entry(tx, caller, "run.created", run.id)',
            "pass",
        ),
    ),
    "start-a-tick-twice": Break(
        5,
        "schedule",
        SourceEdit(
            "zupflow.adapters.sql.schedules:SqlScheduleStore._execute_tick",
            "self._start_target(tx, scope, schedule)",
            "self._start_target(tx, scope, self._start_target(tx, scope, schedule))",
        ),
    ),
    "drop-a-scope": Break(
        6,
        "runs, flood",
        SourceEdit(
            "zupflow.adapters.sql.runs.run_steps:get_snapshot",
            "AND {IN_SCOPE}",
            "AND ({IN_SCOPE} OR 1 = 1)",
        ),
    ),
    "let-one-tenant-take-all": Break(
        6,
        "little_room, flood",
        SourceEdit(
            "zupflow.core.jobs:compute_fair_share", "return max(share,", "return max(free_count,"
        ),
    ),
    "log-a-secret": Break(
        7,
        "peers, runs",
        SourceEdit(
            "zupflow_actors.runs.turns:take_turn", "code=error.code)", "key=access.api_key)"
        ),
    ),
    "store-a-secret-unsealed": Break(
        7,
        "installation_change",
        SourceEdit(
            "zupflow.services.vault:Vault.encrypt",
            "data_key), ciphertext)",
            "data_key), secret.encode())",
        ),
    ),
    "lose-a-wake-up": Break(
        8,
        "notices, chat, flow",
        SourceEdit("zupflow.adapters.sql.jobs.job_rows:complete_job", "wakes = ?", "wakes >= ?"),
    ),
    "leak-a-reservation": Break(
        8,
        "budget, runs, flood",
        SourceEdit(
            "zupflow.adapters.sql.tenancy.budgets:release_reservation",
            "DELETE FROM reservations",
            "UPDATE reservations SET tokens = 0, cost_micros = 0, meter = NULL",
        ),
    ),
    "overspend-a-money-budget": Break(
        8,
        "money_budget",
        SourceEdit(
            "zupflow.adapters.sql.tenancy.budgets:reserve_budget",
            "-(-cost // UNITS_PER_MICRODOLLAR)",
            "0",
        ),
    ),
    "leak-a-slot": Break(
        8,
        "runs, flood",
        SourceEdit("zupflow_actors.runs.calls:CallTracker._keep_slots", ".release()", ""),
    ),
    "let-one-app-take-all": Break(
        9,
        "app hangs, little_room, organization_flood",
        SourceEdit(
            "zupflow_actors.tools.app_executor:AppToolExecutor.request_slot",
            "slots.request_ticket(granted_tool.target.app.id)",
            "slots.request_ticket(call.id)",
        ),
    ),
    "wait-for-an-app-in-a-slot": Break(
        9,
        "no harmful faults, app hangs, flood, organization_flood",
        SourceEdit(
            "zupflow_actors.runs.run:RunActor._wait_for_calls", "self._calls.get_blockers()", "[]"
        ),
    ),
    "wait-for-a-permit-in-a-slot": Break(
        9,
        "no harmful faults, model rate limit, flood",
        SourceEdit(
            "zupflow_actors.runs.turn_permits:TurnPermits.take_turn",
            "+ SUSPEND_AFTER_SECONDS",
            "+ 600",
        ),
    ),
    "lose-a-summary": Break(
        4,
        "no harmful faults, summaries, session",
        SourceEdit(
            "zupflow.core.runs.transcript:Summary.build_message", "{quote}\\n{self.text}", ""
        ),
    ),
    "never-fall-back": Break(
        9,
        "no harmful faults, fallback",
        SourceEdit(
            "zupflow_actors.runs.model_chain:ModelChain.request_completion",
            "len(targets) == 1",
            "isinstance(result, ProviderWait)",
        ),
    ),
    "ignore-retry-after": Break(
        9,
        "no harmful faults, model rate limit, flood",
        SourceEdit(
            "zupflow.core.agents.model_capacity:ModelCapacity._open_circuit",
            "outcome.retry_after or",
            "",
        ),
    ),
    "fail-on-a-rate-limit": Break(
        9,
        "model rate limit",
        SourceEdit(
            "zupflow_actors.runs.turn_permits:_handle_failure",
            "not failure.error.transient",
            "True",
        ),
    ),
}
