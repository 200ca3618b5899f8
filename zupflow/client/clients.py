"""The blocking and async clients, and their views."""

import os
import re
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack

import httpx

import zupflow
from zupflow.client import admin, broadcasts, inbox, segments, setup, work
from zupflow.client.evaluations import CasesResource, DatasetsResource, EvaluationsResource
from zupflow.client.files import FilesResource
from zupflow.client.knowledge import DocumentsResource, KnowledgeBasesResource
from zupflow.client.modes import AsyncMode, BlockingMode
from zupflow.client.operations import NO_CONTENT, ApiResource, M, define_call
from zupflow.client.releases import AgentDraftsResource, FeedbackResource
from zupflow.client.session import ClientSession
from zupflow.core.errors import Unauthenticated, ValidationError
from zupflow.core.scope import Environment
from zupflow.core.tenancy.members import Me

DEFAULT_URL = "http://127.0.0.1:8080"


class ClientOptions(TypedDict, total=False):
    """The keyword options of both clients. `timeout` is in seconds per request."""

    workspace_id: str | None
    organization_id: str | None  # for a user who belongs to several organizations
    environment: Environment  # for a user; an API key has a fixed environment
    retries: int
    timeout: float


class _BaseClient(ApiResource[M]):
    """The resources of both clients.

    A route with both forms uses the workspace, or the organization through the `shared` view.
    """

    me = define_call("GET /v1/me", Me)
    ready = define_call("GET /ready", NO_CONTENT)

    def _attach_session(self, session: ClientSession) -> None:
        self._session = session
        self.organization = admin.OrganizationResource[M](session)
        self.workspaces = admin.WorkspacesResource[M](session)
        self.api_keys = admin.ApiKeysResource[M](session)
        self.members = admin.MembersResource[M](session)
        self.invitations = admin.InvitationsResource[M](session)
        self.webhooks = admin.WebhooksResource[M](session)
        self.exports = admin.ExportsResource[M](session)
        self.controls = admin.ControlsResource[M](session)
        self.dead_jobs = admin.DeadJobsResource[M](session)
        self.audit = admin.AuditResource[M](session)
        self.model_connections = setup.ModelConnectionsResource[M](session)
        self.models = setup.ModelsResource[M](session)
        self.apps = setup.AppsResource[M](session)
        self.installations = setup.InstallationsResource[M](session)
        self.agents = setup.AgentsResource[M](session)
        self.agent_drafts = AgentDraftsResource[M](session)
        self.feedback = FeedbackResource[M](session)
        self.agent_grants = setup.AgentGrantsResource[M](session)
        self.flows = setup.FlowsResource[M](session)
        self.flow_grants = setup.FlowGrantsResource[M](session)
        self.connections = setup.ConnectionsResource[M](session)
        self.channel_teams = setup.ChannelTeamsResource[M](session)
        self.channel_apps = setup.ChannelAppsResource[M](session)
        self.memories = setup.MemoriesResource[M](session)
        self.schedules = setup.SchedulesResource[M](session)
        self.connect_links = setup.ConnectLinksResource[M](session)
        self.checks = setup.ChecksResource[M](session)
        self.runs = work.RunsResource[M](session)
        self.datasets = DatasetsResource[M](session)
        self.cases = CasesResource[M](session)
        self.evaluations = EvaluationsResource[M](session)
        self.files = FilesResource[M](session)
        self.knowledge_bases = KnowledgeBasesResource[M](session)
        self.documents = DocumentsResource[M](session)
        self.users = work.UsersResource[M](session)
        self.contacts = segments.ContactsResource[M](session)
        self.segments = segments.SegmentsResource[M](session)
        self.inbox = inbox.InboxResource[M](session)
        self.broadcasts = broadcasts.BroadcastsResource[M](session)
        self.notes = inbox.NotesResource[M](session)
        self.queues = inbox.QueuesResource[M](session)
        self.saved_replies = inbox.SavedRepliesResource[M](session)
        self.conversations = work.ConversationsResource[M](session)
        self.flow_sessions = work.FlowSessionsResource[M](session)

    @property
    def url(self) -> str:
        """The server's base URL."""
        return self._session.url

    @property
    def shared(self) -> Self:
        """A view scoped to the environment, whose agents and flows serve every workspace."""
        return self._create_view(shared=True)

    def in_workspace(self, workspace_id: str) -> Self:
        """Return a view scoped to the workspace `workspace_id`."""
        return self._create_view(workspace_id=workspace_id or "", shared=False)

    def with_idempotency_key(self, key: str) -> Self:
        """Return a view that sends `key` as Idempotency-Key, for one POST that you may repeat."""
        return self._create_view(idempotency_key=key)

    def with_revision_checks(self) -> Self:
        """Return a view that records the ETag of each resource it gets, and sends it as If-Match.

        Through the view, a write to a resource that was edited since raises `PreconditionFailed`,
        and an `update` of a resource that the view has not read raises `Invalid`.
        """
        return self._create_view(etags={})

    def with_if_match(self, etag: str) -> Self:
        """Return a view whose writes send `etag`, a value of `last_etag`, as If-Match."""
        return self._create_view(if_match=etag)

    @property
    def last_etag(self) -> str | None:
        """The ETag that this `with_revision_checks` view received most recently, if any."""
        return next(reversed((self._session.etags or {}).values()), None)

    def with_retries(self, retries: int) -> Self:
        """Return a view that retries a failed request at most `retries` times."""
        return self._create_view(retries=retries)

    def _create_view(self, **changes: Any) -> Self:
        view = copy(self)
        view._attach_session(replace(self._session, **changes))
        return view


class Zupflow(_BaseClient[BlockingMode]):
    """The blocking, thread-safe client.

    `api_key` and `url` default to ZUPFLOW_API_KEY and ZUPFLOW_URL.

    Raises:
        Unauthenticated: The key is missing or malformed.
        Invalid: The URL is malformed.
    """

    def __init__(
        self,
        api_key: str | None = None,
        url: str | None = None,
        *,
        http: httpx.Client | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        mode = BlockingMode(http or httpx.Client())
        self._owned_http = None if http else mode.http
        self._attach_session(_create_session(mode, api_key, url, **options))

    def close(self) -> None:
        """Close the HTTP client, unless it was passed in as `http`."""
        if self._owned_http:
            self._owned_http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncZupflow(_BaseClient[AsyncMode]):
    """The async equivalent of `Zupflow`, for asyncio and trio."""

    def __init__(
        self,
        api_key: str | None = None,
        url: str | None = None,
        *,
        http: httpx.AsyncClient | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        mode = AsyncMode(http or httpx.AsyncClient())
        self._owned_http = None if http else mode.http
        self._attach_session(_create_session(mode, api_key, url, **options))

    async def aclose(self) -> None:
        """Close the HTTP client, unless it was passed in as `http`."""
        if self._owned_http:
            await self._owned_http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _create_session(
    mode: BlockingMode | AsyncMode,
    api_key: str | None,
    url: str | None,
    workspace_id: str | None = None,
    organization_id: str | None = None,
    environment: Environment | None = None,
    retries: int = 5,
    timeout: float = 70,
) -> ClientSession:
    # An empty `api_key` must not fall back to ZUPFLOW_API_KEY, which may have broader access.
    key = (os.environ.get("ZUPFLOW_API_KEY", "") if api_key is None else api_key).strip()
    if not re.fullmatch("[!-~]+", key):
        raise Unauthenticated("Set ZUPFLOW_API_KEY to a key, such as `zupflow init` prints.")
    headers = {"Authorization": f"Bearer {key}", "User-Agent": f"zupflow/{zupflow.__version__}"}
    if environment:
        headers["Zupflow-Environment"] = environment
    base_url = (url or os.environ.get("ZUPFLOW_URL") or DEFAULT_URL).strip().rstrip("/")
    if not _is_http_url(base_url):
        raise ValidationError(f"Give the server's URL (ZUPFLOW_URL) like {DEFAULT_URL}.")
    base_url = base_url.removesuffix("/v1")
    return ClientSession(mode, base_url, headers, retries, timeout, organization_id, workspace_id)


def _is_http_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and not url.userinfo
