"""The guarantees about chats: each message is handled once, and replies are posted in order."""

from collections import Counter, defaultdict
from itertools import combinations, pairwise

from tests.simulation.history import (
    Json,
    SimulatedBot,
    WorkloadTask,
    format_difference,
)
from tests.simulation.peers import TASK_PATTERN
from tests.simulation.system import SimulatedSystem


class ConversationChecker:
    def __init__(self, system: SimulatedSystem, runs: list[Json]) -> None:
        """Each of `runs` has its `tasks` added."""
        self._system, self._simulator, self._history = system, system.simulator, system.history
        self._require = system.simulator.check_invariant
        self._runs = runs

    async def check_conversations(self, bot: SimulatedBot) -> None:
        chats: dict[int, list[WorkloadTask]] = defaultdict(list)
        for task in self._history.tasks.values():
            if task.chat and task.chat[0] is bot:
                chats[task.chat[1]].append(task)
        if not chats:
            return
        org, path = bot.workspace.organization, f"{bot.workspace.path}/conversations"
        transcripts = {
            conversation["address"]["chat_id"]: await self._system.client.list_records(
                org.key, f"{path}/{conversation['id']}/messages?limit=200"
            )
            for conversation in await self._system.client.list_records(org.key, path)
        }
        for chat, tasks in chats.items():
            transcript = transcripts.get(bot.format_chat_id(chat), [])
            accepted = self._check_recorded_messages(tasks, transcript)
            self._check_handled_messages(bot, accepted, transcript)
            self._check_reply_order(transcript, self._history.posts[bot, bot.format_chat_id(chat)])
        if bot.uses_flow:
            await self._check_flows_ended(bot)

    def _check_recorded_messages(
        self, tasks: list[WorkloadTask], transcript: list[Json]
    ) -> list[WorkloadTask]:
        task_messages = [
            (self._history.tasks[text], message)
            for message in transcript
            if message["role"] == "contact"
            for text in TASK_PATTERN.findall(message["text"])
        ]
        recorded = [task for task, _ in task_messages]
        for task in tasks:
            self._require(task in recorded, 1, f"{task.text} was acknowledged, and is gone.")
            self._require(recorded.count(task) <= 1, 4, f"{task.text} was taken twice.")
        for first, second in combinations(recorded, 2):
            error_message = f"{first.text} overtook {second.text}."
            self._require(first is second or second.acknowledged > first.sent, 4, error_message)
        for task, message in task_messages:
            has_expected_status = message["status"] == "accepted" or (
                task.command and message["status"] == "ignored"
            )
            self._require(
                has_expected_status, 4, f"{task.text} was {message['status']}: {message['reason']}."
            )
        return [task for task in recorded if not task.command]

    def _check_handled_messages(
        self, bot: SimulatedBot, accepted: list[WorkloadTask], transcript: list[Json]
    ) -> None:
        runs = [run for run in self._runs if set(run["tasks"]) & set(accepted)]
        runs.sort(key=lambda run: run["created_at"])
        if bot.uses_flow:
            echoes = [
                message["text"] for message in transcript if message["text"].startswith("heard ")
            ]
            handled = [self._history.tasks[text.removeprefix("heard ")] for text in echoes]
        else:
            handled = [task for run in runs for task in run["tasks"]]
        for author in sorted({task.author for task in accepted}):
            sent_texts, handled_texts = (
                [t.text for t in ts if t.author == author] for ts in (accepted, handled)
            )
            self._require(
                sent_texts == handled_texts, 4, f"{sent_texts} were handled as {handled_texts}."
            )
        for run in runs:
            reply_count = sum(message["text"] == run["output"] for message in transcript)
            has_command = any(message["text"].startswith("/") for message in transcript)
            expects_reply = (
                run["status"] == "completed" and run["agent_version"] and not has_command
            )
            self._require(
                int(bool(expects_reply)) <= reply_count <= 1,
                4,
                f"{run['id']} has {reply_count} replies.",
            )

    def _check_reply_order(self, transcript: list[Json], posts: list[str]) -> None:
        """A duplicate post is allowed only in a seed with harmful faults."""
        replies = [
            message["text"] for message in transcript if message["role"] in ("agent", "flow")
        ]
        replies = list(dict.fromkeys(text for text in replies if TASK_PATTERN.search(text)))
        posts = [text for text in posts if text.startswith(("done ", "heard ", "finished "))]
        visible_posts = list(dict.fromkeys(posts)) if self._simulator.has_harmful_faults else posts
        self._require(
            sorted(visible_posts) == sorted(replies),
            4,
            f"{replies} were posted as {visible_posts}.",
        )
        for first, second in pairwise(text for text in replies if text in visible_posts):
            self._require(
                visible_posts.index(first) < visible_posts.index(second),
                4,
                f"`{second}` overtook `{first}`.",
            )

    async def _check_flows_ended(self, bot: SimulatedBot) -> None:
        path = f"{bot.workspace.path}/flow-sessions?limit=200"
        sessions = await self._system.client.list_records(bot.workspace.organization.key, path)
        for session in sessions:
            self._simulator.count_event(f"flow sessions {session['status']}", session["id"])
            self._require(session["ended_at"], 8, f"{session['id']} never ended.")
        events = self._history.webhook_events.values()
        delivered_events = Counter(
            e["data"]["session_id"] for e in events if e["type"] == "flow.started"
        )
        expected_sessions = Counter(session["id"] for session in sessions)
        self._require(
            delivered_events == expected_sessions,
            5,
            f"Webhooks and flows: {format_difference(delivered_events, expected_sessions)}",
        )
