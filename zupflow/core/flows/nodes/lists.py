"""The `iterate` and `list_buttons` nodes, which work on a list from the session's state."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from zupflow.core.flows import answers
from zupflow.core.flows.answers import UnclearAnswerError
from zupflow.core.flows.definition import DEFAULT, EMPTY, INVALID, TIMEOUT
from zupflow.core.flows.fields import Config, Hint, ItemText, Text, Value, Variable
from zupflow.core.flows.handlers import (
    Context,
    Event,
    Heard,
    LoopState,
    NodeHandler,
    Result,
    Say,
    Wait,
    build_changes,
)
from zupflow.core.flows.nodes.questions import (
    MAX_LABEL_CHARACTERS,
    MAX_SHORT_ANSWER_CHARACTERS,
    QuestionConfig,
    QuestionPrompter,
)
from zupflow.core.formats import json_codec
from zupflow.core.formats.template_meter import format_value
from zupflow.core.formats.templates import TemplateError
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json

MAX_LIST_ITEMS = 1000
MAX_LIST_BYTES = 256 * 1024
ITEM = "item"
_LABEL_KEYS = ("label", "name", "title")

ListValue = Annotated[Value, Hint("List", "A variable that holds a list.", picker="list")]


def _evaluate_list(items: Value, context: Context) -> list[Any]:
    """Return the list that `items` evaluates to. Raises `TemplateError` for any other value."""
    value = context.value(items)
    if value is None:
        return []
    if not isinstance(value, list):
        raise TemplateError("`items` is not a list. To divide a text, use the filter `split`.")
    if len(value) > MAX_LIST_ITEMS:
        raise TemplateError(f"`items` has {len(value)} items, over the limit of {MAX_LIST_ITEMS}.")
    if json_codec.measure_size(value) > MAX_LIST_BYTES:
        raise TemplateError(f"`items` exceeds the limit of {MAX_LIST_BYTES} bytes.")
    return value


class IterateConfig(Config, frozen=True):
    items: ListValue
    variable: Annotated[Variable, Hint("Save each item in")] = Variable("flow.item")
    index_variable: Annotated[
        Variable | None, Hint("Save its index in", "The first item has index 0.", advanced=True)
    ] = None


class IterateNode(NodeHandler[IterateConfig]):
    """Repeats steps for each item of a list. The last of them leads back to this node."""

    name, config = "iterate", IterateConfig
    title, category = "For each", "Logic"
    handle_labels: ClassVar[Mapping[str, str]] = {ITEM: "Each item", DEFAULT: "When done"}
    loop_handle = ITEM

    def handles(self, config: IterateConfig) -> Sequence[str]:
        return [ITEM, DEFAULT]

    def enter(self, config: IterateConfig, context: Context) -> Result:
        loop = context.loop
        items = loop.items if loop else _evaluate_list(config.items, context)
        index = loop.index + 1 if loop else 0
        if index >= len(items):
            return Result()
        changes = {config.variable: items[index]}
        if config.index_variable:
            changes[config.index_variable] = index
        note = f"{index + 1} of {len(items)}"
        return Result(ITEM, changes, note=note, loop=LoopState(items, index))


class ListButtonsConfig(QuestionConfig, frozen=True, kw_only=True):
    prompt: Annotated[Text, Hint("Question")]
    items: ListValue
    label: Annotated[
        ItemText | None,
        Hint("Button label", "Such as {{ item.name }}. By default, the item or its name."),
    ] = None
    page_size: Annotated[int, Meta(ge=1, le=24), Hint("Buttons per page", advanced=True)] = 10
    more_label: Annotated[Text, Hint("Label of the next page", advanced=True)] = Text("More…")


class _ListQuestion(Struct):
    """The memo of an open `list_buttons` question."""

    items: list[Any]
    labels: list[str]
    offset: int = 0  # of the page that is shown
    invalid_answer_count: int = 0


class _ListPrompter(QuestionPrompter):
    """Shows one page of `question`. The button after the last item's number shows the next page."""

    def __init__(
        self, config: ListButtonsConfig, context: Context, question: _ListQuestion
    ) -> None:
        super().__init__(config, context, config.prompt, ())
        self._question = question
        end = question.offset + config.page_size
        self._page_labels = dict(list(enumerate(question.labels))[question.offset : end])
        if len(question.labels) > config.page_size:
            more_label = context.text(config.more_label).strip() or "…"
            self._page_labels[len(question.items)] = more_label[:MAX_LABEL_CHARACTERS]

    def build_message(self, text: str | None = None) -> Say:
        buttons = (self._context.button(label, index) for index, label in self._page_labels.items())
        return replace(super().build_message(text), buttons=tuple(buttons))

    def attach_memo(self, result: Result) -> Result:
        """Return `result` with the question as its memo, if it waits for another answer."""
        if not isinstance(wait := result.then, Wait):
            return result
        memo = msgspec.structs.asdict(replace(self._question, invalid_answer_count=wait.memo))
        return replace(result, then=replace(wait, memo=memo))

    def match_index(self, message: Heard) -> int:
        """Return the number of the button that `message` selects. Raises `UnclearAnswerError`."""
        if message.button is not None:
            return message.button
        text = message.text[:MAX_SHORT_ANSWER_CHARACTERS]
        try:
            names = [[label] for label in self._page_labels.values()]
            index = answers.parse_choice(text, names, self._context.max_choice_buttons)
            return list(self._page_labels)[index]
        except UnclearAnswerError:
            # A complete label selects an item of any page.
            labels = [label.casefold() for label in self._question.labels]
            if labels.count(text.strip().casefold()) != 1:
                raise
            return labels.index(text.strip().casefold())


class ListButtonsNode(NodeHandler[ListButtonsConfig]):
    """Offers a button for each item of a list. The chosen item is stored."""

    name, config = "list_buttons", ListButtonsConfig
    title, category = "Buttons from a list", "Chat"
    initial_config: ClassVar[Json] = {"prompt": "Please choose one."}
    handle_labels: ClassVar[Mapping[str, str]] = {DEFAULT: "Next", EMPTY: "Empty list"}

    def handles(self, config: ListButtonsConfig) -> Sequence[str]:
        return [DEFAULT, EMPTY, INVALID, TIMEOUT]

    def requires_contact(self, config: ListButtonsConfig) -> bool:
        return True

    def enter(self, config: ListButtonsConfig, context: Context) -> Result:
        items = _evaluate_list(config.items, context)
        if not items:
            return Result(EMPTY, build_changes(config.variable, None))
        labels = [
            _render_item_label(config, context, item) or str(number)
            for number, item in enumerate(items, 1)
        ]
        prompter = _ListPrompter(config, context, _ListQuestion(items, labels))
        return prompter.attach_memo(prompter.ask_question())

    def resume(
        self, config: ListButtonsConfig, context: Context, event: Event, memo: Any
    ) -> Result:
        if not isinstance(event, Heard):
            return Result(TIMEOUT)
        question = _ListQuestion(**memo)
        prompter = _ListPrompter(config, context, question)
        try:
            index = prompter.match_index(event)
        except UnclearAnswerError as error:
            return prompter.attach_memo(
                prompter.retry_question(error, question.invalid_answer_count)
            )
        if index < len(question.items):
            return prompter.accept_answer(question.items[index])
        next_offset = question.offset + config.page_size
        question.offset = next_offset if next_offset < len(question.items) else 0
        prompter = _ListPrompter(config, context, question)
        return prompter.attach_memo(prompter.ask_question())


def _render_item_label(config: ListButtonsConfig, context: Context, item: Any) -> str:
    allow_preemption()
    if config.label:
        template = config.label.choose(context.languages)
        label = template.render(context.variables | {"item": item}, meter=context.meter)
    elif isinstance(item, dict):
        label = format_value(next((item[key] for key in _LABEL_KEYS if item.get(key)), item))
    else:
        label = format_value(item)
    return label.strip()[:MAX_LABEL_CHARACTERS]
