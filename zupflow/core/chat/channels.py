"""The provider-neutral types that Zupflow exchanges with channel providers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.feedback import Rating
from zupflow.core.files.records import FileReference
from zupflow.core.records import Json
from zupflow.core.runs.records import ClientTool

MAX_BUTTON_VALUE_BYTES = 64  # the lowest limit among the providers
DEDUPLICATION_SECONDS = 72 * 3600
_QUOTE_KIND = "quoted message"


class Bot(Struct, frozen=True):
    """The bot account that a token belongs to."""

    id: str  # as it appears in `Author.id`
    name: str  # what follows the @ in a mention
    team_id: str = ""
    alias: str = ""  # a second author ID of its own posts: Slack's `bot_id`


class Author(Struct, frozen=True):
    """The sender of a message or button press."""

    id: str
    name: str = ""  # empty in Slack's events: see `ChannelProvider.look_up_person`
    username: str = ""
    team_id: str = ""  # the bot's team for all of its organization, else the author's own
    is_bot: bool = False
    language: str = ""
    timezone: str = ""  # an IANA name
    context: Json | None = None  # for their runs. Only for data that the product has signed.
    phone_number: str = ""  # digits only, if the provider has verified it
    former_ids: tuple[str, ...] = ()  # set by Zupflow, if the provider has replaced the ID

    def list_ids(self) -> list[str]:
        """Return every value that identifies the author in a connection's lists of senders."""
        phone_numbers = (self.phone_number, f"+{self.phone_number}") if self.phone_number else ()
        return [self.id, *self.former_ids, *phone_numbers]


class Address(Struct, frozen=True):
    """The chat and thread of a conversation, to which its replies are posted."""

    chat_id: str
    thread_id: str = ""


class Location(Struct, frozen=True):
    latitude: Annotated[float, Meta(ge=-90, le=90)]
    longitude: Annotated[float, Meta(ge=-180, le=180)]


class Attachment(Struct, frozen=True, omit_defaults=True):
    """Non-text content in an inbound message.

    For a file, the provider sets `download_key`. Once the message is admitted, Zupflow downloads
    the file, clears that key and sets the last three fields.
    """

    kind: str  # such as "photo", "file" or "location"
    description: str = ""
    phone_number: str = ""  # of a contact card
    location: Location | None = None
    download_key: str = ""  # identifies the file to `ChannelProvider.open_attachment`
    file_name: str = ""
    content_type: str = ""
    size: int = 0  # in bytes, if the provider states it
    file: FileReference | None = None
    is_transcribed: bool = False  # whether the message's text has its transcript
    error: str = ""  # why a model cannot read it

    @classmethod
    def from_quote(cls, author_name: str, text: str) -> "Attachment":
        """Return the attachment for a message that is forwarded or replied to."""
        return cls(_QUOTE_KIND, f"{author_name}: {text}" if author_name else text)

    @property
    def is_quote(self) -> bool:
        """Whether it is a forwarded or quoted message."""
        return self.kind == _QUOTE_KIND

    @property
    def note(self) -> str:
        """The text that represents it in a transcript and in a model's input."""
        subject = ": ".join(filter(None, (self.kind, self.description)))
        return f"[Attached {subject}. {self.error}]" if self.error else f"[Attached {subject}]"


class Message(Struct, frozen=True, kw_only=True, tag="message"):
    """An inbound message. The bot's own messages have the bot's ID as `author.id`."""

    key: str  # equal for duplicates, and unique within the connection
    id: str
    address: Address
    author: Author
    text: str  # without a leading mention of the bot, and with `/cmd@bot` as `/cmd`
    direct: bool = False  # a private chat with the bot
    chat_title: str = ""  # of a group, if the provider sends it
    mentioned: bool = False  # it mentions the bot, replies to it, or is a command for it
    follow_up: bool = False  # written in a thread that existed before it
    attachments: tuple[Attachment, ...] = ()
    album: str = ""  # shared by messages that were sent together, with no end marker
    # Set if the author's client may have split a longer text: the separator before the next part.
    split_separator: str | None = None
    client_tools: tuple[ClientTool, ...] = ()  # that a web chat visitor's page executes
    sent_at: float = 0  # the provider's Unix time, if the reply window depends on it

    @property
    def files(self) -> list[FileReference]:
        """The stored files of the attachments, except recordings whose transcript is in `text`."""
        return [item.file for item in self.attachments if item.file and not item.is_transcribed]

    @property
    def noted_text(self) -> str:
        """The text, followed by the `note` of each attachment."""
        text = self.text
        for attachment in self.attachments:
            text = f"{text}\n{attachment.note}" if text else attachment.note
        return text or ("[Mentioned you, with no text]" if self.mentioned else "")


class ButtonPress(Struct, frozen=True, kw_only=True, tag="press"):
    """A press of a button. `value` is untrusted, and may match no button that was sent."""

    key: str
    id: str  # for `ChannelProvider.answer_press`
    address: Address
    author: Author
    value: str
    message_id: str  # of the post that has the button
    direct: bool = False
    sent_at: float = 0  # as in `Message`


class Reaction(Struct, frozen=True, kw_only=True, tag="reaction"):
    """A thumbs up or down that `author` added to a post or, if `removed`, took off it."""

    key: str
    chat_id: str
    message_id: str  # as `ChannelProvider.post` returned it
    author: Author
    rating: Rating
    removed: bool = False


class Blocked(Struct, frozen=True, kw_only=True, tag="blocked"):
    """The bot was blocked in or removed from a chat or, if `blocked` is false, was unblocked."""

    key: str
    address: Address
    author: Author
    blocked: bool = True


class OptOut(Struct, frozen=True, kw_only=True, tag="opt_out"):
    """`author` declined marketing messages at the provider or, if not `opted_out`, resumed them."""

    key: str
    address: Address
    author: Author
    opted_out: bool = True
    direct: bool = True


class AuthorChanged(Struct, frozen=True, kw_only=True, tag="author_changed"):
    """The provider replaced a user's ID or phone number. It needs `ChannelLimits.has_aliases`."""

    key: str
    previous: Author
    current: Author


class DeliveryReport(Struct, frozen=True, kw_only=True, tag="report"):
    """The status of a post. Reports may be repeated, skipped or out of order."""

    post_id: str  # as `ChannelProvider.post` returned it
    callback_id: str  # the `Part.id` of the post, or empty if the provider omits it
    status: Literal["sent", "delivered", "read", "failed"]
    failure: "Failure | None" = None  # set with the status `failed`
    error: str = ""


class OtherBot(Struct, frozen=True, tag="other_bot"):
    """The webhook's body also has deliveries for the bot `bot_id`, which shares its URL."""

    bot_id: str


class Migrated(Struct, frozen=True, kw_only=True, tag="migrated"):
    """The ID of a chat changed from `chat_id` to `new_chat_id`."""

    key: str
    chat_id: str
    new_chat_id: str


class Revoked(Struct, frozen=True, kw_only=True, tag="revoked"):
    """The app was uninstalled, or its token was revoked."""

    key: str


class Challenge(Struct, frozen=True, tag="challenge"):
    """The provider is verifying the URL. Respond with 200 and `{"challenge": challenge}`."""

    challenge: str


class Ignored(Struct, frozen=True, tag="ignored"):
    """An authentic delivery that needs no action. Acknowledge it, or it blocks its chat."""

    reason: str


InboxDelivery = Message | ButtonPress | Blocked | OptOut | AuthorChanged
InboundDelivery = (
    InboxDelivery | Reaction | DeliveryReport | OtherBot | Migrated | Revoked | Challenge | Ignored
)


class Polled(Struct, frozen=True):
    """The result of one `ChannelProvider.poll`."""

    deliveries: tuple[InboundDelivery, ...]
    cursor: str  # the next poll with it discards `deliveries` at the provider, so store them first


class Button(Struct, frozen=True, omit_defaults=True):
    label: str
    value: str = ""  # at most `MAX_BUTTON_VALUE_BYTES`
    url: str = ""  # a link to open, instead of a value to send back
    style: Literal["", "primary", "danger"] = ""


class Media(Struct, frozen=True):
    """A media file by URL. The provider fetches the URL, and Zupflow never does."""

    kind: Literal["image", "video", "audio", "file"]
    url: str


class OutgoingMessage(Struct, frozen=True, omit_defaults=True):
    """A reply before a provider renders it."""

    id: str  # stable across attempts, so that a post whose response was lost can be found
    text: str = ""
    format: Literal["markdown", "plain"] = "markdown"
    buttons: tuple[Button, ...] = ()
    media: Media | None = None
    files: tuple[FileReference, ...] = ()  # sent first, each with `ChannelProvider.post_file`
    template: MessageTemplate | None = None  # sent instead of all other content


class Part(Struct, frozen=True):
    """The portion of an outgoing message that fits in one post."""

    id: str
    markup: str  # in the provider's markup language
    plain: str  # sent instead if the provider rejects the markup
    buttons: tuple[Button, ...] = ()
    media: Media | None = None
    template: MessageTemplate | None = None
    upload: "UploadedFile | None" = None  # only with `ChannelLimits.reports_delivery`


class UploadedFile(Struct, frozen=True):
    """A file that `ChannelProvider.upload_file` has uploaded."""

    id: str
    file: FileReference


class ChannelLimits(Struct, frozen=True, kw_only=True):
    """A provider's length and rate limits, and the rules of its protocol."""

    text_length: int  # of one post, in UTF-16 units
    chat_interval: float = 0  # seconds between posts to one private chat
    chat_burst: int = 0  # posts to one chat before `chat_interval` applies, if it allows bursts
    group_interval: float = 0  # seconds between posts to one group or channel
    posts_per_second: float = 1000  # to all chats together
    max_choice_buttons: int = 0  # if set, a choice with more options is shown as lines of text
    working_seconds: float = 60  # how long a typing indicator lasts unless it is renewed
    deduplication_seconds: float = DEDUPLICATION_SECONDS  # must exceed the provider's retries
    # If set, only a template can be sent once the contact's last message is older than this.
    reply_window_seconds: float = 0
    reports_delivery: bool = False  # it sends a `DeliveryReport` for each post
    has_aliases: bool = False  # a user's ID can change, or be a phone number; chats are private
    types_on_message: bool = False  # it implements `show_working_on` instead of `show_working`


def is_numbered_choice(labels: list[str], max_choice_buttons: int) -> bool:
    """Return whether options with `labels` are shown as numbered lines instead of buttons.

    The lines have no numbers if a label starts with a digit, since an answer would be ambiguous.
    """
    is_text = 0 < max_choice_buttons < len(labels)
    return is_text and not any(label[:1].isdecimal() for label in labels)


Failure = Literal[
    "rate_limited",  # no effect: retry after `retry_after`
    "unavailable",  # no effect: retry later
    "lost",  # the request may or may not have taken effect
    "blocked",  # this chat cannot be written to: stop sending there
    "opted_out",  # no effect: the recipient has declined marketing messages
    "window_closed",  # no effect: only a template can be sent until the recipient writes
    "revoked",  # the token is invalid: stop sending to every chat
    "migrated",  # the chat is now `new_chat_id`: send again there
    "conflict",  # another client receives this bot's updates
    "rejected",  # the request is invalid, and a retry would fail too
]


class ChannelError(Exception):
    """A failed provider call. `message` is shown to admins, and must contain no secret."""

    def __init__(
        self, failure: Failure, message: str = "", *, retry_after: float = 0, new_chat_id: str = ""
    ) -> None:
        super().__init__(message or failure)
        self.failure = failure
        self.message = message or failure
        self.retry_after = retry_after
        self.new_chat_id = new_chat_id


class Unsupported(Exception):
    """The provider's API does not offer the operation."""
