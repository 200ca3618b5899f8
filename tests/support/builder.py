"""Drives the flow builder in Chromium, as a person would."""

from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from zupflow.services.tenancy import sign_in

DESKTOP_VIEWPORT = {"width": 1500, "height": 950}


class BuilderPage:
    """The builder in `page`, whose Console paths begin with `root_url`."""

    def __init__(self, page, root_url):
        self.page, self.root_url = page, root_url
        self.panel = page.get_by_role("complementary", name="Details")
        self.transcript = page.get_by_role("log", name="Conversation")

    def open_flow(self, flow_id, suffix=""):
        self.page.goto(f"{self.root_url}/flows/{flow_id}{suffix}")

    def create_flow(self, key, template="An empty canvas"):
        """Create a flow in the Console, and return its ID."""
        self.page.goto(f"{self.root_url}/flows")
        self.press_button("New flow")
        self.page.get_by_label("Key").fill(key)
        self.page.get_by_label("Start from").select_option(label=template)
        self.press_button("Create")
        self.wait_until_saved()
        return self.page.url.rpartition("/")[2]

    def press_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def get_step(self, node_id):
        return self.page.locator(f'.react-flow__node[data-id="{node_id}"]')

    def get_field(self, label):
        return self.page.locator(f'.side-panel [aria-label="{label}"]:not(.row)')

    def select_step(self, node_id):
        self.get_step(node_id).press("Enter")

    def add_step(self, title):
        """Add a step after the selected one, once the server has reported that one's exits."""
        self.page.keyboard.press("Control+s")
        self.wait_until_saved()
        palette = self.page.get_by_role("navigation", name="Add a step")
        palette.get_by_role("button", name=title, exact=True).click()

    def fill_form(self, values):
        """Set each control by its label. A value of None presses the button with that label."""
        for label, value in values.items():
            control = self.get_field(label)
            if value is None:
                control.click()
            elif control.evaluate("element => element.tagName") == "SELECT":
                control.select_option(label=value)
            else:
                control.fill(value)

    def drag_mouse(self, start, end, step_count=4):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=step_count)
        self.page.mouse.up()

    def wait_until_saved(self):
        expect(self.page.locator(".save-state")).to_have_text("Saved")

    def publish_draft(self, version=1):
        self.press_button("Publish")
        expect(self.page.get_by_text(f"Version {version} is live")).to_be_visible()

    def send_preview_text(self, text, label="Write as the contact"):
        self.get_field(label).fill(text)
        self.press_button("Send")


def get_center(locator):
    """Return the center of `locator` once the canvas has measured it and fitted the view."""
    element = locator.element_handle()
    for state in ("visible", "stable"):
        element.wait_for_element_state(state)
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def run_in_builder(zf, steps, **options):
    """Sign in, then run `steps(builder)` in a thread. Any browser error, including CSP, fails."""
    url, token = await zf.listen(), await sign_in.create_link_token(zf.services)

    def run_steps(page):
        page.goto(f"{url}/console/login?token={token}")
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in").click()
        steps(BuilderPage(page, f"{url}/console/{zf.scope.workspace_id}"))

    await run_in_chromium(run_steps, **{"viewport": DESKTOP_VIEWPORT} | options)
