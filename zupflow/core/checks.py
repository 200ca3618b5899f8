"""Request and response schemas of the server-side checks that precede a manifest's changes."""

from typing import Annotated

from msgspec import Meta, Struct

from zupflow.core.chat.providers import Credentials, ProviderName
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput, Token, Url

SecretName = Annotated[
    str,
    Meta(
        pattern=json_codec.register_pattern(
            r"^(mc|ins|conn|flow|app)_[0-9a-f]{26}(/[a-zA-Z0-9_-]{1,40})?$",
            "Give the id of what holds the secret, such as mc_… or conn_…/token.",
        ),
        description="A model connection's or installation's id, a connection's id with /token or "
        "/secret, a connection's or flow's id with / and a credential's name, or the name of an "
        "app's OAuth client's secret.",
    ),
]


class SecretCheck(ApiInput):
    """A request to compare `secret` with the stored secret `name`."""

    name: SecretName
    secret: Token


class UrlCheck(ApiInput):
    """A request to check whether the outbound rules allow `url`."""

    url: Url


class NewConnectionCheck(ApiInput):
    """A request to check whether a new chat connection could have `credentials`."""

    provider: ProviderName
    credentials: Credentials = {}


class ConnectionChangeCheck(ApiInput):
    """A request to check whether a chat connection could change to `credentials`."""

    credentials: Credentials = {}


class Verdict(Struct):
    """The result of a check. `reason` explains a failure, and `field` names its cause."""

    ok: bool
    reason: str | None = None
    field: str | None = None
