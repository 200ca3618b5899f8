from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from random import Random
from zoneinfo import ZoneInfo

import pytest

from zupflow.core.errors import ValidationError
from zupflow.core.formats import cron

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def list_ticks(expression, after, count):
    iterator = cron.iterate_ticks(
        expression, "Europe/Berlin", datetime.fromisoformat(f"2030-{after}Z")
    )
    return [f"{tick:%m-%d %H:%M}" for tick in islice(iterator, count)]


def test_time_skipped_by_dst_ticks_at_the_transition():
    assert list_ticks("30 2 * * *", "03-30 00:00", 3) == [
        "03-30 01:30",
        "03-31 01:00",
        "04-01 00:30",
    ]
    assert list_ticks("15,45 2 * * *", "03-31 00:00", 2) == ["03-31 01:00", "04-01 00:15"]


def test_time_repeated_by_dst_ticks_once():
    assert list_ticks("30 2 * * *", "10-27 00:00", 2) == ["10-27 00:30", "10-28 01:30"]
    assert list_ticks("30 2 * * *", "10-27 01:10", 1) == ["10-28 01:30"]


def test_wildcard_interval_is_constant_across_dst_transitions():
    assert list_ticks("0 * * * *", "10-26 23:30", 3) == [
        "10-27 00:00",
        "10-27 01:00",
        "10-27 02:00",
    ]
    assert list_ticks("0 * * * *", "03-30 23:30", 3) == [
        "03-31 00:00",
        "03-31 01:00",
        "03-31 02:00",
    ]


def test_first_tick_after_a_half_hour_transition_is_not_skipped():
    zone = "Australia/Lord_Howe"
    after = datetime(2027, 1, 1, tzinfo=UTC)
    local_ticks = (
        t.astimezone(ZoneInfo(zone)) for t in cron.iterate_ticks("*/30 9 3 10 *", zone, after)
    )
    assert [f"{tick:%Y %H:%M}" for tick in islice(local_ticks, 2)] == ["2027 09:00", "2027 09:30"]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Australia/Lord_Howe", "2030-04-06"),
        ("Australia/Lord_Howe", "2030-10-05"),
        ("Pacific/Chatham", "2030-04-06"),
        ("Pacific/Chatham", "2030-09-28"),
        ("America/Santiago", "2030-04-06"),
        ("America/Santiago", "2030-09-07"),
        ("America/Havana", "2030-11-02"),
        ("Antarctica/Troll", "2030-10-26"),
    ],
)
def test_wildcard_ticks_equal_a_scan_of_every_minute(zone, day):
    start = datetime.fromisoformat(f"{day}T00:00Z")
    instants = [start + timedelta(minutes=count) for count in range(1, 48 * 60)]
    local_times = [(instant, instant.astimezone(ZoneInfo(zone))) for instant in instants]
    for hour in (0, 1, 2, 3, 9, 23):
        expected = [at for at, local in local_times if local.hour == hour and not local.minute % 20]
        actual = cron.iterate_ticks(f"*/20 {hour} * * *", zone, start)
        assert list(islice(actual, len(expected))) == expected
        for previous, following in pairwise(expected):
            assert next(cron.iterate_ticks(f"*/20 {hour} * * *", zone, previous)) == following


def test_wildcard_that_matches_only_skipped_times_has_no_ticks():
    assert list_ticks("*/30 2 * 3 0L", "01-01 00:00", 1) == []


def test_iteration_resumed_from_any_tick_yields_the_same_ticks():
    random = Random(1)
    for _ in range(150):
        minute, hour = (
            random.choice(["0", "*/20", "15,45"]),
            random.choice(["*", "0", "1-3", "*/2"]),
        )
        expression = f"{minute} {hour} * * *"
        zone = random.choice(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
        day = random.choice(["03-30", "04-06", "09-07", "10-05", "10-26"])
        after = datetime.fromisoformat(f"2030-{day}T12:00Z") + timedelta(hours=random.random() * 14)
        for tick in islice(cron.iterate_ticks(expression, zone, after), 12):
            assert next(cron.iterate_ticks(expression, zone, after)) == tick > after
            after = tick


def test_whitespace_and_case_are_normalized():
    assert cron.validate_expression(" 0\t9  * * Mon-Fri\n", NOW) == "0 9 * * Mon-Fri"
    assert cron.validate_expression("@Daily", NOW) == "0 0 * * *"
    assert cron.validate_timezone(" america/new york") == "America/New_York"


@pytest.mark.parametrize(
    "text",
    [
        "daily",
        "* * * * * *",
        "60 * * * *",
        "0 0 30 2 *",
        "*/0 * * * *",
        "² * * * *",
        "0 0 */31 2 1#5",
    ],
)
def test_invalid_expression_is_rejected(text):
    with pytest.raises(ValidationError, match="cron"):
        cron.validate_expression(text, NOW)
