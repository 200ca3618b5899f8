"""Checks the guarantees by comparing the observed history with the API's final state."""

import math
from collections import Counter, defaultdict
from itertools import combinations, pairwise

from tests.simulation.conversation_checker import ConversationChecker
from tests.simulation.history import (
    Json,
    ObservedCall,
    Restriction,
    SimulatedOrganization,
    WorkloadTask,
    format_difference,
    list_event_data,
)
from tests.simulation.memories import check_memories
from tests.simulation.model_spending import check_spending
from tests.simulation.peers import TASK_PATTERN
from tests.simulation.run_trees import check_run_trees, list_own_app_events
from tests.simulation.system import SimulatedSystem

_RESULT_EVENT_TYPES = ("tool_call.completed", "tool_call.failed", "tool_call.unknown")
_BASE_POLICY_LEVELS = {"wire": "approve", "wipe": "deny"}
_LIMIT_ERROR_CODES = ("turn_limit", "time_limit", "budget_exceeded")


class InvariantChecker:
    def __init__(self, system: SimulatedSystem) -> None:
        self._system, self._simulator, self._history = system, system.simulator, system.history
        self._require = system.simulator.check_invariant
        self._runs: dict[str, Json] = {}  # each with its `events` and `tasks` added
        self._intent_counts = Counter[str]()  # intents, by ref
        # Without harmful faults, a lost outcome or a duplicate post is a violation.
        self._has_no_harmful_faults = not system.simulator.has_harmful_faults

    async def check_invariants(self) -> None:
        for organization in self._system.tenants.organizations:
            await self._read_runs(organization)
        self._check_durability()
        for run in self._runs.values():
            self._check_timeline(run)
            self._check_outcomes(run)
            self._check_intents(run)
        for ref, call in self._history.calls.items():
            self._check_execution_count(ref, call)
            self._check_policy(ref, call)
        check_run_trees(self._simulator, self._history, self._runs)
        connection, runs = self._system.cluster.connection, list(self._runs.values())
        check_memories(self._simulator, self._history, connection, runs)
        await self._check_spending()
        self._check_session_order()
        self._check_schedule_ticks()
        self._check_webhook_events()
        for bot in self._system.tenants.bots:
            await ConversationChecker(self._system, runs).check_conversations(bot)
        self._check_secret_leaks()

    async def _read_runs(self, org: SimulatedOrganization) -> None:
        runs = await self._system.client.list_records(org.key, f"{org.path}/runs?limit=200")
        for run in runs:
            path = f"/v1/workspaces/{run['workspace_id']}/runs/{run['id']}/events"
            run["events"] = await self._system.client.list_records(org.key, path)
            run["tasks"] = [
                self._history.tasks[text] for text in TASK_PATTERN.findall(run["summary"])
            ]
            is_same_tenant = all(task.workspace.id == run["workspace_id"] for task in run["tasks"])
            self._require(is_same_tenant, 6, f"{run['id']} is in another workspace than its input.")
            self._runs[run["id"]] = run
            self._simulator.count_event(f"runs {run['status']}", run["id"], len(run["events"]))
        if runs:
            await self._check_audit_log(org, runs)

    async def _check_audit_log(self, org: SimulatedOrganization, runs: list[Json]) -> None:
        rows = await self._system.client.list_records(org.key, f"{org.path}/audit?limit=200&q=run_")
        deleted_ids = {workspace.id for workspace in self._history.deleted}
        rows = [row for row in rows if row["workspace_id"] not in deleted_ids]
        audited_runs = Counter(
            r["target"] for r in rows if r["action"] in ("run.created", "run.retried")
        )
        expected_runs = Counter(
            run["id"] for run in runs if not (run["conversation_id"] or run["parent_run_id"])
        )
        self._require(
            audited_runs == expected_runs,
            5,
            f"Audit rows and runs differ: {format_difference(audited_runs, expected_runs)}",
        )
        run_ids = {run["id"] for run in runs}
        logged = Counter(
            (r["action"], r["target"], r["details"].get("call_id"))
            for r in rows
            if r["action"] in ("approval.decided", "run.cancelled") and r["target"] in run_ids
            # Decisions made in a chat have no API response to compare with.
            if r["actor"].startswith("key_")
        )
        changes: list[tuple[str, str, str | None]]
        changes = [("approval.decided", run, call) for _, run, call, _ in self._history.decisions]
        changes += [("run.cancelled", run, None) for run in self._history.cancels]
        acknowledged_changes = Counter(change for change in changes if change[1] in run_ids)
        self._require(
            logged == acknowledged_changes,
            5,
            f"Audit rows and changes: {format_difference(logged, acknowledged_changes)}",
        )

    async def _check_spending(self) -> None:
        if (spending := self._history.spending).agent_ids:
            usage_rows = []
            for org in self._system.tenants.organizations:
                usage_rows += await self._system.client.list_records(
                    org.key, f"{org.path}/usage?limit=200"
                )
            check_spending(self._simulator, spending, list(self._runs.values()), usage_rows)

    def _list_task_runs(self, task: WorkloadTask) -> list[Json]:
        return [run for run in self._runs.values() if task in run["tasks"] and not run["retry_of"]]

    def _check_durability(self) -> None:
        require, runs = self._require, self._runs
        for task in (task for task in self._history.tasks.values() if task.run_id):
            require(task.run_id in runs, 1, f"{task.run_id} was acknowledged, and is gone.")
            run_count = len(self._list_task_runs(task))
            require(run_count <= 1, 5, f"One Idempotency-Key made {run_count} runs of {task.text}.")
        for run_id, (_, status) in self._history.cancels.items():
            actual_status = runs.get(run_id, {}).get("status")
            require(
                actual_status == status,
                1,
                f"{run_id} is {actual_status} after a cancel, and not {status}.",
            )
        deleted_ids = [workspace.id for workspace in self._history.deleted]
        for workspace_id, run_id, call_id, decision in self._history.decisions:
            if workspace_id in deleted_ids:
                continue
            resolved = list_event_data(runs[run_id], "approval.resolved")
            is_stored = any(
                (resolution["call_id"], resolution["decision"]) == (call_id, decision)
                for resolution in resolved
            )
            require(is_stored, 1, f"The decision on {call_id} was acknowledged, and is gone.")
        for run_id, events in self._history.streams:
            require(events == runs[run_id]["events"], 1, f"The stream of {run_id} was untrue.")

    def _check_timeline(self, run: Json) -> None:
        require, name, events = self._require, run["id"], run["events"]
        is_contiguous = [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        require(is_contiguous, 0, f"The events of {name} have a gap.")
        terminal_events = [
            e for e in events if e["type"] in ("run.completed", "run.failed", "run.cancelled")
        ]
        require(run["ended_at"], 8, f"{name} never ended. It is {run['status']}.")
        if not run["ended_at"]:
            return
        require(terminal_events == events[-1:], 0, f"{name} did not end once, with its last event.")
        requested_calls = Counter(call["call_id"] for call in _list_calls(run))
        settled = Counter(
            event["data"]["call_id"] for event in events if event["type"] in _RESULT_EVENT_TYPES
        )
        require(
            requested_calls == settled,
            2,
            f"Not one result each: {format_difference(requested_calls, settled)}",
        )
        code = run["error"] and run["error"]["code"]
        require(code != "rate_limited", 9, f"{name} failed instead of waiting for the rate limit.")
        is_provider_fault = "peers" in self._simulator.plan and code == "provider_error"
        is_expected = (
            not code
            or code in (*_LIMIT_ERROR_CODES, "rate_limited")
            or is_provider_fault
            or not run["agent_version"]
        )
        require(
            is_expected and code != "internal", 0, f"{name} failed for no reason: {run['error']}"
        )

    def _check_outcomes(self, run: Json) -> None:
        refs = {call["call_id"]: call["arguments"].get("ref") for call in _list_calls(run)}
        for event in list_own_app_events(run):
            kind, data = event["type"], event["data"]
            if not kind.startswith(("tool_call.", "approval.")) or data.get("inherited"):
                continue
            ref = refs[data["call_id"]]
            call = self._history.calls[ref]
            self._simulator.counts[f"events: {kind} {data.get('decision', '')}".strip()] += 1
            if kind == "tool_call.started":
                self._intent_counts[ref] += 1
            elif data.get("code") == "tool_error" and data["result"].startswith("HTTP 4"):
                self._require(not call.executions, 2, f"{ref} ran, and is said to be rejected.")
            elif kind == "tool_call.completed" or data.get("code") == "tool_error":
                is_consistent = call.executions and data["result"] == f"did {ref}"
                self._require(is_consistent, 2, f"{ref} has a result that its server never gave.")
            elif kind == "tool_call.failed":
                self._require(not call.executions, 2, f"{ref} ran, and is said not to have.")
            elif kind == "tool_call.unknown":
                is_expected = (
                    not self._has_no_harmful_faults or call.hung or run["status"] != "completed"
                )
                self._require(is_expected, 2, f"The outcome of {ref} was lost for no reason.")
            elif data.get("decision") == "approved":
                self._require(call.approved_at < math.inf, 3, f"Nobody approved {ref}.")

    def _check_intents(self, run: Json) -> None:
        require, history = self._require, self._history
        uncertain_tools, requested_at, approved = set[str](), dict[str, int](), dict[str, int]()
        cancelled = history.cancels.get(run["id"], (math.inf,))[0]
        for event in list_own_app_events(run):
            kind, data, tick = event["type"], event["data"], self._get_event_tick(run, event)
            name = data.get("call_id")
            if kind == "tool_call.unknown":
                uncertain_tools.add(data["tool"])
            elif kind == "approval.requested":
                requested_at[name] = tick
            elif data.get("decision") == "approved":
                approved[name] = requested_at[name]
            elif kind == "tool_call.started":
                lacks_approval = data["tool"] in uncertain_tools and name not in approved
                require(not lacks_approval, 2, f"{name} followed a lost outcome without approval.")
                require(tick < cancelled, 1, f"{name} began after its run was cancelled.")
                self._check_restrictions(data["arguments"]["ref"], tick, approved.get(name, 0))

    def _check_restrictions(self, ref: str, tick: int, approval_requested_at: int) -> None:
        call = self._history.calls[ref]
        for restriction in self._list_restrictions(call):
            if restriction.since < tick < restriction.until:
                allowed = (
                    restriction.level == "approve"
                    and approval_requested_at > restriction.voids_before
                )
                self._require(allowed, 3, f"{call.tool} {ref} began against {restriction.reason}.")
        replaced = self._history.new_tokens.get(call.task.workspace, math.inf) < tick
        if replaced and call.executions and call.executions[-1] > tick:
            old = call.token == call.task.workspace.tool_token
            self._require(not old or call.tool == "lookup", 3, f"{ref} used a replaced token.")

    def _list_restrictions(self, call: ObservedCall) -> list[Restriction]:
        return [
            restriction
            for restriction in self._history.restrictions
            if call.task.workspace in restriction.workspaces
            and restriction.tool in (None, call.tool)
        ]

    def _get_event_tick(self, run: Json, event: Json) -> int:
        return self._history.event_ticks[run["id"], event["sequence"]]

    def _check_execution_count(self, ref: str, call: ObservedCall) -> None:
        execution_count = len(call.executions)
        self._require(
            execution_count <= 1 or call.tool == "lookup", 2, f"{ref} ran {execution_count} times."
        )
        intended = (
            execution_count <= self._intent_counts[ref]
            or call.task.workspace in self._history.deleted
        )
        self._require(intended, 2, f"{ref} ran with no committed intent.")

    def _check_policy(self, ref: str, call: ObservedCall) -> None:
        """A restriction applies if in force from before the call was allowed until its send."""
        base_level = _BASE_POLICY_LEVELS.get(call.tool)
        if call.tool == "refund" and call.amount > 50:
            base_level = "approve"
        for sent in call.executions:
            approved = call.approved_at < sent
            allowed_from = (
                call.approved_at if base_level == "approve" and approved else call.requested_at
            )
            binding = [(base_level, "the standing policy")] + [
                (restriction.level, restriction.reason)
                for restriction in self._list_restrictions(call)
                if restriction.since < allowed_from and sent < restriction.until
            ]
            for level, reason in binding:
                allowed = level is None or (level == "approve" and approved)
                self._require(allowed, 3, f"{call.tool} {ref} ran against {reason} ({level}).")

    def _check_session_order(self) -> None:
        started_runs = [
            run for run in self._runs.values() if run["session_id"] and run["started_at"]
        ]
        started_runs.sort(
            key=lambda run: (run["session_id"], self._get_event_tick(run, run["events"][0]))
        )
        for first, second in pairwise(started_runs):
            is_sequential = self._get_event_tick(first, first["events"][-1]) < self._get_event_tick(
                second, second["events"][1]
            )
            is_same_session = first["session_id"] == second["session_id"]
            self._require(
                is_sequential or not is_same_session,
                4,
                f"{second['id']} began before {first['id']} ended.",
            )
        tasks = [task for task in self._history.tasks.values() if task.session]
        for earlier, later in combinations(tasks, 2):
            prompt = self._history.prompts.get(later.text)
            answered = earlier.text in self._history.prompts
            if prompt and answered and earlier.acknowledged < later.sent:
                if self._has_failed_summary(later):
                    continue
                self._simulator.counts["runs that followed another in a session"] += 1
                error_message = (
                    f"{later.text} ran without {earlier.text}, which its session had first."
                )
                self._require(earlier.text in prompt, 4, error_message)

    def _has_failed_summary(self, task: WorkloadTask) -> bool:
        """Return whether a run of `task` truncated its history, as it may if a summary fails."""
        return any(
            data["reason"] == "summary_failed"
            for run in self._list_task_runs(task)
            for data in list_event_data(run, "context.compacted")
        )

    def _check_schedule_ticks(self) -> None:
        for task in self._history.schedules:
            minutes = [run["created_at"][:16] for run in self._list_task_runs(task)]
            self._simulator.counts["schedule ticks"] += len(minutes)
            self._require(len(set(minutes)) == len(minutes), 5, f"A tick ran twice: {minutes}")

    def _check_webhook_events(self) -> None:
        delivered_events, expected_events = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        deleted_ids = [workspace.id for workspace in self._history.deleted]
        for event in self._history.webhook_events.values():
            if not event["type"].startswith("flow.") and event["workspace_id"] not in deleted_ids:
                delivered_events[
                    event["type"], event["data"].get("call_id") or event["data"]["id"]
                ] += 1
        for run in self._runs.values():
            expected_events.update(
                ("approval.requested", request["call_id"])
                for request in _list_approval_requests(run)
                if not run["parent_run_id"]
            )
            if run["ended_at"]:
                expected_events[f"run.{run['status']}", run["id"]] += 1
        self._require(
            delivered_events == expected_events,
            5,
            f"Webhooks and facts: {format_difference(delivered_events, expected_events)}",
        )

    def _check_secret_leaks(self) -> None:
        contents_by_location: dict[str, list[bytes]] = defaultdict(list)
        for location, content in self._history.exposed_content:
            contents_by_location[location].append(content)
        contents_by_location["the database"] = [self._system.cluster.connection.serialize()]
        for location, contents in contents_by_location.items():
            combined = b"\n".join(contents)
            leaked = any(secret.encode() in combined for secret in self._system.tenants.secrets)
            self._require(not leaked, 7, f"There is a secret in {location}.")


def _list_calls(run: Json) -> list[Json]:
    return [
        call for response in list_event_data(run, "message.assistant") for call in response["calls"]
    ]


def _list_approval_requests(run: Json) -> list[Json]:
    return list_event_data(run, "approval.requested")
