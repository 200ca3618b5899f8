"""Separating reasoning that a chat completions server leaves in `content` from the answer.

The reasoning ends with `</think>`. It starts with `<think>`, unless the model's chat template has
put that tag in the prompt. Such a response looks like an answer until the closing tag arrives.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from zupflow.core.runs.drafts import RETRACT_DRAFT, TENTATIVE_DRAFT
from zupflow.ports.models import ProviderAccess

_OPEN_TAG, _CLOSE_TAG = "<think>", "</think>"
_MAX_LEADING_WHITESPACE = 100
# After an unopened closing tag, this many responses without one must precede normal streaming.
_UNTAGGED_RESPONSE_THRESHOLD = 100
# Models that always reason, and whose published chat templates put the opening tag in the prompt.
_REASONING_MODEL = re.compile(r"(?<!non-)thinking|deepseek-r1|qwq", re.IGNORECASE)
_VENDOR_MODEL = re.compile("~?(anthropic|openai|google|x-ai)/")
_VENDOR_URL = re.compile(
    r"https://(api\.(openai\.com|anthropic\.com|x\.ai)|generativelanguage\.googleapis\.com)/"
)

_FilterState = Literal["start", "reasoning", "undecided", "answer"]


@dataclass
class ModelTraits:
    """What earlier responses have shown about one model, for the same kind of request."""

    template_opens_tag: bool | None = None  # None if responses have not shown it, or disagree
    untagged_responses_required: int = 1  # until `template_opens_tag` is False

    @classmethod
    def from_model_name(cls, model: str) -> "ModelTraits":
        """Return the traits to assume for `model` until its first complete response."""
        return cls(template_opens_tag=True if _REASONING_MODEL.search(model) else None)

    def record_response(self, *, has_unopened_tag: bool) -> None:
        """Record whether a complete response had a closing tag without an opening one."""
        if has_unopened_tag:
            self.template_opens_tag = True
            self.untagged_responses_required = _UNTAGGED_RESPONSE_THRESHOLD
        else:
            self.untagged_responses_required -= 1
            self.template_opens_tag = None if self.untagged_responses_required > 0 else False


def is_vendor_api(access: ProviderAccess, model: str) -> bool:
    """Return whether `model` is served by a vendor whose chat templates never open the tag."""
    if access.provider == "openrouter":
        return bool(_VENDOR_MODEL.match(model))
    return bool(_VENDOR_URL.match(access.base_url or ""))


class InlineReasoningFilter:
    """Passes one response's answer to `emit`, with draft signals, and collects its reasoning.

    Text that may still turn out to be reasoning is withheld if the template is known to open the
    tag, emitted as tentative if that is unknown, and emitted normally otherwise.
    """

    def __init__(self, traits: ModelTraits, emit: Callable[[str], None]) -> None:
        self._traits = traits
        self._emit = emit
        self._template_opens_tag = traits.template_opens_tag
        self._state: _FilterState = "start"
        self._chunks: list[str] = []  # all content before the closing tag
        self._pending = ""  # a suffix that may be the start of a tag
        self._strips_whitespace = False
        self.reasoning = ""  # as written, with its tags

    def feed(self, chunk: str, *, separates_reasoning: bool) -> None:
        """Process a chunk of `content`.

        `separates_reasoning` is true if the server is known to keep reasoning out of `content`, in
        which case a closing tag without an opening one is part of the answer.
        """
        if self._state == "answer":
            self._emit_answer(chunk)
            return
        text, self._pending = self._pending + chunk, ""
        if self._state == "start":
            self._detect_opening(text, separates_reasoning)
        else:
            self._scan_for_closing(text)

    def finish(self, *, is_complete: bool) -> None:
        """Flush withheld text. `is_complete` is false if the response was truncated."""
        content = "".join(self._chunks) + self._pending
        is_withheld = self._state == "undecided" and self._template_opens_tag
        if self._state == "reasoning" or (is_withheld and not is_complete):
            self.reasoning = content
            return
        self._emit(content if is_withheld else self._pending)
        if self._state == "undecided" and is_complete:
            self._traits.record_response(has_unopened_tag=False)

    def _detect_opening(self, text: str, separates_reasoning: bool) -> None:
        opening = text.lstrip()
        if opening.startswith(_OPEN_TAG):
            self._state = "reasoning"
        elif _OPEN_TAG.startswith(opening) and len(text) <= _MAX_LEADING_WHITESPACE:
            self._pending = text
            return
        elif separates_reasoning:
            self._state = "answer"
            self._emit(text)
            return
        else:
            self._state = "undecided"
            if self._template_opens_tag is None:
                self._emit(TENTATIVE_DRAFT)
        self._scan_for_closing(text)

    def _scan_for_closing(self, text: str) -> None:
        before, tag, after = text.partition(_CLOSE_TAG)
        is_streaming = self._state == "undecided" and not self._template_opens_tag
        if not tag:
            index = text.rfind("<", -len(_CLOSE_TAG))
            if index >= 0 and _CLOSE_TAG.startswith(text[index:]):
                text, self._pending = text[:index], text[index:]
            self._chunks.append(text)
            if is_streaming:
                self._emit(text)
            return
        content = "".join(self._chunks) + before
        is_implicit, self._state, self._chunks = self._state == "undecided", "answer", []
        if is_streaming and _quotes_closing_tag(content):
            self._emit(text)
            return
        if is_implicit:
            self._traits.record_response(has_unopened_tag=True)
        if is_streaming:
            self._emit(RETRACT_DRAFT)
        self.reasoning, self._strips_whitespace = content + tag, True
        self._emit_answer(after)

    def _emit_answer(self, chunk: str) -> None:
        if self._strips_whitespace:
            chunk = chunk.lstrip()
            self._strips_whitespace = not chunk
        self._emit(chunk)


def _quotes_closing_tag(preceding_text: str) -> bool:
    """Whether a closing tag after `preceding_text` is in Markdown code or closes a quoted tag."""
    last_line = preceding_text.rpartition("\n")[2]
    is_code = preceding_text.count("```") % 2 or last_line.replace("```", "").count("`") % 2
    return bool(is_code) or _OPEN_TAG in preceding_text
