"""The `send_message` and `input` nodes."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from zupflow.core.chat.channels import Button, Media
from zupflow.core.flows import answers, attachments, dates
from zupflow.core.flows.answers import UnclearAnswerError
from zupflow.core.flows.definition import DEFAULT, FAILURE_HANDLES, INVALID, TIMEOUT
from zupflow.core.flows.fields import (
    Config,
    Duration,
    FieldError,
    Hint,
    Label,
    Pattern,
    Text,
    UrlTemplate,
    Variable,
)
from zupflow.core.flows.handlers import Context, Event, Heard, NodeHandler, Result, Say, Wait
from zupflow.core.formats import escaping, template_meter
from zupflow.core.records import Json

MAX_ANSWER_CHARACTERS = 10_000
MAX_SHORT_ANSWER_CHARACTERS = 320  # of any kind but text
MAX_LABEL_CHARACTERS = 75

InputKind = Literal[
    "text", "number", "email", "phone", "date", "choice", "confirm", "file", "image", "location"
]
_FIELDS_BY_KIND = {
    "text": ("pattern",),
    "number": ("min", "max", "integer", "decimal"),
    "phone": ("country_code",),
    "date": ("date_order", "when"),
    "choice": ("options",),
    "confirm": ("yes_label", "no_label"),
}
_DEFAULT_YES_LABEL, _DEFAULT_NO_LABEL = Text("Yes"), Text("No")


class ChoiceOption(Config, frozen=True):
    shorthand = "label"

    label: Text
    value: Annotated[
        Label | None, Hint(help="What is stored. By default, the label.", advanced=True)
    ] = None
    synonyms: Annotated[
        list[Label],
        Meta(max_length=50),
        Hint(help="Other words that select this option.", advanced=True),
    ] = []
    url: Annotated[
        UrlTemplate | None, Hint("Link", "Opens this URL instead of answering.", advanced=True)
    ] = None

    @property
    def handle(self) -> str:
        """The option's exit handle: `value`, or else its first label."""
        return self.value or self.label.versions()[0].source


ChoiceOptions = Annotated[list[ChoiceOption], Meta(max_length=25)]


class MediaConfig(Config, frozen=True):
    shorthand = "url"

    url: Annotated[UrlTemplate, Hint("URL")]
    kind: Literal["image", "video", "audio", "file"] = "image"


class QuestionConfig(Config, frozen=True, kw_only=True):
    media: Annotated[MediaConfig | None, Hint("Image or file", advanced=True)] = None
    files: Annotated[
        Text | None, Hint("Stored files", "Text that contains the ids of files.", advanced=True)
    ] = None
    variable: Annotated[Variable | None, Hint("Save the answer in")] = None
    retries: Annotated[
        int,
        Meta(ge=0, le=20),
        Hint(help="How often to ask again after an invalid answer.", advanced=True),
    ] = 2
    retry_text: Annotated[Text | None, Hint("Text when asking again", advanced=True)] = None
    timeout: Annotated[
        Duration | None, Hint(help="How long to wait for an answer.", advanced=True)
    ] = None


def _validate_options(name: str, options: Sequence[ChoiceOption]) -> Iterator[FieldError]:
    handles = [option.handle for option in options]
    for index, handle in enumerate(handles):
        if handle in handles[:index] or handle in FAILURE_HANDLES or not handle.strip():
            yield (
                f"{name}[{index}]",
                f"`{handle}` is taken or empty. Give this option a unique value.",
            )


class MessageConfig(QuestionConfig, frozen=True, kw_only=True):
    text: Annotated[Text | None, Hint("Message")] = None
    buttons: ChoiceOptions = []

    def faults(self) -> Iterator[FieldError]:
        if not (self.text or self.media or self.files):
            yield "text", "Give text, media or both."
        yield from _validate_options("buttons", self.buttons)
        for name in ("variable", "retry_text", "timeout"):
            if getattr(self, name) and all(button.url for button in self.buttons):
                yield name, "Only a message with buttons waits. Add some, or use an input node."


class InputConfig(QuestionConfig, frozen=True, kw_only=True):
    prompt: Annotated[Text, Hint("Question")]
    kind: Annotated[
        InputKind | None, Hint("Answer type", "By default, text, or a choice if there are options.")
    ] = None
    options: Annotated[ChoiceOptions, Hint(shown_if=("kind", "choice"))] = []
    pattern: Annotated[
        Pattern | None,
        Hint(help="A regular expression.", advanced=True, shown_if=("kind", "text", None)),
    ] = None
    min: Annotated[float | None, Hint("Minimum", shown_if=("kind", "number"))] = None
    max: Annotated[float | None, Hint("Maximum", shown_if=("kind", "number"))] = None
    integer: Annotated[bool | None, Hint("Whole numbers only", shown_if=("kind", "number"))] = None
    decimal: Annotated[
        answers.DecimalMark | None, Hint("Decimal mark", advanced=True, shown_if=("kind", "number"))
    ] = None
    country_code: Annotated[int | None, Meta(ge=1, le=999), Hint(shown_if=("kind", "phone"))] = None
    date_order: Annotated[dates.DateOrder | None, Hint(shown_if=("kind", "date"))] = None
    when: Annotated[Literal["past", "future"] | None, Hint(shown_if=("kind", "date"))] = None
    yes_label: Annotated[Text | None, Hint(shown_if=("kind", "confirm"))] = None
    no_label: Annotated[Text | None, Hint(shown_if=("kind", "confirm"))] = None

    @property
    def effective_kind(self) -> InputKind:
        """`kind`, or else `choice` if there are options, or else `text`."""
        return self.kind or ("choice" if self.options else "text")

    def faults(self) -> Iterator[FieldError]:
        for kind, names in _FIELDS_BY_KIND.items():
            for name in names:
                if kind != self.effective_kind and getattr(self, name) not in (None, []):
                    yield name, f"This applies only with `kind: {kind}`."
        if self.effective_kind == "choice" and all(option.url for option in self.options):
            yield "options", "A choice needs at least one option without a `url`."
        if self.min is not None and self.max is not None and self.min > self.max:
            yield "max", f"max ({self.max:g}) is less than min ({self.min:g})."
        yield from _validate_options("options", self.options)


class QuestionPrompter:
    """Builds the messages and results of one question. The memo counts invalid answers."""

    def __init__(
        self,
        config: QuestionConfig,
        context: Context,
        prompt: Text | None,
        options: Sequence[ChoiceOption],
    ) -> None:
        self._config = config
        self._context = context
        self._prompt = prompt
        self._options = options

    def build_message(self, text: str | None = None) -> Say:
        context, media = self._context, self._config.media
        buttons = tuple(
            Button(self._render_label(option), url=context.address(option.url))
            if option.url
            else context.button(self._render_label(option), index)
            for index, option in enumerate(self._options)
        )
        input_kind = self._config.effective_kind if isinstance(self._config, InputConfig) else None
        if text is not None:
            return Say(text, buttons, input_kind=input_kind)
        text = context.chat(self._prompt) if self._prompt else ""
        return Say(
            text,
            buttons,
            Media(media.kind, context.address(media.url)) if media else None,
            input_kind,
            attachments.render_file_ids(context, self._config.files),
        )

    def ask_question(self) -> Result:
        return Result(Wait("answer", self._config.timeout, 0), effects=[self.build_message()])

    def retry_question(self, error: UnclearAnswerError, invalid_answer_count: int) -> Result:
        config, context = self._config, self._context
        if invalid_answer_count >= config.retries:
            return Result(INVALID, note=str(error))
        if config.retry_text:
            text = context.chat(config.retry_text)
        elif self._prompt and not self._prompt.is_in("en", context.languages):
            text = context.chat(self._prompt)  # The built-in hints are in English.
        else:
            text = escaping.escape_markdown(str(error))
        wait = Wait("answer", config.timeout, invalid_answer_count + 1)
        return Result(wait, effects=[self.build_message(text)], note=str(error))

    def match_option(self, message: Heard) -> ChoiceOption:
        choices = [option for option in self._options if not option.url]
        if message.button is None:
            names = [self._list_option_names(option) for option in choices]
            text = message.text[:MAX_SHORT_ANSWER_CHARACTERS]
            return choices[answers.parse_choice(text, names, self._context.max_choice_buttons)]
        return self._options[message.button]

    def accept_answer(self, value: Any, handle: str = DEFAULT) -> Result:
        variable = self._config.variable
        return Result(handle, {variable: value} if variable else {})

    def _render_label(self, option: ChoiceOption) -> str:
        return (self._context.text(option.label).strip() or option.handle)[:MAX_LABEL_CHARACTERS]

    def _list_option_names(self, option: ChoiceOption) -> list[str]:
        translations = [version.source for version in option.label.versions()]
        return [self._render_label(option), *translations, option.handle, *option.synonyms]


def _list_option_handles(options: Sequence[ChoiceOption]) -> list[str]:
    return [DEFAULT, *(option.handle for option in options if not option.url), INVALID, TIMEOUT]


class SendMessageNode(NodeHandler[MessageConfig]):
    """Sends a message. With non-link buttons, it waits for a choice and exits by its value."""

    name, config = "send_message", MessageConfig
    title, category = "Message", "Chat"
    initial_config: ClassVar[Json] = {"text": "Hello!"}

    def handles(self, config: MessageConfig) -> Sequence[str]:
        return (
            [DEFAULT]
            if all(button.url for button in config.buttons)
            else _list_option_handles(config.buttons)
        )

    def requires_contact(self, config: MessageConfig) -> bool:
        return True

    def enter(self, config: MessageConfig, context: Context) -> Result:
        prompter = QuestionPrompter(config, context, config.text, config.buttons)
        if all(button.url for button in config.buttons):
            return Result(effects=[prompter.build_message()])
        return prompter.ask_question()

    def resume(self, config: MessageConfig, context: Context, event: Event, memo: Any) -> Result:
        if not isinstance(event, Heard):
            return Result(TIMEOUT)
        prompter = QuestionPrompter(config, context, config.text, config.buttons)
        try:
            handle = prompter.match_option(event).handle
        except UnclearAnswerError as error:
            return prompter.retry_question(error, memo)
        return prompter.accept_answer(handle, handle)


class InputNode(NodeHandler[InputConfig]):
    """Asks a question, and validates the answer."""

    name, config = "input", InputConfig
    title, category = "Question", "Chat"
    initial_config: ClassVar[Json] = {"prompt": "What would you like to tell us?"}

    def handles(self, config: InputConfig) -> Sequence[str]:
        return _list_option_handles(_get_options(config))

    def list_expected_edges(self, config: InputConfig) -> Sequence[str]:
        accepts_any_text = config.effective_kind == "text" and not config.pattern
        handles = super().list_expected_edges(config)
        return [handle for handle in handles if not (handle == INVALID and accepts_any_text)]

    def requires_contact(self, config: InputConfig) -> bool:
        return True

    def enter(self, config: InputConfig, context: Context) -> Result:
        return QuestionPrompter(config, context, config.prompt, _get_options(config)).ask_question()

    def resume(self, config: InputConfig, context: Context, event: Event, memo: Any) -> Result:
        if not isinstance(event, Heard):
            return Result(TIMEOUT)
        prompter = QuestionPrompter(config, context, config.prompt, _get_options(config))
        try:
            if config.effective_kind == "choice":
                handle = prompter.match_option(event).handle
                return prompter.accept_answer(handle, handle)
            if config.effective_kind == "confirm":
                is_confirmed = _parse_confirmation(prompter, event)
                return prompter.accept_answer(is_confirmed, "yes" if is_confirmed else "no")
            if config.effective_kind in ("file", "image"):
                is_image = config.effective_kind == "image"
                return prompter.accept_answer(attachments.read_files(event, images_only=is_image))
            if config.effective_kind == "location":
                return prompter.accept_answer(attachments.read_location(event))
            card_number = event.phone_number if config.effective_kind == "phone" else ""
            return prompter.accept_answer(
                _parse_typed_answer(config, context, card_number or event.text.strip())
            )
        except UnclearAnswerError as error:
            return prompter.retry_question(error, memo)


def _get_options(config: InputConfig) -> Sequence[ChoiceOption]:
    if config.kind != "confirm":
        return config.options
    return ChoiceOption(config.yes_label or _DEFAULT_YES_LABEL, "yes"), ChoiceOption(
        config.no_label or _DEFAULT_NO_LABEL, "no"
    )


def _parse_confirmation(prompter: QuestionPrompter, message: Heard) -> bool:
    text = message.text[:MAX_SHORT_ANSWER_CHARACTERS]
    try:
        option = prompter.match_option(message)
    except UnclearAnswerError:
        return answers.parse_confirmation(text)
    is_confirmed = option.handle == "yes"
    if message.button is None:
        labels = " ".join(version.source for version in option.label.versions())
        answers.check_confirmation_symbols(text, is_confirmed, labels)
    return is_confirmed


def _parse_typed_answer(config: InputConfig, context: Context, text: str) -> Any:
    if len(text) > (
        MAX_ANSWER_CHARACTERS if config.effective_kind == "text" else MAX_SHORT_ANSWER_CHARACTERS
    ):
        raise UnclearAnswerError("That is too long. Please send a shorter answer.")
    match config.effective_kind:
        case "number":
            return _validate_number(config, answers.parse_number(text, config.decimal))
        case "email":
            return answers.parse_email(text)
        case "phone":
            return answers.parse_phone_number(text, config.country_code)
        case "date":
            return _parse_date_answer(config, context, text)
    if not text:
        raise UnclearAnswerError("Please answer in text.")
    if config.pattern and not config.pattern.fits(text := answers.clean_text(text)):
        raise UnclearAnswerError("That does not look right. Please check it and send it again.")
    return text


def _validate_number(config: InputConfig, number: float) -> float:
    if config.integer and not isinstance(number, int):
        raise UnclearAnswerError("Please send a whole number.")
    if config.min is not None and number < config.min:
        raise UnclearAnswerError(
            f"Please send a number of at least {template_meter.format_value(config.min)}."
        )
    if config.max is not None and number > config.max:
        raise UnclearAnswerError(
            f"Please send a number of at most {template_meter.format_value(config.max)}."
        )
    return number


def _parse_date_answer(config: InputConfig, context: Context, text: str) -> str:
    today = context.now.date()
    day = dates.parse_date(text, today, config.date_order, past=config.when == "past")
    if (config.when == "past" and day > today) or (config.when == "future" and day < today):
        raise UnclearAnswerError(f"Please send a date in the {config.when}.")
    return day.isoformat()
