"""The context of a signed-in user's request, through which pages call API handlers."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlencode

from msgspec.structs import replace
from quart import request

from zupflow.api.framework.app import load_route_groups
from zupflow.api.framework.routing import PATH_PARAMETER, WS, NoFields, Route
from zupflow.console.forms import Submission, read_form
from zupflow.core import etags, limits
from zupflow.core.errors import NotFound, ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json, Page
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, Precondition, RequiredRole, has_role
from zupflow.core.tenancy.members import Person
from zupflow.services.context import Services
from zupflow.services.tenancy import access

T = TypeVar("T")
Handler = Callable[..., Awaitable[T]]

ROOT_PATH = "/console"
SCAN_LIMIT = 20_000

_MAX_CHOICES = 2000


class WorkspaceRequiredError(ZupflowError):
    """The page needs a workspace, but the current scope is a whole environment."""

    status = 400


def format_scope_segment(scope: Scope) -> str:
    """Return the URL segment for `scope`: a workspace ID, or `organization_id.environment`."""
    return scope.workspace_id or f"{scope.organization_id}.{scope.environment}"


@cache
def _get_routes_by_handler() -> dict[Handler[Any], list[Route]]:
    """Map each API handler to its routes, with the workspace route first."""
    routes_by_handler = defaultdict(list)
    for route_group in load_route_groups("api"):
        for route in sorted(route_group.routes, key=lambda route: not route.path.startswith(WS)):
            routes_by_handler[route.handler].append(route)
    return routes_by_handler


def get_edit_method(handler: Handler[Any]) -> str | None:
    """Return the HTTP method of `handler` if it edits a resource that has an ETag, or else None."""
    route = _get_routes_by_handler()[handler][0]
    return route.method if route.resource_route and route.method != "DELETE" else None


def _get_required_role(route: Route) -> RequiredRole:
    assert route.role, "The Console uses only routes whose callers the API checks."
    return route.role


class RequestContext:
    """The user, scope, query and form submission of one Console request."""

    def __init__(self, services: Services, user: Person, caller: Caller) -> None:
        self.services, self.user = services, user
        self.scope, self.role, self.member_id = caller.scope, caller.role, caller.actor
        self.args = {
            key: json_codec.sanitize_text(value) for key, value in request.args.items() if value
        }
        self.submission = Submission()
        self._callers = {(caller.needs, caller.scope): caller}
        self.has_edited = False  # whether this attempt has written a resource that has an ETag
        self._read_records: dict[tuple[type, str], object] = {}
        self._listed_records: dict[tuple[type, str], object] = {}

    @classmethod
    async def create_authorized(
        cls, services: Services, user: Person, scope_segment: str
    ) -> "RequestContext":
        """Return the context of `user` in the scope that `scope_segment` names.

        Raises:
            NotFound: The scope does not exist, or the user has no access to it.
        """
        organization_id, separator, environment = scope_segment.partition(".")
        if separator and environment not in ("sandbox", "production"):
            raise NotFound("environment")
        environment_arguments = {"organization_id": organization_id, "environment": environment}
        caller = await access.authorize_principal(
            services,
            user,
            "any",
            **(environment_arguments if separator else {"workspace_id": scope_segment}),
        )
        return cls(services, user, caller)

    def begin_attempt(self, submission: Submission) -> None:
        """Start to handle `submission`, and discard what an earlier attempt has read."""
        self.submission, self.has_edited = submission, False
        self._read_records, self._listed_records = {}, {}

    def is_allowed(self, handler: Handler[Any]) -> bool:
        """Return whether the user has the role for `handler`. Only `call` enforces it."""
        return has_role(self.role, _get_required_role(_get_routes_by_handler()[handler][0]))

    async def require_role(self, handler: Handler[Any]) -> None:
        """Raise `Forbidden` unless the user has the role that `handler` requires."""
        if not self.is_allowed(handler):
            await self._get_caller(
                _get_required_role(_get_routes_by_handler()[handler][0]), self.scope
            )

    def build_url(self, path: str = "", workspace_id: str | None = None, /, **query: object) -> str:
        """Return the URL of `path` with `query`, in `workspace_id` or else in the current scope."""
        parameters = {name: value for name, value in query.items() if value}
        scope_segment = workspace_id or format_scope_segment(self.scope)
        return f"{ROOT_PATH}/{scope_segment}{path}" + (
            f"?{urlencode(parameters)}" if parameters else ""
        )

    async def call(
        self,
        handler: Handler[T],
        /,
        *,
        within: Scope | None = None,
        body: Json | Submission | None = None,
        query: Json | None = None,
        **path: Any,
    ) -> T:
        """Authorize and call the API `handler`, and return its result.

        The handler's workspace route is used if possible, or else its organization route. An edit
        of a resource that this attempt has read sends that read's ETag as `If-Match`.

        Args:
            handler: An API route handler.
            within: The scope of the call. The default is the current scope.
            body: The request body, or a posted form to read it from.
            query: The query parameters.
            **path: The path parameters, and the `upload` of a handler that takes one.

        Raises:
            WorkspaceRequiredError: The handler needs a workspace, and the scope has none.
            Forbidden: The user lacks the route's role.
            ValidationError: `body` or `query` is invalid.
            PreconditionFailed: The resource was written after this attempt read it.
        """
        scope = within or self.scope
        routes = [
            candidate
            for candidate in _get_routes_by_handler()[handler]
            if scope.workspace_id or not candidate.path.startswith(WS)
        ]
        if not routes:
            raise WorkspaceRequiredError("Choose a workspace first.")
        route = routes[0]
        scope = scope if route.path.startswith(WS) else scope.shared
        caller = await self._get_caller(_get_required_role(route), scope)
        body_type = route.hints.get("body", NoFields)
        fields = read_form(body, body_type) if isinstance(body, Submission) else body or {}
        if route.method == "PATCH":
            fields = self.submission.drop_unedited(fields, body_type)
        arguments = {
            **path,
            "organization_id": scope.organization_id,
            "workspace_id": scope.workspace_id,
            "body": json_codec.convert(fields, body_type, from_text=True),
            "query": json_codec.convert(
                query or {}, route.hints.get("query", NoFields), from_text=True
            ),
        }
        if route.resource_route and route.method != "DELETE":
            key = route.resource_route.identify_resource(arguments)
            if record := self._read_records.get(key) or self._listed_records.get(key):
                precondition = Precondition(*key, (etags.compute_etag(record),))
                caller = replace(caller, precondition=precondition)
            result: T = await route.invoke(self.services, caller, **arguments)
            self._read_records[key], self.has_edited = result, True
            return result
        result = await route.invoke(self.services, caller, **arguments)
        if route.method == "GET" and self.submission.values:
            self._record_read(route, arguments, result)
        return result

    def _record_read(self, route: Route, parameters: Json, result: object) -> None:
        """Record `result` for `If-Match`.

        Listed records rank lower, since they may be old versions or partial.
        """
        if route.returns_etag:
            self._read_records.setdefault(route.identify_resource(parameters), result)
        for record in result.data if isinstance(result, Page) else ():
            if type(record) in etags.EDITABLE_FIELDS:
                self._listed_records.setdefault((type(record), record.id), record)

    @property
    def target_scope(self) -> Scope:
        """The scope that the form applies to: the current one, unless `_shared` or `_workspace` is
        set.
        """
        if self.submission.get("_shared"):
            return self.scope.shared
        return self.scope.workspace(self.submission.get("_workspace") or self.scope.workspace_id)

    async def submit_form(self, handler: Handler[T], /, **path: str) -> T:
        """Call `handler` with the posted form, which also supplies the parameters missing from
        `path`.
        """
        form = self.submission
        parameters = PATH_PARAMETER.findall(_get_routes_by_handler()[handler][0].path)
        path_arguments = {name: form.get(name) for name in parameters} | path
        return await self.call(
            handler, within=self.target_scope, body=form, query=None, **path_arguments
        )

    async def list_page(self, handler: Handler[T], /, *filters: str, **path: Any) -> T:
        """Call the list `handler` with `q`, `cursor` and `filters` from the URL, and `path`."""
        return await self.call(handler, query=self._build_query(filters), **path)

    async def search_page(
        self, handler: Handler[T], /, *filters: str, unindexed_filters: Iterable[str], **path: Any
    ) -> T:
        """Like `list_page`, but scan at most `SCAN_LIMIT` rows for `q` or any of
        `unindexed_filters`.
        """
        query = self._build_query(filters)
        if query.keys() & {"q", *unindexed_filters}:
            query["scan_limit"] = SCAN_LIMIT
        return await self.call(handler, query=query, **path)

    async def list_all(self, handler: Handler[Page[T]], /, **path: Any) -> list[T]:
        """Return the records of the list `handler` for `path`, stopping after `_MAX_CHOICES`."""
        records: list[T] = []
        query: Json = {"limit": limits.MAX_PAGE_SIZE}
        while len(records) < _MAX_CHOICES:
            page = await self.call(handler, query=query, **path)
            records += page.data
            if not page.next_cursor:
                break
            query["cursor"] = page.next_cursor
        return records

    def _build_query(self, filters: Iterable[str]) -> Json:
        return {name: self.args[name] for name in ("q", "cursor", *filters) if name in self.args}

    async def _get_caller(self, required_role: RequiredRole, scope: Scope) -> Caller:
        if (required_role, scope) not in self._callers:
            self._callers[required_role, scope] = await access.authorize_principal(
                self.services,
                self.user,
                required_role,
                organization_id=scope.organization_id,
                workspace_id=scope.workspace_id or None,
                environment=scope.environment,
            )
        return self._callers[required_role, scope]
