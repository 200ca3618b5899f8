"""Model connections (an organization's provider accounts), models, and their validation."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core.agents.prices import Prices
from zupflow.core.agents.turns import Turn
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import ModelConnectionId, ModelId
from zupflow.core.records import ApiInput, Json, Name, Token, Url

Provider = Literal["openai", "anthropic", "openrouter", "openai_compatible"]
OutputTokens = Annotated[int, Meta(ge=1, le=1_000_000)]
ContextTokens = Annotated[int, Meta(ge=512, le=100_000_000)]
InputTypes = list[Literal["image", "pdf"]]

BASE_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
DEFAULT_OUTPUT_TOKENS = 8192  # reserved for a response, in addition to any thinking budget
MAX_OPTIONS_BYTES = 16 * 1024
RESERVED_OPTIONS = frozenset(
    {
        # Fields that the adapters set.
        *("model", "messages", "input", "instructions", "system", "tools", "functions"),
        *("stream", "stream_options", "store", "n"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens"),
        # Fields that store state or run tools at the provider, bypassing the policy.
        *("previous_response_id", "conversation", "background", "prompt", "mcp_servers"),
    }
)
# Anthropic's option, and OpenRouter's.
THINKING_BUDGET_FIELDS = {"thinking": "budget_tokens", "reasoning": "max_tokens"}
_UNSUPPORTED_ANTHROPIC_OPTIONS = frozenset({"temperature", "top_p", "top_k"})


class NewModelConnection(ApiInput):
    provider: Provider
    api_key: Token | None = None
    base_url: Url | None = None
    name: Name | None = None


class ModelConnectionChange(ApiInput):
    api_key: Token | UnsetType = UNSET
    name: Name | UnsetType = UNSET


class ModelConnection(Struct, kw_only=True):
    id: ModelConnectionId
    name: str
    provider: Provider
    base_url: str | None
    created_at: datetime


class NewModel(ApiInput):
    connection_id: ModelConnectionId
    name: Name
    max_output_tokens: OutputTokens | None = None
    context_tokens: ContextTokens | None = None  # null takes it from the provider's model list
    options: Json = {}  # additional provider-specific request fields
    input_types: InputTypes | None = None  # accepted besides text; null uses the provider's default
    prices: Prices | None = None


class ModelChange(ApiInput):
    name: Name | UnsetType = UNSET
    max_output_tokens: OutputTokens | UnsetType | None = UNSET
    context_tokens: ContextTokens | UnsetType | None = UNSET
    options: Json | UnsetType = UNSET
    input_types: InputTypes | UnsetType | None = UNSET
    prices: Prices | UnsetType | None = UNSET


class Model(Struct, kw_only=True):
    id: ModelId
    connection_id: ModelConnectionId
    name: str
    max_output_tokens: int | None
    context_tokens: int | None = None  # null if the context window is unknown
    options: Json
    input_types: InputTypes | None = None
    prices: Prices | None = None
    created_at: datetime


class AvailableModel(Struct, frozen=True):
    """A model that a provider serves. Some providers report only its name."""

    name: str
    context_tokens: int | None = None
    max_output_tokens: int | None = None
    retires_on: str | None = None  # a date


def get_input_types(model: Model, provider: Provider) -> InputTypes:
    """Return what `model` accepts besides text. Many compatible servers silently ignore a PDF."""
    if model.input_types is not None:
        return model.input_types
    return ["image"] if provider == "openai_compatible" else ["image", "pdf"]


def validate_provider_access(provider: Provider, base_url: str | None, *, has_key: bool) -> None:
    """Raise `ValidationError` if `provider` lacks the `base_url` or key that it requires."""
    if provider == "openai_compatible" and not base_url:
        raise ValidationError.from_field(
            "base_url", "Required for openai_compatible, such as https://host/v1."
        )
    if provider != "openai_compatible" and not has_key:
        raise ValidationError.from_field("api_key", f"Required for the provider {provider}.")


def validate_options(provider: Provider, options: Json) -> None:
    """Raise `ValidationError` if `options` are too large, reserved, or rejected by `provider`."""
    json_codec.validate_value("options", options, MAX_OPTIONS_BYTES)
    for name in options:
        if name in RESERVED_OPTIONS:
            hint = "Set max_output_tokens on the model." if "tokens" in name else "Remove it."
            raise ValidationError.from_field(
                f"options.{name}", f"Zupflow controls this field. {hint}"
            )
        if provider == "anthropic" and name in _UNSUPPORTED_ANTHROPIC_OPTIONS:
            raise ValidationError.from_field(
                f"options.{name}", "Anthropic's API rejects this option. Remove it."
            )


def get_thinking_budget(options: Json) -> int:
    """Return the tokens that a model's `options` set aside for reasoning, or 0 if they set none."""
    for option_name, field_name in THINKING_BUDGET_FIELDS.items():
        option = options.get(option_name)
        if isinstance(option, dict) and isinstance(budget := option.get(field_name), int):
            return max(budget, 0)
    return 0


def get_output_limit(turn: Turn) -> int:
    """Return the output tokens that a budget reserves for `turn`."""
    return turn.max_output_tokens or DEFAULT_OUTPUT_TOKENS + get_thinking_budget(turn.options)
