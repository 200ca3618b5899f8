"""A model's prices, and the cost of the tokens that a request used."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from zupflow.core.agents.turns import Usage
from zupflow.core.formats import json_codec
from zupflow.core.formats.money import format_amount, parse_amount
from zupflow.core.records import ApiInput, Json

_PRICE_PATTERN = json_codec.register_pattern(
    r"^[0-9]{1,6}(\.[0-9]{1,9})?$(?!\n)",
    'Use a decimal string in USD per million tokens, such as "2.50", with up to 6 digits before '
    "the point and 9 after it.",
)
Price = Annotated[str, Meta(pattern=_PRICE_PATTERN)]


class Prices(ApiInput, omit_defaults=True):
    """USD per million tokens. `cached_input` defaults to `input`, and `cache_write` to 1.25x."""

    input: Price
    output: Price  # also for reasoning tokens
    cached_input: Price | None = None
    cache_write: Price | None = None


def get_token_price(price: str) -> int:
    """Return the cost of one token at `price`, in the integer units of `money`."""
    return parse_amount(price) // 1_000_000


def get_max_input_price(prices: Prices) -> int:
    """Return the most that one input token can cost, whether or not it is cached."""
    cached_price = get_token_price(prices.cached_input or "0")
    return max(get_token_price(prices.input), cached_price, _get_cache_write_price(prices))


def _get_cache_write_price(prices: Prices) -> int:
    if prices.cache_write:
        return get_token_price(prices.cache_write)
    return get_token_price(prices.input) * 5 // 4


def apply_cache_duration(prices: Prices | None, options: Json) -> Prices | None:
    """Return `prices` for a model's `options`. A write to a one-hour cache costs twice `input`."""
    cache_control = options.get("cache_control")
    has_long_cache = isinstance(cache_control, dict) and cache_control.get("ttl") == "1h"
    if not (prices and has_long_cache) or prices.cache_write:
        return prices
    return replace(prices, cache_write=format_amount(2 * parse_amount(prices.input)))


def price_usage(usage: Usage, prices: Prices | None) -> Usage:
    """Return `usage` with its `cost` at `prices`. The cost is None without prices."""
    if not prices:
        return usage if usage.cost is None else replace(usage, cost=None)
    cached_tokens = min(usage.cached_tokens, usage.input_tokens)
    written_tokens = min(usage.cache_write_tokens, usage.input_tokens - cached_tokens)
    units = (
        (usage.input_tokens - cached_tokens - written_tokens) * get_token_price(prices.input)
        + cached_tokens * get_token_price(prices.cached_input or prices.input)
        + written_tokens * _get_cache_write_price(prices)
        + usage.output_tokens * get_token_price(prices.output)
    )
    return replace(usage, cost=format_amount(units))
