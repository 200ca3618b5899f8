"""The credentials and capabilities that a channel provider declares, and their validation."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import Token
from zupflow.core.spelling import suggest_spelling

WEB_CHAT_PROVIDER = "web"
"""The name that is reserved for web chat. A provider with this name never posts replies."""

_OPTIONAL_STRING_SCHEMA = {"anyOf": [{"type": "string"}, {"type": "null"}]}

ProviderName = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=200,
        description="A built-in channel provider, or one that this server has added.",
        extra_json_schema={
            "anyOf": [
                {"enum": ["slack", "telegram", "whatsapp", WEB_CHAT_PROVIDER]},
                {"type": "string"},
            ]
        },
    ),
]
Credentials = Annotated[
    dict[str, Any],  # `parse_credentials` checks the values, because its errors name the key.
    Meta(
        title="Credentials",
        description="The credentials that the connection's provider declares, by name.",
        extra_json_schema={
            "properties": dict.fromkeys(("bot_token", "signing_secret"), _OPTIONAL_STRING_SCHEMA),
            "additionalProperties": _OPTIONAL_STRING_SCHEMA,
        },
    ),
]


class ChannelProviderSpec(Struct, frozen=True, kw_only=True):
    """A channel provider of this server, with the credentials that its connections need."""

    name: str
    label: str
    token_credentials: tuple[str, ...]  # authenticate calls to the provider
    secret_credentials: tuple[str, ...]  # authenticate the provider's webhook requests
    posts_replies: bool
    registers_webhook: bool  # Zupflow generates the secret, and registers the webhook or polls
    has_handshake: bool
    webhook_help: str

    @property
    def credential_names(self) -> tuple[str, ...]:
        """The names of all credentials, in the order in which a form shows them."""
        return tuple(dict.fromkeys(self.token_credentials + self.secret_credentials))

    def validate_credential_names(self, names: Collection[str], *, require_all: bool) -> None:
        """Check that the provider declares each of `names`.

        Raises:
            ValidationError: A name is not declared or, with `require_all`, one is missing.
        """
        declared = self.credential_names
        if names and not declared:
            raise ValidationError.from_field(
                "credentials", f"A {self.name} connection takes no credentials."
            )
        for name in names:
            if name not in declared:
                raise ValidationError.from_field(
                    f"credentials.{name[:100]}",
                    f"Unknown credential. A {self.name} connection takes {', '.join(declared)}.",
                )
        for name in declared if require_all else ():
            if name not in names:
                raise ValidationError.from_field(f"credentials.{name}", "This field is required.")

    def parse_credentials(self, credentials: Credentials, *, require_all: bool) -> dict[str, str]:
        """Return the non-null values of `credentials` without surrounding whitespace.

        Raises:
            ValidationError: `validate_credential_names` fails, or a value is not a `Token`.
        """
        provided = {name: value for name, value in credentials.items() if value is not None}
        self.validate_credential_names(provided, require_all=require_all)
        for name, value in provided.items():
            try:
                msgspec.convert(value, Token)
            except msgspec.ValidationError as error:
                message = json_codec.format_validation_message(str(error))
                raise ValidationError.from_field(f"credentials.{name}", message) from None
        return {name: value.strip() for name, value in provided.items()}

    def unpack_credentials(self, token: str, secret: str) -> dict[str, str]:
        """Return the credentials, by name, that `pack_credentials` put in `token` and `secret`."""
        return _unpack_group(self.token_credentials, token) | _unpack_group(
            self.secret_credentials, secret
        )


def get_provider_spec(specs: Sequence[ChannelProviderSpec], name: str) -> ChannelProviderSpec:
    """Return the member of `specs` called `name`, or raise `ValidationError` for `provider`."""
    for spec in specs:
        if spec.name == name:
            return spec
    names = [spec.name for spec in specs]
    hint = suggest_spelling(name, names, f"Use one of: {', '.join(names)}.")
    raise ValidationError.from_field(
        "provider", f"This server has no channel provider {name!r}. {hint}"
    )


def pack_credentials(names: Sequence[str], credentials: Mapping[str, str]) -> str:
    """Return the `token` or `secret` argument of a provider that declares `names` for it.

    A single credential is passed as it is, and several as a JSON object keyed by name.
    """
    if len(names) == 1:
        return credentials[names[0]]
    return json_codec.encode({name: credentials[name] for name in names})


def _unpack_group(names: Sequence[str], packed: str) -> dict[str, str]:
    if not names or not packed:
        return {}
    if len(names) == 1:
        return {names[0]: packed}
    try:
        return msgspec.json.decode(packed, type=dict[str, str])
    except msgspec.DecodeError:  # It was stored when the provider declared a single credential.
        return {}
