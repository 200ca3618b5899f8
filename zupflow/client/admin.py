"""Client resources for tenants, access, webhooks and operator controls."""

from typing import Any

import msgspec

from zupflow.client.operations import (
    NO_CONTENT,
    ApiResource,
    M,
    Operation,
    define_call,
    define_download,
    define_list,
)
from zupflow.client.session import ClientSession
from zupflow.core import webhooks
from zupflow.core.maintenance import Export
from zupflow.core.records import PageQuery
from zupflow.core.tenancy import access, controls, members, tenants
from zupflow.core.tenancy.budgets import Budget, BudgetBalance, BudgetStatus
from zupflow.core.tenancy.members import Invitation, Member
from zupflow.core.tenancy.tenants import Workspace
from zupflow.core.tenancy.usage import UsageFilter, UsageQuery, UsageRow
from zupflow.core.webhooks import Delivery, Webhook, WebhookWithSecret


class OrganizationResource(ApiResource[M]):
    get = define_call("GET O", tenants.Organization)
    update = define_call("PATCH O", tenants.Organization, tenants.OrganizationChange)


class WorkspacesResource(ApiResource[M]):
    create = define_call("POST O/workspaces", Workspace, tenants.NewWorkspace)
    list = define_list("GET O/workspaces", Workspace, tenants.WorkspaceQuery)
    get = define_call("GET /v1/workspaces/{id}", Workspace).by_id()
    update = define_call("PATCH /v1/workspaces/{id}", Workspace, tenants.WorkspaceChange).by_id()
    delete = define_call("DELETE /v1/workspaces/{id}", NO_CONTENT).by_id()


class ApiKeysResource(ApiResource[M]):
    create = define_call("POST O/api-keys", access.CreatedApiKey, access.NewApiKey)
    list = define_list("GET O/api-keys", access.ApiKey, PageQuery)
    get = define_call("GET O/api-keys/{id}", access.ApiKey).by_id()
    delete = define_call("DELETE O/api-keys/{id}", NO_CONTENT).by_id()


class MembersResource(ApiResource[M]):
    list = define_list("GET O/members", Member, PageQuery)
    get = define_call("GET O/members/{id}", Member).by_id()
    update = define_call("PATCH O/members/{id}", Member, members.MemberChange).by_id()
    delete = define_call("DELETE O/members/{id}", NO_CONTENT).by_id()


class InvitationsResource(ApiResource[M]):
    create = define_call("POST O/invitations", Invitation, members.NewInvitation)
    list = define_list("GET O/invitations", Invitation, PageQuery)
    get = define_call("GET O/invitations/{id}", Invitation).by_id()
    delete = define_call("DELETE O/invitations/{id}", NO_CONTENT).by_id()


class WebhooksResource(ApiResource[M]):
    create = define_call("POST O/webhooks", WebhookWithSecret, webhooks.NewWebhook)
    list = define_list("GET O/webhooks", Webhook, PageQuery)
    get = define_call("GET O/webhooks/{id}", Webhook).by_id()
    update = define_call("PATCH O/webhooks/{id}", Webhook, webhooks.WebhookChange).by_id()
    delete = define_call("DELETE O/webhooks/{id}", NO_CONTENT).by_id()
    rotate_secret = define_call(
        "POST O/webhooks/{id}/rotate-secret", WebhookWithSecret, webhooks.SecretRotation
    ).by_id()
    test = define_call("POST O/webhooks/{id}/test", Delivery).by_id()
    deliveries = define_list(
        "GET O/webhooks/{id}/deliveries", Delivery, webhooks.DeliveryQuery
    ).by_id()
    delivery = define_call("GET O/webhooks/{id}/deliveries/{id}", Delivery).by_id().by_id()
    resend = define_call("POST O/webhooks/{id}/deliveries/{id}/resend", Delivery).by_id().by_id()


class ExportsResource(ApiResource[M]):
    create = define_call("POST W/exports", Export)
    list = define_list("GET W/exports", Export, PageQuery)
    get = define_call("GET W/exports/{id}", Export).by_id()
    download = define_download("GET W/exports/{id}/download").by_id()
    delete = define_call("DELETE W/exports/{id}", NO_CONTENT).by_id()


_USAGE_CSV_ROUTE = "GET O|W/usage.csv"


async def _download_usage(session: ClientSession, /, **filters: Any) -> str:
    """Return the usage that `filters`, the fields of `UsageFilter`, select, as CSV."""
    UsageFilter(**filters)  # rejects an unknown name
    return (await session.fetch_body(_USAGE_CSV_ROUTE, [], msgspec.to_builtins(filters))).decode()


class ControlsResource(ApiResource[M]):
    budget = define_call("GET O|W/budget", BudgetStatus)
    set_budget = define_call("PUT O|W/budget", BudgetStatus, Budget)
    delete_budget = define_call("DELETE O|W/budget", NO_CONTENT)
    user_budget = define_call("GET W/users/{user}/budget", BudgetBalance).by_id()
    limits = define_call("GET O|W/limits", controls.Limits)
    set_limits = define_call("PUT O|W/limits", controls.Limits, controls.Limits)
    delete_limits = define_call("DELETE O|W/limits", NO_CONTENT)
    usage = define_list("GET O|W/usage", UsageRow, UsageQuery)
    usage_csv = Operation(_USAGE_CSV_ROUTE, _download_usage)
    pauses = define_list("GET O|W/pauses", controls.Pause, PageQuery)
    pause = define_call("POST O|W/pause", controls.Pause)
    resume = define_call("POST O|W/resume", NO_CONTENT)


class DeadJobsResource(ApiResource[M]):
    list = define_list("GET O|W/dead-jobs", controls.DeadJob, PageQuery)
    requeue = define_call("POST O|W/dead-jobs/{id}/requeue", NO_CONTENT).by_id()
    delete = define_call("DELETE O|W/dead-jobs/{id}", NO_CONTENT).by_id()


class AuditResource(ApiResource[M]):
    list = define_list("GET O|W/audit", tenants.AuditEntry, tenants.AuditQuery)
