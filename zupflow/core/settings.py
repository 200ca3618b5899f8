"""The server's settings. Each is read from `ZUPFLOW_` followed by its name in upper case."""

import base64
import difflib
import ipaddress
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_origin

import msgspec
from msgspec import Meta, Struct

from zupflow.core.errors import StartupError
from zupflow.core.formats import json_codec
from zupflow.core.outbound import OutboundRules
from zupflow.core.tracing.settings import TracingSettings, read_tracing_settings

ENV_PREFIX = "ZUPFLOW_"
HttpUrl = Annotated[
    str,
    Meta(
        pattern=json_codec.register_pattern(
            r"^https?://[^\s/?#]+[^\s?#]*$",
            "Use a whole URL with no query, such as https://example.com.",
        )
    ),
]
Days = Annotated[float, Meta(gt=0, le=36_500)]
_ADDRESS = re.compile(r".+:(\d{1,5})")


class Settings(Struct, frozen=True, kw_only=True):
    """Validated settings. Construction raises `StartupError` for an invalid value."""

    database: str = "zupflow.db"
    listen: str = "127.0.0.1:8080"
    public_url: HttpUrl | None = None
    secret_key: str | None = None
    previous_secret_key: str | None = None  # only while the key is being changed
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    trusted_proxies: tuple[str, ...] = ()

    identity: Literal["local", "oidc"] = "local"
    oidc_issuer: HttpUrl | None = None
    oidc_audience: str | None = None
    oidc_client_id: str | None = None  # for the Console's sign-in, where it is not the audience
    oidc_client_secret: str | None = None
    oauth_client_metadata_url: HttpUrl | None = None  # a copy that providers can reach
    session_hours: Annotated[float, Meta(gt=0, le=24 * 90)] = 12

    model_provider: Literal["providers", "scripted", "none"] = "providers"
    outbound_allow: tuple[str, ...] = ()
    outbound_public: bool = True

    channel_provisioner: Literal["slack", "scripted", "none"] = "slack"
    slack_api_url: HttpUrl = "https://slack.com/api"
    telegram_api_url: HttpUrl = "https://api.telegram.org"
    whatsapp_api_url: HttpUrl = "https://graph.facebook.com/v23.0"

    lease_seconds: Annotated[float, Meta(ge=1, le=3600)] = 30
    poll_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 1
    shutdown_seconds: Annotated[float, Meta(ge=0, le=3600)] = 20
    run_capacity: Annotated[int, Meta(ge=1, le=1_000_000)] = 2000
    run_memory_mib: Annotated[int, Meta(ge=1, le=1_000_000)] = 512
    knowledge_cache_mib: Annotated[int, Meta(ge=1, le=1_000_000)] = 1024
    max_wait_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 900
    polling_capacity: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000
    discovery_seconds: Annotated[float, Meta(ge=1)] = 3600

    objects_dir: str | None = None
    metrics_token: Annotated[str, Meta(min_length=16)] | None = None
    retain_runs_days: Days | None = None
    retain_transcripts_days: Days | None = None
    retain_audit_days: Days | None = None
    retain_deliveries_days: Days = 30

    tracing: TracingSettings | None = None  # from the `OTEL_*` variables

    def __post_init__(self) -> None:
        if self.database == ":memory:":
            raise create_setting_error("database", ":memory: is not supported. Use a file's path.")
        address = _ADDRESS.fullmatch(self.listen)
        if not address or int(address[1]) > 65535:
            raise create_setting_error("listen", "Use host:port, such as 127.0.0.1:8080.")
        for name in ("secret_key", "previous_secret_key"):
            if (key := getattr(self, name)) is not None:
                parse_key(key, name)
        try:
            OutboundRules(self.outbound_allow)
        except ValueError as error:
            raise create_setting_error("outbound_allow", str(error)) from None
        for name in ("oidc_issuer", "oidc_audience"):
            if self.identity == "oidc" and not getattr(self, name):
                raise create_setting_error(name, "Set it, since ZUPFLOW_IDENTITY is oidc.")
        for proxy in self.trusted_proxies:
            try:
                ipaddress.ip_network(proxy, strict=False)
            except ValueError:
                raise create_setting_error(
                    "trusted_proxies", f"{proxy} is not an IP address or CIDR."
                ) from None

    @property
    def objects_path(self) -> str:
        """The directory of the local object store."""
        return self.objects_dir or f"{self.database}.objects"

    def __repr__(self) -> str:
        return "Settings(...)"  # the key and the database's URL are secrets

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> "Settings":
        """Return the settings in `environ`. Raise `StartupError` for an invalid value or name."""
        _reject_misspelled_settings(environ)
        values: dict[str, Any] = {"tracing": read_tracing_settings(environ)}
        for field in msgspec.structs.fields(cls):
            text = environ.get(ENV_PREFIX + field.name.upper(), "").strip()
            if text and field.name != "tracing":
                values[field.name] = _parse_setting(field, text)
        return cls(**values)


def _reject_misspelled_settings(environ: Mapping[str, str]) -> None:
    """Reject near misses only, because clients and Kubernetes also use the prefix."""
    setting_names = {name.upper() for name in Settings.__struct_fields__} - {"TRACING"}
    provided_names = {
        name.removeprefix(ENV_PREFIX) for name in environ if name.startswith(ENV_PREFIX)
    }
    for name in sorted(provided_names - setting_names):
        close_matches = difflib.get_close_matches(name.upper(), setting_names, n=1, cutoff=0.8)
        if close_matches and close_matches[0] not in provided_names:
            raise StartupError(
                f"{ENV_PREFIX}{name} is not a setting. Did you mean {ENV_PREFIX}{close_matches[0]}?"
            )


def create_setting_error(name: str, hint: str) -> StartupError:
    """Return the error for the invalid setting `name`, with `hint` as its explanation."""
    return StartupError(f"{ENV_PREFIX}{name.upper()} is not valid. {hint}")


def parse_key(text: str, setting: str = "secret_key") -> bytes:
    """Decode the base64 key `text`. Raise `StartupError` for `setting` unless it has 32 bytes."""
    try:
        key = base64.b64decode(text.strip(), altchars=b"-_", validate=True)
    except ValueError:
        key = b""
    if len(key) != 32:
        raise create_setting_error(
            setting, "Use 32 bytes in base64, as from `openssl rand -base64 32`."
        )
    return key


def _parse_setting(field: msgspec.structs.FieldInfo, text: str) -> Any:
    origin = get_origin(field.type)
    value = [part.strip() for part in text.split(",") if part.strip()] if origin is tuple else text
    if origin is Literal:
        value = text.lower()
    try:
        return msgspec.convert(value, field.type, strict=False)
    except msgspec.ValidationError as error:
        hint = json_codec.format_validation_message(str(error))
        if origin is Literal:
            hint = f"Use one of: {', '.join(field.type.__args__)}."
        raise create_setting_error(field.name, hint) from None
