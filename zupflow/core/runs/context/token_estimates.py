"""Converting a model's context window from tokens to characters, without a tokenizer."""

from msgspec import Struct

from zupflow.core.agents.models import Model

DEFAULT_CONTEXT_TOKENS = 128_000
"""Assumed for a model without `context_tokens`. A smaller window is found by an overflow."""

CHARACTERS_PER_TOKEN = 4
_DEFAULT_OUTPUT_TOKENS = 8192
_INPUT_RATIO = 0.9  # the margin for an error of the estimate
# The prior keeps a provider's fixed overhead on a short request from distorting the ratio.
_PRIOR_CHARACTERS, _PRIOR_TOKENS = 8000, 2200


class TokenSample(Struct, frozen=True):
    """The size of a request in `characters`, and the input `tokens` that its provider reported."""

    characters: int = 0
    tokens: int = 0


def get_context_tokens(model: Model) -> int:
    """Return the context window of `model`."""
    return model.context_tokens or DEFAULT_CONTEXT_TOKENS


def get_output_reserve(model: Model) -> int:
    """Return the tokens of the context window of `model` that are kept free for its response."""
    context_tokens = get_context_tokens(model)
    if model.max_output_tokens:
        return min(model.max_output_tokens, context_tokens // 2)
    return min(_DEFAULT_OUTPUT_TOKENS, context_tokens // 4)


def compute_request_limit(model: Model, sample: TokenSample) -> int:
    """Return the characters of the largest request to `model`, extrapolated from `sample`."""
    input_tokens = (get_context_tokens(model) - get_output_reserve(model)) * _INPUT_RATIO
    # Some servers report no usage, or only the tokens that were not cached.
    sample_tokens = max(sample.tokens, sample.characters / CHARACTERS_PER_TOKEN)
    ratio = (sample.characters + _PRIOR_CHARACTERS) / (sample_tokens + _PRIOR_TOKENS)
    return int(sample.characters + (input_tokens - sample_tokens) * ratio)
