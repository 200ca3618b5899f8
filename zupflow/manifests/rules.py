"""Client-side checks of the cross-field rules that the server enforces.

A validator raises `ValidationError`, and normalizes values to the form that the server stores.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import msgspec

from zupflow.core import schedules
from zupflow.core.agents.models import validate_options, validate_provider_access
from zupflow.core.agents.output_schemas import validate_output_schema
from zupflow.core.agents.records import validate_granted_tools
from zupflow.core.chat import connections
from zupflow.core.chat.providers import ChannelProviderSpec, get_provider_spec
from zupflow.core.errors import ValidationError
from zupflow.core.flows.records import FlowCredential, NewFlowCredential
from zupflow.core.policy import ToolLevelsChange
from zupflow.core.runs.context.context_templates import validate_context_template
from zupflow.core.segments.conditions import SegmentCondition
from zupflow.core.tools.connect import NewOAuthClient
from zupflow.manifests.entries import ManifestEntry
from zupflow.manifests.openapi_apps import load_and_validate_app

_OAUTH_SERVER_FIELDS = ("issuer", "authorization_url", "token_url")


def _validate_model_access(model: ManifestEntry) -> None:
    validate_provider_access(
        model.fields["provider"], model.fields["base_url"], has_key="api_key" in model.secrets
    )


def _validate_model_options(model: ManifestEntry) -> None:
    validate_options(model.fields["provider"], model.fields["options"])


def _validate_app_token(app: ManifestEntry) -> None:
    if app.fields["auth"] == "none" and app.secrets:
        raise ValidationError.from_field(
            "token", "This app's auth is none, so leave the token out."
        )
    if app.fields["auth"] == "token" and app.fields["shared"] and not app.secrets:
        raise ValidationError.from_field("token", "A shared app has one token. Give it.")


def _validate_app_policy(app: ManifestEntry) -> None:
    app.fields["repeatable"] = sorted({*(app.fields["repeatable"] or ())})
    app.fields["rules"] = app.fields["rules"] or []
    ToolLevelsChange(rules=app.fields["rules"]).validate_fields()


def _validate_app_oauth(app: ManifestEntry) -> None:
    auth = app.fields["auth"]
    for client in app.parts.get("oauth_client", {}).values():
        if auth not in ("oauth2", "mcp_oauth"):
            raise ValidationError.from_field(
                "oauth_client", f"An app with auth {auth} needs no OAuth client."
            )
        # An invalid field is already reported, and is absent from `fields`.
        if auth == "oauth2" and all(
            client.fields.get(name, "") is None for name in _OAUTH_SERVER_FIELDS
        ):
            message = "Give an issuer, or authorization_url and token_url."
            raise ValidationError.from_field("oauth_client", message)


def _validate_oauth_client(client: ManifestEntry) -> None:
    try:  # An invalid secret is already reported, and is empty here.
        NewOAuthClient(**client.fields, client_secret="given" if client.secrets else None)
    except ValueError as error:
        raise ValidationError.from_field("", f"{error}.") from None


def _validate_agent_template(agent: ManifestEntry) -> None:
    if source := agent.fields["context_template"]:
        validate_context_template(source)


def _validate_agent_schema(agent: ManifestEntry) -> None:
    if (schema := agent.fields["output_schema"]) is not None:
        validate_output_schema(schema, "output_schema")


def _validate_agent_fallbacks(agent: ManifestEntry) -> None:
    names = [agent.fields["model_id"], *agent.fields["fallback_model_ids"]]
    if len({*names}) < len(names):
        message = "Must not repeat a model, or contain the agent's model."
        raise ValidationError.from_field("fallback_model_ids", message)


def validate_grant(entry: ManifestEntry, app: ManifestEntry | None) -> None:
    """Raise `ValidationError` if the grant `entry` is invalid for the tool levels of `app`."""
    if (tools := entry.fields.get("tools")) is None:
        return
    levels = app.fields.get("levels", {}) if app else {}
    validate_granted_tools(entry.fields, [tool for tool in tools if levels.get(tool) == "deny"])


def _validate_credential(entry: ManifestEntry) -> None:
    normalized = FlowCredential.from_request(
        entry.name, NewFlowCredential(secret="", **entry.fields)
    )
    entry.fields = {name: getattr(normalized, name) for name in entry.fields}


def validate_connection_provider(
    entry: ManifestEntry, specs: Sequence[ChannelProviderSpec]
) -> ChannelProviderSpec:
    """Check a connection `entry` against its provider among the server's `specs`, and return it."""
    spec = get_provider_spec(specs, entry.fields["provider"])
    spec.validate_credential_names(entry.secrets, require_all=True)
    if not entry.is_invalid:
        connections.validate_origins(entry.fields, posts_replies=spec.posts_replies)
    return spec


def _validate_connection_access_lists(entry: ManifestEntry) -> None:
    entry.fields |= connections.validate_sender_lists(entry.fields)


def _validate_connection_origins(entry: ManifestEntry) -> None:
    entry.fields |= connections.validate_origins(entry.fields, posts_replies=False)


def _validate_schedule(entry: ManifestEntry) -> None:
    now = datetime.now(UTC)
    if bool(entry.fields["agent_id"]) == bool(entry.fields["flow_id"]):
        raise ValidationError.from_field("agent", "Give either `agent` or `flow`.")
    placeholder_fields = {"id": "", "workspace_id": "", "name": entry.name, "created_at": now}
    normalized = schedules.validate_schedule(
        msgspec.convert(entry.fields | placeholder_fields, schedules.Schedule), now
    )
    entry.fields |= {
        "cron": normalized.cron,
        "run_at": normalized.run_at,
        "timezone": normalized.timezone,
    }


def _validate_segment(entry: ManifestEntry) -> None:
    SegmentCondition(entry.fields["condition"])


VALIDATORS_BY_KIND: dict[str, tuple[Callable[[ManifestEntry], None], ...]] = {
    "model": (_validate_model_access, _validate_model_options),
    "app": (load_and_validate_app, _validate_app_token, _validate_app_policy, _validate_app_oauth),
    "agent": (_validate_agent_template, _validate_agent_schema, _validate_agent_fallbacks),
    "oauth_client": (_validate_oauth_client,),
    "credential": (_validate_credential,),
    "connection": (
        _validate_connection_access_lists,
        _validate_connection_origins,
    ),
    "segment": (_validate_segment,),
    "schedule": (_validate_schedule,),
}
