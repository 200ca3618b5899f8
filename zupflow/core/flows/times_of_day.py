"""Removes the time of day from a date answer, so that an hour is never parsed as a year."""

import re

from zupflow.core.flows.answers import clean_text

_PREPOSITION = (
    r"(?:\b(?:at|at about|(?:at )?around|by|um|gegen|a las?|à|vers|às|as|alle(?: ore)?|ore|om|saat"
    r"|в|о|об) |@ ?)"
)
# These also precede a day, as in `after 3 March`, so an hour after them needs a unit or minutes.
_BOUND_PREPOSITION = r"\b(?:after|before|from|ab) "
_TIME_ZONE = r"(?: (?:utc|gmt|bst|ces?t|ist|[ecmp][sd]?t)\b)?"
_HOUR = r"(?<![\d./:-])(?:[01]?\d|2[0-4])"
_UNIT = (
    r"(?:[ap]\.? ?m\b\.?|h\d\d\b|(?:o['’]? ?clock|ish|uhr|uur|h|hs|hrs?|heures?|horas?"
    r"|час(?:а|ов)?|ч|годині)\b|[点點時时시](?: ?\d\d? ?[分분]|半)?)"
)
_RANGE_START = (
    r"(?<![\d./:-])(?:(?:1[0-2]|\d)|\d\d?:[0-5]\d)(?: ?[ap]m)?(?:[-–]| to )"
    r"|\bbetween \d\d?(?::[0-5]\d)?(?: ?[ap]m)? and "
)
_END_HOUR = r"(?:[01]?\d|2[0-4])"
_PREFIX = rf"(?:{_PREPOSITION}|{_BOUND_PREPOSITION})?(?:(?:{_RANGE_START}){_END_HOUR}|{_HOUR})"
_CLOCK_TIME = re.compile(
    "|".join(
        (
            r"(?<=\d)t\d\d:\d\d(?::\d\d)?$",
            rf"{_PREFIX}(?:[:.][0-5]\d){{0,2}} ?{_UNIT}{_TIME_ZONE}",
            rf"{_PREFIX}(?::[0-5]\d){{1,2}}(?!\d){_TIME_ZONE}",
            rf"{_PREPOSITION}{_HOUR}(?:\.[0-5]\d)?(?![./-]?\w)",
            r"(?:\bat |@ ?)(?:[01]\d|2[0-3])[0-5]\d\b(?: ?(?:h|hrs|hours)\b)?",
        )
    )
)
_PART_OF_DAY = re.compile(
    r"\b(?:(?:in the |at |before |after |around )?(?:morning|afternoon|evening|noon|midday)"
    r"|at night|(?:(?<=day )|(?<=tomorrow ))night"
    r"|früh|(?:vor|nach)?mittags?|abends?|morgens|(?<=heute )morgen"
    r"|(?:por|de|en) la (?:mañana|tarde|noche)"
    r"|matin|soir|(?:après-|à )?midi|mattina|pomeriggio|sera"
    r"|(?:de|da|à|pela) (?:manhã|tarde|noite)"
    r"|утр(?:ом|а)|дн[её]м|вечер(?:ом|а)|вранці|зранку|ввечері)\b"
    r"|上午|下午|早上|晚上|中午|午前|午後|오전|오후"
)


def remove_time_of_day(text: str) -> str:
    """Return `text` in lower case, without phrases such as `at 3pm`, `10:30` or `morning`."""
    return _PART_OF_DAY.sub(" ", _CLOCK_TIME.sub(" ", clean_text(text).lower())).strip()
