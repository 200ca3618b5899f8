"""Compaction: choosing what a request omits or summarizes when the conversation is too long.

Old tool results are replaced with stubs first, then the oldest dialogue is summarized, and it is
truncated only if that fails. Each step frees more than is needed, so that the following requests
share a cacheable prefix. A decision takes effect once it is committed as an event.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.agents.content import count_characters
from zupflow.core.agents.models import Model
from zupflow.core.agents.records import Agent
from zupflow.core.agents.turns import AssistantMessage, ToolMessage, UserMessage
from zupflow.core.records import Json
from zupflow.core.runs.context import summaries, token_estimates
from zupflow.core.runs.context.requests import RequestContent, measure_items, read_request_size
from zupflow.core.runs.context.summaries import SummaryEvent, SummaryPlan
from zupflow.core.runs.context.token_estimates import TokenSample
from zupflow.core.runs.records import RunError, StoredEvent
from zupflow.core.runs.transcript import (
    COMPACTED_EVENT,
    SUMMARIZED_EVENT,
    Compaction,
    Location,
    RequestItem,
    SessionHistory,
    Transcript,
    read_compaction,
)

Reason = Literal["history_limit", "context_window", "overflow", "summary_failed", "earlier_run"]

_TARGET_RATIO = 0.6  # of the limit, after a step
_OVERFLOW_RATIO = 0.9  # the limit, as a share of a request that the provider rejected
_EARLIER_RESULTS_RATIO = 1 / 16  # of the context window. Every request pays for these again.
_RECENT_DIALOGUE_RATIO = 0.25  # of the limit, which stays verbatim after a summary
_SUMMARY_PROMPT_RATIO = 0.6  # of the limit, for the messages in one summary request
_MIN_SUMMARY_CHARACTERS, _MAX_SUMMARY_CHARACTERS = 500, 8000
_MIN_TRUNCATED_CHARACTERS = 500
_MIN_PROMPT_CHARACTERS = 1000
_REASON_MESSAGES: dict[Reason, str] = {
    "history_limit": "The session's history exceeds its limit.",
    "context_window": "The request nears the model's context window.",
    "overflow": "The request exceeded the model's context window.",
    "summary_failed": "The oldest messages could not be summarized.",
    "earlier_run": "An earlier run of the session compacted the history.",
}


class CompactionEvent(Struct, frozen=True):
    """The content of a `context.compacted` event that is yet to be committed."""

    compaction: Compaction
    data: Json


class _Cut(Struct, frozen=True):
    """The `items` after the previous cut, which are removed if a request begins at `end`."""

    items: list[RequestItem]
    end: Location


class ContextWindow:
    """A run's transcript, and the compaction that its next step must commit, if any."""

    def __init__(self, history: SessionHistory, position: int) -> None:
        self.transcript = Transcript(history, position)
        self.pending: CompactionEvent | None = None
        self.pending_summary: SummaryEvent | None = None
        self._history = history
        self._position = position
        self._sample = _find_latest_sample(history) if history.runs else TokenSample()
        # By model id, the size of the smallest request that overflowed, and its error.
        self._rejections: dict[str, tuple[int, RunError]] = {}
        self._excluded_model_ids: set[str] = set()  # of the current turn
        self._prompt_limit = sys.maxsize  # of a summary request, lowered when one overflows
        self._has_summary_failed = False

    def extend(self, entries: Sequence[StoredEvent]) -> None:
        """Add the committed `entries`, and clear the pending events that they include."""
        self.transcript.extend(entries)
        for entry in entries:
            event = entry.event
            if event.type == "message.assistant":
                self._sample = _read_sample(entry)
                self._excluded_model_ids.clear()
            elif event.type == SUMMARIZED_EVENT:
                self.pending_summary, self._has_summary_failed = None, not event.data["text"]
        if self.pending and self.pending.compaction == self.transcript.compaction:
            self.pending = None

    def fit_history(self, agent: Agent, model: Model) -> None:
        """Plan which results of earlier runs are stubs, unless the run has a compaction.

        It starts from the compaction under which this `agent` version last answered in the session.
        """
        if not self._history.runs or self.transcript.compaction != Compaction():
            return
        inherited = _find_inherited_compaction(self._history, agent.version)
        items = self._select_earlier(self.transcript.build_items(inherited))
        results = [item for item in items if item.result_id]
        window = token_estimates.get_context_tokens(model) * token_estimates.CHARACTERS_PER_TOKEN
        result_size = measure_items(results)
        dialogue_size = measure_items(items) - result_size
        limit = min(window * _EARLIER_RESULTS_RATIO, agent.history_characters - dialogue_size)
        if results and result_size > limit:
            excess = result_size - limit * _TARGET_RATIO
            self._plan_compaction(_stub_results(inherited, results, excess), "history_limit")
        else:
            self._plan_compaction(inherited, "earlier_run")

    def record_overflow(self, request: RequestContent, model: Model, error: RunError) -> None:
        """Note that `model` rejected `request` as too long, with `error`."""
        self._rejections[model.id] = request.size, error

    def exclude_model(self, model: Model) -> None:
        """Note that the current turn's request cannot be shortened enough for `model`."""
        self._excluded_model_ids.add(model.id)

    def compute_request_limit(self, model: Model) -> int:
        """Return the characters of the largest request that `model` is expected to accept."""
        limit = token_estimates.compute_request_limit(model, self._sample)
        rejection = self._rejections.get(model.id)
        return min(limit, int(rejection[0] * _OVERFLOW_RATIO)) if rejection else limit

    def can_fit(self, request: RequestContent, model: Model) -> bool:
        """Return whether `model` has room for the parts of `request` that are never left out."""
        required_size = request.fixed_size + _measure_pinned(request.items, "input")
        is_excluded = model.id in self._excluded_model_ids
        return not is_excluded and required_size <= self.compute_request_limit(model)

    def record_summary_failure(self, plan: SummaryPlan, error_code: str) -> None:
        """Halve the next summary request if `plan` was too long, or else truncate from now on."""
        self._prompt_limit = min(self._prompt_limit, len(plan.prompt)) // 2
        if error_code != "context_too_long" or self._prompt_limit < _MIN_PROMPT_CHARACTERS:
            self._has_summary_failed = True

    def find_rejection(self, request: RequestContent, model: Model) -> RunError | None:
        """Return the error of `model`, if it has rejected a request no longer than `request`."""
        rejection = self._rejections.get(model.id)
        return rejection[1] if rejection and request.size >= rejection[0] else None

    def fit_request(
        self, request: RequestContent, agent: Agent, model: Model
    ) -> SummaryPlan | None:
        """Take one step to shorten `request`, if it is too long and anything can be left out.

        The step either sets `pending`, or is the summary that this method returns.
        """
        limit = self.compute_request_limit(model) - request.fixed_size
        reason: Reason = "overflow" if model.id in self._rejections else "context_window"
        if request.message_size <= limit:
            return (
                self._shorten_history(request.items, agent, limit) if self._history.runs else None
            )
        if _measure_pinned(request.items, "input") <= limit:
            return self._shorten_request(request, agent, limit, reason)
        # The input alone seems not to fit. It must not cost the session its verbatim history.
        if self.find_rejection(request, model):
            results = [item for item in request.items if item.result_id]
            self._plan_compaction(_truncate_results(self._compaction, results, 0), "overflow")
            if not self.pending:
                self._truncate_dialogue(request.items, 0, "overflow")
        return None

    @property
    def _compaction(self) -> Compaction:
        return self.transcript.compaction

    def _shorten_history(
        self, items: list[RequestItem], agent: Agent, limit: int
    ) -> SummaryPlan | None:
        """Keep the earlier runs within `history_characters`, and within what the store loads."""
        history, earlier = self._history, self._select_earlier(items)
        items, history_limit = items[: len(earlier) + 1], agent.history_characters
        max_characters = int(min(history_limit, limit) * _RECENT_DIALOGUE_RATIO)
        if measure_items(earlier) > history_limit:
            if self._skip_unanswered_runs(earlier, history_limit):
                return None
            cuts = self._list_cuts(items, max_characters)
            if plan := self._plan_summary(cuts, max_characters, limit):
                return plan
            self._truncate_dialogue(items, history_limit, "history_limit")
        elif history.nears_load_limit and self.transcript.summary is history.summary:
            cuts = self._list_cuts(items, 0)
            return self._plan_summary(cuts[: len(cuts) * 3 // 4], max_characters, limit)
        return None

    def _shorten_request(
        self, request: RequestContent, agent: Agent, limit: int, reason: Reason
    ) -> SummaryPlan | None:
        items, current, target = request.items, self._compaction, int(limit * _TARGET_RATIO)
        unseen_start = _find_unseen_start(items)
        if seen_results := [item for item in items[:unseen_start] if item.result_id]:
            excess = request.message_size - target
            self._plan_compaction(_stub_results(current, seen_results, excess), reason)
            return None
        unseen = [item for item in items[unseen_start:] if item.result_id]
        dialogue_size = request.message_size - measure_items(unseen)
        capacity = max(target - dialogue_size, (limit - dialogue_size) // 2)
        truncation = _truncate_results(current, unseen, capacity)
        can_truncate = truncation != current
        if dialogue_size > target * _TARGET_RATIO or not can_truncate:
            earlier = self._select_earlier(items)
            if self._skip_unanswered_runs(earlier, target):
                return None
            dialogue_capacity = max(0, target - _measure_pinned(items, "input"))
            if not can_truncate:
                dialogue_capacity = max(0, dialogue_capacity - measure_items(unseen))
            dialogue_limit = min(limit, agent.history_characters) if earlier else limit
            max_characters = int(dialogue_limit * _RECENT_DIALOGUE_RATIO)
            cuts = self._list_cuts(items, min(max_characters, dialogue_capacity))
            if plan := self._plan_summary(cuts, max_characters, limit):
                return plan
            # Without a summary, dialogue is lost, so results are truncated first if that suffices.
            if dialogue_size > target or not can_truncate:
                self._truncate_dialogue(items, dialogue_capacity, reason)
        if not self.pending:
            self._plan_compaction(truncation, reason)
        return None

    def _plan_summary(
        self, cuts: list[_Cut], max_characters: int, request_limit: int
    ) -> SummaryPlan | None:
        """Return the summary of as many of `cuts` as fit in one request, if one is possible."""
        is_truncated = self._compaction.dialogue_start != Compaction().dialogue_start
        can_summarize = max_characters >= _MIN_SUMMARY_CHARACTERS and not self._has_summary_failed
        if not cuts or is_truncated or not can_summarize:
            return None
        prompt_limit = min(self._prompt_limit, int(request_limit * _SUMMARY_PROMPT_RATIO))
        lines: list[str] = []
        prompt_size, end = 0, cuts[0].end
        for cut in cuts:
            new_lines = _render_items(cut.items, prompt_limit)
            prompt_size += sum(map(len, new_lines))
            if lines and prompt_size > prompt_limit:
                break
            lines += new_lines
            end = cut.end
        max_characters = min(max_characters, _MAX_SUMMARY_CHARACTERS)
        previous = self.transcript.summary
        prompt = summaries.build_prompt(previous, lines, max_characters)
        quote = summaries.quote_first_message(previous, cuts[0].items, max_characters)
        return SummaryPlan(prompt, end, len(lines), max_characters, quote)

    def _truncate_dialogue(self, items: list[RequestItem], limit: int, reason: Reason) -> None:
        """Plan to omit the oldest `items`, so that `limit` characters besides the input stay."""
        first_message = self._history.runs and self.transcript.exchanges[0].messages[0]
        first_size = count_characters(first_message.parts) if first_message else 0
        keeps_first = not self.transcript.summary and 0 < first_size <= limit // 4
        limit -= first_size if keeps_first else _measure_pinned(items, "summary")
        if cuts := self._list_cuts(items, limit):
            compaction = replace(
                self._compaction, dialogue_start=cuts[-1].end, keeps_first_message=keeps_first
            )
            reason = "summary_failed" if self._has_summary_failed else reason
            self._plan_compaction(compaction, reason)

    def _list_cuts(self, items: list[RequestItem], recent_limit: int) -> list[_Cut]:
        """Return the cuts of `items`, oldest first, until `recent_limit` characters remain.

        Pinned messages and long results do not count, and the last turn always remains.
        """
        input_location = self._position, self.transcript.exchanges[-1].input_index
        items = [item for item in items if item.pinned_as != "summary"]
        remaining_size = _measure_dialogue(items)
        cuts, start = [], 0
        for index in _find_boundaries(items, input_location):
            if remaining_size <= recent_limit:
                break
            removed = items[start:index]
            if not all(item.pinned_as for item in removed):
                cuts.append(_Cut(removed, items[index].location))
                remaining_size, start = remaining_size - _measure_dialogue(removed), index
        return cuts

    def _skip_unanswered_runs(self, earlier: list[RequestItem], max_size: int) -> bool:
        """Plan to omit inputs over `max_size` that no model answered. Return if there are any."""
        positions = set(self._compaction.skipped_positions)
        unpinned = (item for item in earlier if not item.pinned_as)
        for position, run_items in groupby(unpinned, lambda item: item.location[0]):
            first_item, *later_items = run_items
            if not later_items and measure_items([first_item]) > max_size:
                positions.add(position)
        compaction = replace(self._compaction, skipped_positions=tuple(sorted(positions)))
        self._plan_compaction(compaction, "history_limit")
        return self.pending is not None

    def _select_earlier(self, items: list[RequestItem]) -> list[RequestItem]:
        """Return the leading `items` that stand for earlier runs, including their summary."""
        count = next(index for index, item in enumerate(items) if item.pinned_as == "input")
        return items[:count] if self._history.runs else []

    def _plan_compaction(self, compaction: Compaction, reason: Reason) -> None:
        if compaction != self.transcript.compaction:
            data = _describe_compaction(self.transcript, compaction, reason)
            self.pending = CompactionEvent(compaction, data)


def _find_boundaries(items: list[RequestItem], input_location: Location) -> Iterator[int]:
    """Yield the indexes where `items` may be cut: at a run or, in the current run, at a turn."""
    for index, (previous, item) in enumerate(pairwise(items), 1):
        position = item.location[0]
        message_type = AssistantMessage if item.location > input_location else UserMessage
        is_turn_start = position == input_location[0] and isinstance(item.message, message_type)
        if is_turn_start or position != previous.location[0]:
            yield index


def _measure_dialogue(items: Iterable[RequestItem]) -> int:
    return measure_items(item for item in items if not (item.pinned_as or item.result_id))


def _measure_pinned(items: Iterable[RequestItem], pinned_as: str) -> int:
    return measure_items(item for item in items if item.pinned_as == pinned_as)


def _render_items(items: list[RequestItem], max_characters: int) -> list[str]:
    """Return one line for each of `items`, with at most about `max_characters` in all."""
    lines = [summaries.render_item(item, max_characters // 2) for item in items]
    if sum(map(len, lines)) > max_characters:
        lines = [summaries.render_item(item, max_characters // len(items)) for item in items]
    return lines


def _read_sample(entry: StoredEvent) -> TokenSample:
    usage, size = entry.event.data["usage"], read_request_size(entry)
    if not size:
        return TokenSample()
    # It is a `Usage` until the event has been stored and loaded.
    return TokenSample(size, usage["input_tokens"] if type(usage) is dict else usage.input_tokens)


def _find_latest_sample(history: SessionHistory) -> TokenSample:
    for run in reversed(history.runs):
        for entry in reversed(run.entries):
            if entry.event.type == "message.assistant":
                return _read_sample(entry)
    return TokenSample()


def _find_inherited_compaction(history: SessionHistory, agent_version: int) -> Compaction:
    """Return the stubs and skips of the session's latest answered request, if its version matches.

    Truncated dialogue is not inherited, so that each run tries again to summarize it.
    """
    for run in reversed(history.runs):
        latest: StoredEvent | None = None
        answered: Compaction | None = None
        for entry in run.entries:
            event = entry.event
            if event.type == "run.started" and event.data["agent_version"] != agent_version:
                return Compaction()
            if event.type == COMPACTED_EVENT:
                latest = entry
            elif event.type == "message.assistant" and not event.data.get("inherited"):
                answered = read_compaction(latest) if latest else Compaction()
        if answered is not None:
            first_position = history.runs[0].position
            skipped = [skip for skip in answered.skipped_positions if skip >= first_position]
            is_relevant = answered.results_start > (first_position, 0)
            return Compaction(
                skipped_positions=tuple(skipped),
                results_start=answered.results_start if is_relevant else (0, 0),
                truncated_results=answered.truncated_results,
            )
    return Compaction()


def _find_unseen_start(items: list[RequestItem]) -> int:
    """Return the index of the first of the results that end `items`. No model has seen these."""
    start = len(items)
    while isinstance(items[start - 1].message, ToolMessage):
        start -= 1
    return start


def _stub_results(compaction: Compaction, results: list[RequestItem], excess: float) -> Compaction:
    """Replace `results` with stubs, oldest first, until `excess` characters are saved."""
    count = 0
    while count < len(results) and excess > 0:
        excess -= measure_items([results[count]])
        count += 1
    position, index = results[count - 1].location
    stubbed_ids = {item.result_id for item in results[:count]}
    truncated = compaction.truncated_results.items()
    return replace(
        compaction,
        results_start=(position, index + 1),
        truncated_results={key: length for key, length in truncated if key not in stubbed_ids},
    )


def _truncate_results(
    compaction: Compaction, results: list[RequestItem], capacity: int
) -> Compaction:
    """Shorten the longest `results` to a common length, so all fit in `capacity` characters."""
    sizes = {
        item.result_id: compaction.truncated_results.get(item.result_id) or measure_items([item])
        for item in results
    }
    truncated = {}
    for index, (result_id, size) in enumerate(sorted(sizes.items(), key=lambda pair: pair[1])):
        length = max(_MIN_TRUNCATED_CHARACTERS, capacity // (len(sizes) - index))
        if size > length:
            truncated[result_id] = length
        capacity -= min(size, length)
    return replace(compaction, truncated_results=compaction.truncated_results | truncated)


def _describe_compaction(transcript: Transcript, compaction: Compaction, reason: Reason) -> Json:
    """Return the event's public data. The counts are totals, not changes since the last event."""
    items = transcript.build_items(compaction)
    locations = {item.location for item in items}
    omitted = [
        item.location
        for item in transcript.build_items(replace(compaction, dialogue_start=(0, 0)))
        if item.location not in locations
    ]
    position = transcript.exchanges[-1].position
    omitted_positions = {location[0] for location in omitted} - {position}
    counts = {
        "omitted_results": sum(item.is_partial and not item.result_id for item in items),
        "truncated_results": sum(item.is_partial and bool(item.result_id) for item in items),
        "omitted_runs": len(omitted_positions.union(compaction.skipped_positions)),
        "omitted_messages": sum(location[0] == position for location in omitted),
    }
    totals = ", ".join(
        f"{name.replace('_', ' ')}: {count}" for name, count in counts.items() if count
    )
    message = _REASON_MESSAGES[reason] + (f" {totals.capitalize()}." if totals else "")
    return {"reason": reason, "message": message, "characters": measure_items(items), **counts}
