"""Declarations of screens and their form actions.

A form posts to its own page, so that the page can show it again with an error.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from quart import Response

from zupflow.console.request_context import Handler, RequestContext
from zupflow.core.records import Json

View = Callable[..., Awaitable[Json | Response]]


@dataclass(frozen=True)
class ActionResult:
    """What follows a successful form action: a notice and a redirect, or a rendered page."""

    notice: str = ""
    url: str | None = None  # the redirect target, or None for the same page
    variables: Json | None = None  # extra template variables to render once, such as a secret
    response: Response | None = None  # sent instead of a page, for a script


ActionFunction = Callable[..., Awaitable[ActionResult]]
ActionFunctionT = TypeVar("ActionFunctionT", bound=ActionFunction)


@dataclass(frozen=True)
class FormAction:
    """A form's action function, and the API handler whose role it requires."""

    handler: Handler[Any]  # its role determines whether the form is shown
    perform: ActionFunction


@dataclass
class Screen:
    """A Console page: its path, template, view function, and form actions by name."""

    path: str
    template: str
    view: View
    actions: dict[str, FormAction] = field(default_factory=dict)

    @property
    def section(self) -> str:
        """The menu item of the screen, which is usually the first segment of its path."""
        segment = self.path.split("/")[1]
        return "inbox" if segment == "conversations" else segment

    def offers(self, handler: Handler[Any], notice: str = "", next_path: str | None = None) -> None:
        """Register a form action that has the name of `handler` and passes the form to it.

        Args:
            handler: The API handler. If its result has a `secret`, the page shows that once instead
                of redirecting.
            notice: The message to show after success.
            next_path: The path to redirect to, in which `{0}` is the handler's result. The default
                is the same page.
        """

        async def perform_action(context: RequestContext, **path: str) -> ActionResult:
            result = await context.submit_form(handler, **path)
            if secret := getattr(result, "secret", None):
                return ActionResult(variables={"secret": secret})
            return ActionResult(
                notice, None if next_path is None else context.build_url(next_path.format(result))
            )

        self.actions[handler.__name__] = FormAction(handler, perform_action)

    def register_action(
        self, handler: Handler[Any]
    ) -> Callable[[ActionFunctionT], ActionFunctionT]:
        """Return a decorator that registers a function as the form action of the same name.

        Use it for an action that needs more than one call. It requires the role of `handler`.
        """

        def register_function(perform: ActionFunctionT) -> ActionFunctionT:
            self.actions[perform.__name__] = FormAction(handler, perform)
            return perform

        return register_function


class Pages(list[Screen]):
    """The screens of one page module. Call the instance to decorate a view function."""

    def __call__(self, path: str, template: str = "") -> Callable[[View], Screen]:
        """Return a decorator that registers a view at `path`, and returns its `Screen`.

        The view receives the `RequestContext` and the path parameters, and returns the template's
        variables or a response. `template` defaults to the view's name without `show_`.
        """

        def register_view(view: View) -> Screen:
            self.append(
                Screen(path, f"{template or view.__name__.removeprefix('show_')}.html", view)
            )
            return self[-1]

        return register_view
