"""Parsing of dates in natural language."""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Literal

from zupflow.core.flows.answers import (
    NUMBER_WORDS,
    UnclearAnswerError,
    clean_text,
    normalize_text,
    remove_courtesy,
)
from zupflow.core.flows.times_of_day import remove_time_of_day

DateOrder = Literal["day_first", "month_first"]

# In English, German, Spanish, French, Italian, Portuguese, Russian, Ukrainian, Dutch, Polish
# and Turkish.
_MONTHS = (
    "january januar enero janvier gennaio janeiro января январь січня januari stycznia ocak",
    "february februar febrero février febbraio fevereiro февраля "
    "февраль лютого februari lutego şubat",
    "march märz marzo mars março марта березня maart marca mart",
    "april abril avril aprile апреля апрель квітня kwietnia nisan",
    "may mai mayo maggio maio мая май травня mei maja mayıs",
    "june juni junio juin giugno junho июня июнь червня czerwca haziran",
    "july juli julio juillet luglio julho июля июль липня lipca temmuz",
    "august agosto août августа серпня augustus sierpnia ağustos",
    "september septiembre septembre settembre setembro сентября сентябрь вересня września eylül",
    "october oktober octubre octobre ottobre outubro октября октябрь жовтня października ekim",
    "november noviembre novembre novembro ноября ноябрь листопада listopada kasım",
    "december dezember diciembre décembre dicembre dezembro декабря декабрь грудня grudnia aralık",
)
_MONTH_NAMES = {
    name: index + 1 for index, names in enumerate(_MONTHS) for name in normalize_text(names).split()
}
_DAY_OFFSETS = {
    normalize_text(word): day_offset
    for day_offset, words in (
        (-2, "day before yesterday,vorgestern,anteayer,avant-hier,позавчера,前天"),
        (-1, "昨天,昨日,어제,last night,yesterday,gestern,ayer,hier,ieri,ontem,вчера,вчора"),
        (0, "今天,今日,오늘,today,tonight,heute,hoy,aujourd'hui,oggi,hoje,сегодня,сьогодні"),
        (1, "tomorrow,tmrw,morgen,mañana,demain,domani,amanhã,завтра,jutro,yarın,明天,明日,내일"),
        (1, "tmr"),
        (2, "后天,後天,明後日,모레"),
        (2, "day after tomorrow,übermorgen,pasado mañana,après-demain,dopodomani,послезавтра"),
    )
    for word in words.split(",")
}
_WEEKDAYS = [
    normalize_text(names).split()
    for names in (
        "monday montag lunes lundi lunedì segunda понедельник понеділок",
        "tuesday dienstag martes mardi martedì terça вторник вівторок",
        "wednesday mittwoch miércoles mercredi mercoledì quarta среда среду середа",
        "thursday donnerstag jueves jeudi giovedì quinta четверг четвер",
        "friday freitag viernes vendredi venerdì sexta пятница пятницу п'ятниця",
        "saturday samstag sábado samedi sabato суббота субботу субота",
        "sunday sonntag domingo dimanche domenica воскресенье",
    )
]
_MODIFIERS = {
    normalize_text(phrase): modifier
    for modifier, phrases in {
        "this": "this,coming,this coming,diesen,dieser,kommenden,este,esta,ce,questo,questa,neste,"
        "nesta,этот,эту,это,цей,цю,цієї,цього",
        "next": "next,nächsten,nächster,próximo,próxima,que viene,que vem,prochain,prossimo,"
        "prossima,следующий,следующую,следующее,наступний,наступну,наступного,наступної",
        "last": "last,letzten,letzter,pasado,dernier,scorso,scorsa,passado,passada,прошлый,"
        "прошлую,прошлое,минулий,минулу,минулого,минулої",
        "next_week": "next week,nächste woche,próxima semana,semaine prochaine,"
        "prossima settimana,на следующей неделе,наступного тижня",
    }.items()
    for phrase in phrases.split(",")
}
_DAYS_PER_UNIT = {
    unit: day_count
    for day_count, units in (
        (1, "day days tag tagen día días jour jours giorno giorni день дня дней дні днів"),
        (7, "week weeks woche wochen semana semanas semaine semaines settimana settimane"),
        (7, "неделю недели недель тиждень тижні тижнів"),
    )
    for unit in normalize_text(units).split()
}
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(NUMBER_WORDS)}|a|einem|einer|un|una|une|um|uma)"
_FUTURE_OFFSET = re.compile(
    rf"(?:in|en|dentro|dans|tra|fra|em|daqui a|через) (?:{_COUNT} )?(?P<unit>\w+)"
)
_OFFSET_FROM_NOW = re.compile(rf"{_COUNT} (?P<unit>\w+) from (?:now|today)")
_PAST_OFFSET = re.compile(
    rf"(?P<before>(?:vor|hace|y a|ha) )?{_COUNT} (?P<unit>\w+)(?(before)| (?:ago|fa|назад|тому))"
)
_EAST_ASIAN_DATE = re.compile(r"(?:(\d{4}) ?[年년] ?)?(\d\d?) ?[月월] ?(\d\d?) ?[日일号]?")
_FILLER_WORDS = re.compile(
    r"\b(?:on|the|of|de|del|am|den|le|el|il|feira|в|во|года|року)\b"
    r"|(?<=\d)(?:st|nd|rd|th|er|o| ?[грr])\b"
)
# Removed before the time of day, so that the day in `by 3 March` is not read as an hour.
_LEADING_PHRASE = re.compile(r"^(?:by|around|for|(?:how|what) about) ")
_PART_OF_TODAY = re.compile(r"\bthis (?:morning|afternoon|evening)\b")
_ASK_FOR_DATE = "Please send a date, such as 31 January 2030."


def parse_date(
    text: str, today: date, order: DateOrder | None = None, *, past: bool = False
) -> date:
    """Return the date that `text` denotes, relative to `today`.

    Args:
        order: Resolves an ambiguous numeric date such as 3/4.
        past: A date without a year is the most recent occurrence, instead of the next.

    Raises:
        UnclearAnswerError: `text` is not a date, or is ambiguous.
    """
    text = _PART_OF_TODAY.sub("today", _LEADING_PHRASE.sub("", clean_text(text).lower()))
    text = remove_time_of_day(text)
    words = remove_courtesy(
        re.findall(r"\d+|[^\d ]+", _FILLER_WORDS.sub(" ", normalize_text(text)))
    )
    phrase = " ".join(words)
    if (day_offset := _parse_day_offset(phrase)) is not None:
        return today + timedelta(day_offset)
    if candidates := _resolve_weekday(phrase, today, past):
        if candidates[1:]:
            raise UnclearAnswerError(
                f"Do you mean {' or '.join(map(format_date, candidates))}? Send the date."
            )
        return candidates[0]
    if match := _EAST_ASIAN_DATE.fullmatch(phrase):
        words, order = [match[2], match[3], *filter(None, [match[1]])], "month_first"
        if int(match[2]) > 12:
            raise UnclearAnswerError(_ASK_FOR_DATE)
    elif _has_ambiguous_year(text, words):
        raise UnclearAnswerError(_ASK_FOR_DATE)
    weekday = _parse_weekday(words[0]) if words else None
    possible_dates = set()
    for year, month, day in _list_interpretations(words if weekday is None else words[1:], order):
        possible_dates |= _resolve_dates(year, month, day, today, past)
    options = sorted(
        candidate for candidate in possible_dates if weekday in (None, candidate.weekday())
    )
    if options[1:]:
        raise UnclearAnswerError(
            f"Do you mean {' or '.join(map(format_date, options))}? Please name the month."
        )
    if not options:
        raise UnclearAnswerError(_ASK_FOR_DATE)
    return options[0]


def format_date(day: date) -> str:
    """Return `day` in English, such as `31 January 2030`."""
    return f"{day.day} {_MONTHS[day.month - 1].split()[0].title()} {day.year}"


def _parse_day_offset(phrase: str) -> int | None:
    """Return the days from today to a phrase such as `tomorrow` or `2 weeks ago`, or None."""
    for sign, pattern in ((1, _FUTURE_OFFSET), (1, _OFFSET_FROM_NOW), (-1, _PAST_OFFSET)):
        match = pattern.fullmatch(phrase)
        # Only Russian and Ukrainian omit the count, and only before a singular.
        if match and (match["count"] or match["unit"] in ("день", "неделю", "тиждень")):
            count_text = match["count"] or ""
            count = int(count_text) if count_text.isdecimal() else NUMBER_WORDS.get(count_text, 1)
            if match["unit"] in _DAYS_PER_UNIT:
                return sign * count * _DAYS_PER_UNIT[match["unit"]]
    return _DAY_OFFSETS.get(phrase)


def _resolve_weekday(phrase: str, today: date, past: bool) -> list[date]:
    """Return each date that a phrase such as `friday` or `next friday` can mean, in order."""
    words = phrase.split()
    for name, other_words in ((words[:1], words[1:]), (words[-1:], words[:-1])):
        weekday, modifier = _parse_weekday("".join(name)), _MODIFIERS.get(" ".join(other_words))
        if weekday is None or (other_words and not modifier):
            continue
        offset_in_week = weekday - today.weekday()
        sign = -1 if modifier == "last" or (past and modifier != "next") else 1
        nearest = sign * ((sign * offset_in_week) % 7 or 7)
        offsets = [nearest]
        if modifier == "next_week":
            offsets = [offset_in_week + 7]
        elif modifier == "this" and not offset_in_week:
            offsets = [0]
        elif modifier in ("next", "last") and nearest in (offset_in_week, sign):
            offsets.append(nearest + sign * 7)  # Ambiguous for a day this close.
        return sorted(today + timedelta(offset) for offset in offsets)
    return []


def _has_ambiguous_year(text: str, words: list[str]) -> bool:
    """Whether the year could be a time (`14 March 10`, `14/3 0900`) or a day (`14-15 March`)."""
    numbers = [word for word in words if word.isdecimal()]
    names = [word for word in words if not word.isdecimal() and _parse_weekday(word) is None]
    if len(numbers) + len(names) != 3 or len(numbers) < 2 or len(numbers[0]) > 2:
        return False
    year = numbers[-1]
    is_separate = bool(re.search(rf"[\s,]{year}\D*$", text))
    if len(year) == 4:  # From 1900 on, it is far more likely a year than a 24-hour time.
        return is_separate and int(year) < 1900 and int(year[2:]) < 60
    if len(year) != 2 or int(year) > 31:
        return False
    if names and words[-3:] != [numbers[0], names[0], year]:
        return True
    return int(year) < 24 and is_separate


def _parse_weekday(word: str) -> int | None:
    """Return the weekday index of `word`. Only English may be abbreviated: `mar` is also March."""
    for index, names in enumerate(_WEEKDAYS):
        if word in names or (word[2:] and names[0].startswith(word)):
            return index
    return None


def _list_interpretations(words: list[str], order: DateOrder | None) -> list[tuple[str, int, int]]:
    """Return each possible (year, month, day) of `words`. The year may be empty."""
    numbers = [word for word in words if word.isdecimal() and len(word) <= 4]
    names = [word for word in words if word not in numbers]
    if len(names) == 1 and names[0][2:] and len(numbers) in (1, 2):
        months = {month for name, month in _MONTH_NAMES.items() if name.startswith(names[0])}
        day, *year = reversed(numbers) if len(numbers[0]) == 4 else numbers
        return [("".join(year), month, int(day)) for month in months]
    if names or len(numbers) not in (2, 3):
        return []
    if len(numbers[0]) == 4:
        return [(numbers[0], int(numbers[1]), int(numbers[2]))] if numbers[2:] else []
    first, second, year_text = int(numbers[0]), int(numbers[1]), "".join(numbers[2:])
    interpretations = {
        "day_first": (year_text, second, first),
        "month_first": (year_text, first, second),
    }
    return (
        [interpretations[order]]
        if order and max(first, second) <= 12
        else [*interpretations.values()]
    )


def _resolve_dates(year: str, month: int, day: int, today: date, past: bool) -> set[date]:
    sign = -1 if past else 1
    if len(year) == 2:
        max_year = today.year + (0 if past else 20)
        years = [max_year - (max_year - int(year)) % 100]
    else:
        years = (
            [int(year)]
            if len(year) == 4
            else [today.year + sign * year_offset for year_offset in range(9)]
        )
    for candidate_year in years if len(year) in (0, 2, 4) else ():
        with suppress(ValueError):
            if year or sign * (date(candidate_year, month, day) - today).days >= 0:
                return {date(candidate_year, month, day)}
    return set()
