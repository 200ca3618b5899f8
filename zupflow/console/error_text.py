"""Rewords the API's error messages for display in forms."""

import re
from collections.abc import Mapping

from zupflow.core.errors import ZupflowError

# Applied in order. Each pattern may match a whole message or one of its sentences.
_REPLACEMENTS = (
    (r"Expected `str` of length <= (\d+)\.", r"Use at most \1 characters."),
    (r"Expected `str` of length >= 1\.", "Fill this in."),
    (r"Expected `str` of length >= (\d+)\.", r"Use at least \1 characters."),
    (r"Expected `(?:array|object)` of length >= (\d+)\.", r"Choose at least \1."),
    (r"Expected `(?:array|object)` of length <= (\d+)\.", r"Use at most \1 entries."),
    (r"Expected `(?:int|float)` >= (.*)\.", r"Use a number of at least \1."),
    (r"Expected `(?:int|float)` <= (.*)\.", r"Use a number of at most \1."),
    (r"Expected `(?:int|float)` > (.*)\.", r"Use a number above \1."),
    (r"Expected `(?:int|float)` < (.*)\.", r"Use a number below \1."),
    (r"Expected `int[^`]*`, got.*", "Use a whole number."),
    (r"Expected `float[^`]*`, got.*", "Use a number."),
    (r"Expected `object[^`]*`, got.*", 'Write a JSON object, such as {"name": "value"}.'),
    (r"Expected `str[^`]*`, got.*", "Use text. In JSON, put it in double quotes."),
    (r"Invalid RFC3339 encoded .*|Expected `datetime.*", "Choose a date and a time."),
    (r"^Expected `(?:str|int|float|bool|array|object)\b.*", "This value is not in a valid format."),
    (r"Invalid enum value .*", "Choose one of the options."),
    (r"Send valid JSON in UTF-8 \((?:JSON is malformed: )?(.*)\)", r"This is not valid JSON: \1"),
    (r" Read the run's pending_approvals\.", ""),
    (
        r"(was not found)(?: in (?:workspace '\w+'|the \w+ environment))?\.",
        r"\1. It may have been deleted.",
    ),
    (r"Give either cron or run_at.*", "Enter a cron expression, or choose a date and a time."),
    (r"Set `enabled` first\.", "Edit it and tick Enabled first."),
    (r"Pass overlap_seconds: 0\.", "Wait until one of them expires."),
    (r"Pass next_cursor back unchanged\.", "Go back to the start of the list."),
    (r"its (?:max_queued_runs|requests_per_second)\.", "its limit under Budgets."),
)
_FIELD_NAME = re.compile(r"(?<![\w`'\"./])[a-z]+(?:_[a-z]+)+(?![\w`'\"])")


def reword_message(message: str, labels: Mapping[str, str]) -> str:
    """Return `message` without validator terms, and with `labels` for the field names in it."""
    for pattern, replacement in _REPLACEMENTS:
        message = re.sub(pattern, replacement, message)
    return _FIELD_NAME.sub(lambda name: labels.get(name[0], name[0]), message)


def describe_error(error: ZupflowError, labels: Mapping[str, str] | None = None) -> str:
    """Return the text that a page shows for `error`. `labels` maps field names to their labels."""
    labels = labels or {}
    for path, message in error.fields.items():
        if error.message == f"{path}: {message}":
            prefix = "" if path == "body" else f"{get_label(path, labels)}: "
            return prefix + reword_message(message, labels)
    return reword_message(error.message, labels)


def get_label(path: str, labels: Mapping[str, str]) -> str:
    """Return the label of the field at `path`, or else one derived from the path."""
    name, _, key = re.sub(r"\[[^]]*\]", "", path).partition(".")
    derived = re.sub(r"_id(s?)$", r"\1", name).replace("_", " ").capitalize()
    return labels.get(path) or (f"{derived} ({key})" if key else derived)
