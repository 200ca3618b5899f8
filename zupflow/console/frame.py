"""The state that every page's layout needs: navigation, permissions, notices and forms."""

from dataclasses import dataclass, field

from zupflow.api import webhooks
from zupflow.api.tenancy import access, exports, tenants
from zupflow.console.error_text import describe_error
from zupflow.console.forms import Form
from zupflow.console.request_context import (
    ROOT_PATH,
    RequestContext,
    format_scope_segment,
    get_edit_method,
)
from zupflow.console.routing import Screen
from zupflow.core.runs.activity import RunBacklog
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import has_role
from zupflow.core.tenancy.members import Membership
from zupflow.core.tenancy.tenants import Workspace
from zupflow.services.tenancy import sign_in

_MENU = {
    "Operate": (
        "overview",
        "runs",
        "approvals",
        "inbox",
        "contacts",
        "segments",
        "broadcasts",
        "memories",
    ),
    "Build": (
        "agents",
        "playground",
        "evaluations",
        "flows",
        "knowledge",
        "apps",
        "models",
        "connections",
        "schedules",
    ),
    "Manage": (
        "workspaces",
        "webhooks",
        "keys",
        "members",
        "budgets",
        "controls",
        "storage",
        "exports",
        "audit",
    ),
}
OPERATOR_SECTIONS = ("inbox", "contacts", "workspaces", "switch")
_HANDLERS_BY_SECTION = {
    "webhooks": webhooks.list_webhooks,
    "keys": access.list_api_keys,
    "exports": exports.list_exports,
    "audit": tenants.search_audit,
}


@dataclass
class PageFrame:
    """The layout state of one rendered page, which templates read as `frame`."""

    context: RequestContext
    screen: Screen
    token: str
    notice: str
    organizations: list[Membership]
    workspace: Workspace | None
    backlog: RunBacklog
    paused: bool
    waiting_count: int
    forms: list[Form] = field(default_factory=list)

    @classmethod
    async def load(
        cls, context: RequestContext, screen: Screen, token: str, notice: str
    ) -> "PageFrame":
        """Load the frame of `screen` for `context`, with the CSRF `token` and a `notice`."""
        services, scope = context.services, context.scope
        return cls(
            context,
            screen,
            token,
            notice,
            await sign_in.admit_user(services, context.user),
            await context.call(tenants.get_workspace) if scope.workspace_id else None,
            await services.stores.activity.get_backlog(scope),
            await services.stores.controls.is_paused(scope),
            await services.stores.operator_inbox.count_waiting(scope) if scope.workspace_id else 0,
        )

    @property
    def section(self) -> str:
        """The name of the selected menu item."""
        return self.screen.section

    @property
    def is_operator(self) -> bool:
        """Whether the user may open only `OPERATOR_SECTIONS`."""
        return not has_role(self.context.role, "viewer")

    @property
    def organization(self) -> Membership:
        """The user's membership of the current organization."""
        return next(
            membership
            for membership in self.organizations
            if membership.id == self.context.scope.organization_id
        )

    def build_menu(self) -> dict[str, list[str]]:
        """Return the section names of each menu group, without those that the user cannot read."""
        hidden = {
            name
            for name, handler in _HANDLERS_BY_SECTION.items()
            if not self.context.is_allowed(handler)
        }
        if self.is_operator:
            return {"Operate": [name for name in _MENU["Operate"] if name in OPERATOR_SECTIONS]}
        return {
            group: [name for name in names if name not in hidden] for group, names in _MENU.items()
        }

    def build_section_url(self, organization_id: str, environment: str) -> str:
        """Return the URL of the current section in `environment` of `organization_id`."""
        scope_segment = format_scope_segment(Scope(organization_id, environment))
        return f"{ROOT_PATH}/{scope_segment}/{self.section}"

    def is_allowed(self, action: str) -> bool:
        """Return whether the user has the role that the screen's `action` requires."""
        return self.context.is_allowed(self.screen.actions[action].handler)

    def is_edit(self, action: str) -> bool:
        """Return whether the form of `action` edits a stored resource, and so needs `_base`."""
        return bool(get_edit_method(self.screen.actions[action].handler))

    def create_form(self, action: str, key: str, record: object) -> Form:
        """Create and register a form for `action` that shows the values of `record`.

        `key` distinguishes several forms of one action, such as those in the rows of a list.
        """
        self.forms.append(Form(f"{action}-{key}".rstrip("-"), record, self.context.submission))
        return self.forms[-1]

    def get_unmatched_error(self) -> str:
        """Return the error of a posted form that is no longer on the page, or an empty string.

        An example is the form of an approval that another user has decided.
        """
        error = self.context.submission.error
        is_unmatched = not any(form.error for form in self.forms)
        return describe_error(error) if error and is_unmatched else ""
