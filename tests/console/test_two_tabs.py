"""Opens every linked edit form in several Chromium tabs at once, to detect lost updates."""

import re
import struct
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.console.test_pages import crawl_pages, create_sample_records
from tests.support.console import ConsoleClient
from tests.support.identity import create_member
from tests.support.receiver import FakeWebhookReceiver
from tests.support.tabs import run_in_tabs
from zupflow import main
from zupflow.console.app import list_screens
from zupflow.console.request_context import get_edit_method
from zupflow.ports.embeddings import Embeddings
from zupflow.testing import Harness

SHARD_COUNT = 4  # Each shard repeats the setup, the crawl and Chromium's startup.
# These display no stored value that a stale tab could write back.
WITHOUT_STORED_FIELDS = {
    "add_return_url",
    "remove_return_url",
    "add_rule",
    "add_sub_agent",
    "remove_sub_agent",
    "promote",
    "remove_rule",
    "update_installation",
}
# The flow builder's requests are not forms. test_builder_editing.py covers its conflicts.
BUILDER_ACTIONS = {"list_tools", "load_draft", "parse_yaml", "save_draft"}

READ_CONTROLS = """form => [...form.querySelectorAll(':is(input, select, textarea)[name]')]
    .filter(control => !['hidden', 'password'].includes(control.type) && !control.hidden)
    .map(control => ({
        name: control.name,
        type: control.type,
        key: control.type === 'checkbox' ? `${control.name}=${control.value}` : control.name,
        value: control.type === 'checkbox' ? control.checked : control.value,
        options: [...control.options ?? []].map(option => option.value),
    }))"""
SET_VALUE = """(form, [{name, type, key}, value]) => {
    const control = [...form.elements].find(control => control.name === name
        && control.type === type && (type !== 'checkbox' || `${name}=${control.value}` === key));
    control[type === 'checkbox' ? 'checked' : 'value'] = value;
    control.dispatchEvent(new Event('input', {bubbles: true}));
}"""


class ConstantEmbeddings:
    """An edit can give a knowledge base an embedding model."""

    async def embed_texts(self, access, model, texts):
        return Embeddings([struct.pack("2f", 1, 0)] * len(texts), len(texts))


class FormInTab:
    def __init__(self, tab, path, form_id):
        self.tab, self.path = tab, path
        self.form = tab.locator(f'form[id="{form_id}"]')

    def reload(self):
        self.tab.evaluate("sessionStorage.clear()")
        self.tab.goto(self.path)
        # A background tab does not poll, so a form in a live region stays stale.
        self.tab.evaluate("void Object.defineProperty(document, 'hidden', {value: true})")
        return self

    def list_controls(self):
        return self.form.evaluate(READ_CONTROLS)

    def read_values(self):
        return {control["key"]: control["value"] for control in self.list_controls()}

    def read_saved_values(self):
        """Call after a successful submission, which usually redirects to the same page."""
        return (self if self.form.count() else self.reload()).read_values()

    def submit(self, control=None, value=None):
        """Return the HTTP status, after setting `control` to `value` if one is given."""
        if control:
            self.form.evaluate(SET_VALUE, [control, value])
        with self.tab.expect_navigation() as navigation:
            self.form.evaluate("form => { form.noValidate = true; form.requestSubmit() }")
        return navigation.value.status


def make_edit(control, variant):
    """Return a value that differs for each `variant` (1 or 2), or None if there is none."""
    value = control["value"]
    if control["type"] == "checkbox":
        return not value if variant == 1 else None
    if control["options"]:
        others = [option for option in control["options"] if option != value]
        return others[variant - 1] if len(others) >= variant else None
    if control["type"] == "number":
        return str(int(float(value or 100)) + variant)
    return re.sub(r"(\W*)\Z", rf"x{variant}\1", value, count=1)


def check_form(first, second, third):
    """Return False if the form accepts none of the generated edits, such as a last owner's role."""
    controls = first.reload().list_controls()
    second.reload()
    third.reload()
    candidates = (control for control in controls if make_edit(control, 1) is not None)
    for edited in candidates:
        if first.submit(edited, make_edit(edited, 1)) == 200:
            break
        first.reload()
    else:
        return False
    expected = first.read_saved_values()
    assert expected[edited["key"]] == make_edit(edited, 1)

    # A stale tab that edits another field, or none, keeps the first tab's edit.
    other = next((control for control in candidates if control["name"] != edited["name"]), None)
    status = second.submit(other, other and make_edit(other, 1))
    if status == 400:
        other, status = None, second.submit(other, other["value"])
    assert status == 200
    expected |= {other["key"]: make_edit(other, 1)} if other else {}
    assert second.read_saved_values() == expected

    # A stale tab that edits the same field sees both values, and keeps its input.
    if (competing := make_edit(edited, 2)) is not None:
        assert third.submit(edited, competing) == 409
        assert third.read_values() == expected | {edited["key"]: competing}
        conflict_values = third.form.locator(".conflict pre")
        expect(conflict_values).to_have_count(2)
        expect(conflict_values.first).to_be_visible()
        if not edited["options"]:
            assert conflict_values.all_text_contents() == [expected[edited["key"]], competing]
        assert first.reload().read_values() == expected
    return True


async def discover_edit_forms(console):
    """Return the path, the form ID and the action of each form that edits a stored resource."""
    pages = list((await crawl_pages(console)).values())
    links = {link for page in pages for link in page.links if "grant=" in urlsplit(link).query}
    pages += [await console.get(link) for link in sorted(links)]
    return [
        (page.path, form["_form"][0], form["_action"][0])
        for page in pages
        for form in page.forms
        if "_base" in form
    ]


def list_edit_actions():
    names = {
        name
        for screen in list_screens()
        for name, action in screen.actions.items()
        if get_edit_method(action.handler) in ("PATCH", "PUT")
    }
    return sorted(names - WITHOUT_STORED_FIELDS - BUILDER_ACTIONS)


async def create_sub_agent_and_draft(zf):
    child = await zf.agent(name="Billing")
    link = {"agent_id": child["id"], "name": "billing", "description": "Invoices", "mode": "call"}
    await zf.agent(name="Front desk", sub_agents=[link])
    await zf.org.patch(f"/agents/{child['id']}/draft", instructions="Be exact.")


@pytest.mark.parametrize("shard", range(SHARD_COUNT))
async def test_no_edit_form_loses_an_update(shard):
    unchecked = set(list_edit_actions()[shard::SHARD_COUNT])

    def steps(open_tab):
        tabs = [open_tab("/console/login") for _ in range(3)]
        for path, form_id, action in forms:
            if action in unchecked:
                print("Checking", path, form_id)
                if check_form(*(FormInTab(tab, path, form_id) for tab in tabs)):
                    unchecked.remove(action)

    settings = {"public_url": "http://zupflow.test"}
    async with Harness.start(
        settings,
        clock=main.SystemClock(),
        outbound=FakeWebhookReceiver(),
        embeddings=ConstantEmbeddings(),
    ) as zf:
        await create_sample_records(zf, "Sample")
        await create_member(zf, "viewer")
        await zf.org.put("/budget", tokens=10**6)
        team = await zf.ws.post("/channel-teams", refresh_token="refresh-token")
        agent = (await zf.ws.get("/agents"))["data"][0]
        await zf.ws.post("/channel-apps", team_id=team["id"], agent_id=agent["id"])
        await create_sub_agent_and_draft(zf)
        crm = next(app for app in (await zf.org.get("/apps"))["data"] if app["key"] == "crm")
        urls = {"authorization_url": "https://crm.example/a", "token_url": "https://crm.example/t"}
        await zf.org.put(f"/apps/{crm['id']}/oauth-client", client_id="id", **urls)
        forms = await discover_edit_forms(await ConsoleClient.sign_in(zf))
        viewport = {"width": 320, "height": 240}  # Cheap to paint.
        await run_in_tabs(zf, steps, viewport=viewport)
    assert not unchecked, "Create a resource above for each of these forms."
