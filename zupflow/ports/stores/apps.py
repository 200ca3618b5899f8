"""The ports for apps, installations, tool definitions and tool policies."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.openapi.operations import AppDocument, AppOperation, AppOperationQuery
from zupflow.core.policy import ToolLevelsChange, ToolPolicy
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import (
    App,
    AppChange,
    CurrentTools,
    Installation,
    InstallationChange,
    NewApp,
    NewInstallation,
    Target,
    Tool,
    ToolDefinition,
)


class AppStore(Protocol):
    """An environment's apps, which its workspaces can read."""

    async def create_app(
        self,
        caller: Caller,
        new: NewApp,
        installation_id: InstallationId,
        token: EncryptedSecret | None,
        operations: Sequence[AppOperation] | None = None,
    ) -> App:
        """Store and return the app `new`, with its uploaded document and that one's `operations`.

        A shared app is also installed for the whole environment, as `installation_id` with `token`.
        Raises `Conflict` if the key is in use, and `ValidationError` if `token` is missing or not
        applicable.
        """

    async def get_app(self, scope: Scope, app_id: AppId) -> App:
        """Return the app `app_id`."""

    async def list_apps(self, scope: Scope, query: PageQuery) -> Page[App]:
        """Return a page of the environment's apps."""

    async def update_app(
        self,
        caller: Caller,
        app_id: AppId,
        edit: AppChange,
        token: EncryptedSecret | None,
        operations: Sequence[AppOperation] | None = None,
    ) -> App:
        """Apply `edit` and return the app. `token` replaces a shared app's credential.

        `operations`, if given, replace the app's. Raises `Conflict` if stored credentials would be
        sent to another origin.
        """

    async def get_document(self, scope: Scope, app_id: AppId) -> AppDocument:
        """Return the OpenAPI document that was uploaded for `app_id`, or raise `NotFound`."""

    async def get_operations(self, scope: Scope, app_id: AppId) -> list[AppOperation]:
        """Return all operations of the latest import of the document of `app_id`."""

    async def list_operations(
        self, scope: Scope, app_id: AppId, query: AppOperationQuery
    ) -> Page[AppOperation]:
        """Return a page of `get_operations`, in the document's order."""

    async def record_operations(
        self, scope: Scope, snapshot: App, operations: Sequence[AppOperation]
    ) -> None:
        """Replace an app's operations, unless it was changed after `snapshot` was read."""

    async def delete_app(self, caller: Caller, app_id: AppId) -> None:
        """Delete `app_id` with its grants, policy, tool definitions and OAuth clients.

        Raises `Conflict` while a workspace has it installed.
        """


class InstallationStore(Protocol):
    """Installations of apps, and their credentials."""

    async def create_installation(
        self,
        caller: Caller,
        installation_id: InstallationId,
        new: NewInstallation,
        token: EncryptedSecret | None,
    ) -> Installation:
        """Store and return `new` as `installation_id`, with `token` and a discovery job.

        Raises `ValidationError` if the app is shared, or if `token` does not suit its `auth`.
        """

    async def get_installation(self, scope: Scope, installation_id: InstallationId) -> Installation:
        """Return the installation `installation_id`, which may be a shared one."""

    async def get_target(self, scope: Scope, installation_id: InstallationId) -> Target:
        """Return the installation `installation_id` of exactly `scope`, with its app."""

    async def list_installations(self, scope: Scope, query: PageQuery) -> Page[Installation]:
        """Return a page of installations. An environment's includes its workspaces'."""

    async def update_installation(
        self,
        caller: Caller,
        installation_id: InstallationId,
        edit: InstallationChange,
        token: EncryptedSecret | None,
    ) -> Installation:
        """Apply `edit` and return the installation.

        `token` replaces its credential and enqueues discovery.
        """

    async def request_discovery(
        self, caller: Caller, installation_id: InstallationId
    ) -> Installation:
        """Enqueue tool discovery for `installation_id`, and return the installation."""

    async def is_discovering(self, scope: Scope, installation_id: InstallationId) -> bool:
        """Return whether the installation's discovery job is due or running."""

    async def list_failing(self, scope: Scope, limit: int) -> list[Installation]:
        """Return the newest `limit` installations that are unreachable or need reconnecting.

        A workspace's `scope` includes shared installations, and an environment's includes all.
        """

    async def record_failure(
        self, scope: Scope, snapshot: Installation, reason: str, unauthorized: bool
    ) -> None:
        """Mark an installation `reconnect_required` if `unauthorized`, or else `unreachable`.

        `reason` becomes its error. Does nothing if the credential was replaced after `snapshot` was
        read.
        """

    async def record_accepted_credential(self, scope: Scope, snapshot: Installation) -> None:
        """Mark a `reconnect_required` installation active, because a call has succeeded.

        Does nothing if the credential was replaced after `snapshot` was read.
        """

    async def record_missing_scopes(
        self, scope: Scope, snapshot: Installation, required_scopes: Sequence[str]
    ) -> bool:
        """Return whether any of `required_scopes` was not granted to the installation.

        If so, it is `reconnect_required` until it is reconnected. Returns False if the credential
        was replaced after `snapshot` was read.
        """

    async def claim_renewal(
        self, scope: Scope, installation_id: InstallationId, lease: str, lease_seconds: float
    ) -> bool:
        """Try to acquire `lease` for `lease_seconds`, and return whether it was acquired.

        Across all nodes, only the lease holder may use the installation's refresh token.
        """

    async def release_renewal(
        self, scope: Scope, installation_id: InstallationId, lease: str
    ) -> None:
        """Release the renewal lease of `installation_id`, if it is still `lease`."""

    async def save_renewed_credential(
        self, scope: Scope, old: EncryptedSecret, new: EncryptedSecret
    ) -> None:
        """Replace the credential `old` with `new`. Does nothing if `old` is no longer stored."""

    async def delete_installation(self, caller: Caller, installation_id: InstallationId) -> None:
        """Delete `installation_id` with its credential, grants, tool list and discovery job."""


class ToolRegistry(Protocol):
    """Tool definitions by app.

    An app's first definition of a tool name is pinned. Any other is `changed` until reviewed.
    """

    async def record_discovery(
        self, scope: Scope, snapshot: Installation, definitions: Sequence[ToolDefinition]
    ) -> None:
        """Store `definitions` as the installation's tools, and mark it active.

        An OpenAPI app's listing does not verify the credential, so `reconnect_required` stays.
        Does nothing if the credential was replaced after `snapshot` was read.
        """

    async def list_installation_tools(
        self, scope: Scope, installation_id: InstallationId, query: PageQuery
    ) -> Page[Tool]:
        """Return a page of the tools that `installation_id` lists, by name."""

    async def list_app_tools(self, scope: Scope, app_id: AppId, query: PageQuery) -> Page[Tool]:
        """Return a page of every definition discovered for `app_id`, by name."""

    async def get_current_tools(self, scope: Scope, app_id: AppId) -> CurrentTools:
        """Return the tools and unreviewed changes that any installation of `app_id` lists now.

        Raises `NotFound` if the app is not in the environment of `scope`.
        """

    async def list_changed_apps(self, scope: Scope) -> list[App]:
        """Return the environment's apps for which `get_current_tools` reports changes."""

    async def review_tool(self, caller: Caller, app_id: AppId, digest: str) -> Tool:
        """Activate the definition of `app_id` whose hash is `digest`, and return the tool."""


class ToolPolicyStore(Protocol):
    """An environment's policy for each app's tools."""

    async def get_policy(self, scope: Scope, app_id: AppId) -> ToolPolicy:
        """Return the policy of `app_id`, which is the default one if none was set."""

    async def update_policy(
        self, caller: Caller, app_id: AppId, edit: ToolLevelsChange
    ) -> ToolPolicy:
        """Merge the levels of `edit`, replace its other provided fields, and return the policy.

        Raises `ValidationError` for an invalid rule.
        """
