"""Amounts of US dollars: decimal strings in the API, and integers in arithmetic.

The integer unit is 10^-15 USD, so that any price per million tokens with up to nine decimal places
is a whole number of units per token. No operation rounds.
"""

from typing import Annotated

from msgspec import Meta

from zupflow.core.formats import json_codec

_DECIMAL_PLACES = 15
UNITS_PER_MICRODOLLAR = 10**9

_AMOUNT_PATTERN = json_codec.register_pattern(
    r"^[0-9]{1,9}(\.[0-9]{1,15})?$(?!\n)",
    'Use a decimal string in USD, such as "25.50", with up to 9 digits before the point and 15 '
    "after it.",
)
Amount = Annotated[str, Meta(pattern=_AMOUNT_PATTERN)]


def parse_amount(amount: str) -> int:
    """Return the decimal string `amount` in integer units."""
    whole, _, fraction = amount.partition(".")
    return int(whole + fraction.ljust(_DECIMAL_PLACES, "0"))


def format_amount(units: int) -> str:
    """Return the non-negative `units` as a decimal string, with no exponent or trailing zero."""
    whole, fraction = divmod(units, 10**_DECIMAL_PLACES)
    return f"{whole}.{fraction:0{_DECIMAL_PLACES}}".rstrip("0").removesuffix(".")
