"""The commands with which a contact opts out of broadcasts, and back in."""

from zupflow.core.chat.channels import Message
from zupflow.core.chat.conversations import ParticipantState

_OPT_OUT_KEYWORDS = ("stop", "unsubscribe")
_MAX_KEYWORD_CHARACTERS = 20
_PUNCTUATION = " \n.,!\"'“”"


def parse_opt_out(message: Message, participant: ParticipantState) -> bool | None:
    """Return True if `message` opts out, False if it opts in, and otherwise None.

    A keyword without a slash counts only if `participant` has recently received a broadcast.
    `/start` with an argument does not opt in, since Telegram sends it for any deep link.
    """
    text = message.text[:_MAX_KEYWORD_CHARACTERS].casefold()
    if not (message.direct or message.mentioned) or not (words := text.split()):
        return None
    if participant.broadcast_message_ids and text.strip(_PUNCTUATION) in _OPT_OUT_KEYWORDS:
        return True
    if words[0].strip(_PUNCTUATION) == "/stop":
        return True
    return False if words == ["/start"] else None
