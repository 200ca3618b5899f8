"""Using the Console in tests: over plain HTTP as a browser would, or in Chromium."""

from html.parser import HTMLParser

import httpx

from tests.support.chromium import TIMEOUT_MS, run_with_browser
from zupflow.services.tenancy import sign_in


class HtmlPage(HTMLParser):
    """A page's text, elements, and the fields that each form would send as it stands."""

    def __init__(self, response):
        super().__init__()
        self.response, self.status = response, response.status_code
        self.path = response.url.raw_path.decode()
        self.text, self.elements, self.forms = "", [], []
        self._fields, self._open_element = {}, None
        self.feed(response.text)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.elements.append((tag, attributes))
        name = attributes.get("name")
        if tag == "form":
            self.forms.append({})
            self._fields = self.forms[-1]
        elif tag in ("select", "textarea"):
            self._open_element, self._fields[name] = (tag, name), [] if tag == "select" else [""]
        elif tag == "option" and (
            "selected" in attributes or not self._fields[self._open_element[1]]
        ):
            self._fields[self._open_element[1]] = [attributes["value"]]
        elif (
            tag == "input"
            and name
            and (attributes.get("type") != "checkbox" or "checked" in attributes)
        ):
            self._fields.setdefault(name, []).append(attributes.get("value") or "")

    def handle_endtag(self, tag):
        if tag == "textarea":
            name, self._open_element = self._open_element[1], None
            self._fields[name] = [self._fields[name][0].removeprefix("\n")]

    def handle_data(self, data):
        self.text += data
        if self._open_element and self._open_element[0] == "textarea":
            self._fields[self._open_element[1]][0] += data

    def form(self, action):
        return next((form for form in self.forms if form.get("_action") == [action]), None)

    @property
    def links(self):
        return [
            attributes["href"]
            for tag, attributes in self.elements
            if tag == "a" and "href" in attributes
        ]

    @property
    def marked(self):
        return [
            attributes.get("name")
            for _, attributes in self.elements
            if "aria-invalid" in attributes
        ]


class ConsoleClient:
    """One browser's cookies. A path that does not begin with /console is in the workspace."""

    def __init__(self, zf, session=None):
        transport = httpx.ASGITransport(zf.node.app)
        self.http = httpx.AsyncClient(
            transport=transport, base_url=zf.http.base_url, follow_redirects=True
        )
        self.workspace_path = f"/console/{zf.scope.workspace_id}"
        self.environment = f"/console/{zf.scope.organization_id}.sandbox"
        if session:
            self.http.cookies.set("zupflow_session", session)

    @classmethod
    async def sign_in(cls, zf):
        console = cls(zf)
        token = await sign_in.create_link_token(zf.services)
        (await console.http.post("/console/login", data={"token": token})).raise_for_status()
        return console

    async def get(self, path, status=200):
        page = HtmlPage(
            await self.http.get(path if path.startswith("/console") else self.workspace_path + path)
        )
        assert page.status == status, (path, page.status, page.text[-600:])
        return page

    async def submit(self, page, action, status=200, /, **changes):
        """Send a page's form with these fields changed, and return the page that follows."""
        page = await self.get(page) if isinstance(page, str) else page
        assert page.form(action), f"{page.path} has no form {action}."
        next_page = HtmlPage(await self.http.post(page.path, data=page.form(action) | changes))
        assert next_page.status == status, (
            action,
            next_page.status,
            " ".join(next_page.text.split())[300:],
        )
        return next_page


async def run_in_chromium(steps, **options):
    """Run `steps(page)` in a thread, and fail if the browser reports any error."""

    def run_steps(browser):
        errors = []
        page = browser.new_page(**options)
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        steps(page)
        assert not errors, errors

    await run_with_browser(run_steps)
