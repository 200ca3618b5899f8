"""Validation and evaluation of cron expressions in a time zone."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from zupflow.core.errors import ValidationError

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MAX_CLOCK_SHIFT = timedelta(hours=3)
_MAX_SEARCH_YEARS = 50
_FORMAT_HINT = "Use five fields (minute, hour, day, month, weekday), such as `0 9 * * mon-fri`."


def validate_expression(text: str, now: datetime) -> str:
    """Return the expression or alias `text` as five normalized fields.

    Raises:
        ValidationError: It is malformed, or matches no time after `now`.
    """
    fields = _ALIASES.get(text.strip().lower(), text).split()
    if len(fields) != 5:
        raise ValidationError.from_field("cron", _FORMAT_HINT)
    expression = " ".join(fields)
    try:
        next(iterate_ticks(expression, "UTC", now))
    except CronSimError as error:
        raise ValidationError.from_field("cron", f"{error}. {_FORMAT_HINT}") from None
    except StopIteration:
        raise ValidationError.from_field(
            "cron", f"No date matches the expression {expression!r}."
        ) from None
    return expression


def validate_timezone(text: str) -> str:
    """Return the IANA name that matches `text`, or raise `ValidationError`."""
    zone = _load_timezones().get(text.strip().replace(" ", "_").lower())
    if not zone:
        raise ValidationError.from_field(
            "timezone",
            f"Unknown time zone {text[:60]!r}. Use a time zone's IANA name, such as Europe/Berlin.",
        )
    return zone


def iterate_ticks(expression: str, zone: str, after: datetime) -> Iterator[datetime]:
    """Yield the ticks of `expression` in `zone` later than `after`, in UTC and ascending."""
    for tick in _list_instants(expression, ZoneInfo(zone), after):
        if tick > after:
            yield (after := tick)


def _list_instants(expression: str, zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    """Yield the matching instants in order, starting no later than `after`.

    cronsim matches naive wall times only. Given a zone, it advances by whole hours of elapsed
    time, and so misses times after a transition of half an hour.
    """
    has_wildcard = any(field.startswith("*") for field in expression.split()[:2])
    # If the clocks are about to go back, earlier wall times are still to come.
    offsets = (
        instant.astimezone(zone).utcoffset() for instant in (after, after + _MAX_CLOCK_SHIFT)
    )
    start = after.astimezone(UTC).replace(tzinfo=None) + min(
        offset or timedelta() for offset in offsets
    )
    repeated: deque[datetime] = deque()
    last_match_year = start.year
    for wall_time in CronSim(expression, start):
        first, second = _resolve_folds(wall_time, zone)
        if first > second and has_wildcard:  # The clocks skip this time.
            if wall_time.year > last_match_year + _MAX_SEARCH_YEARS:
                break
            continue
        last_match_year = wall_time.year
        while first > second:  # A fixed time moves to the end of the gap.
            wall_time += timedelta(minutes=1)
            first, second = _resolve_folds(wall_time, zone)
        while repeated and repeated[0] < first:
            yield repeated.popleft()
        yield first
        if second > first and has_wildcard:
            repeated.append(second)
    yield from repeated


def _resolve_folds(wall_time: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Return `wall_time` in UTC for folds 0 and 1: ascending if repeated, descending if skipped."""
    local = wall_time.replace(tzinfo=zone)
    return local.replace(fold=0).astimezone(UTC), local.replace(fold=1).astimezone(UTC)


@cache
def _load_timezones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
