"""The chat beside the agent editor, in Chromium."""

from playwright.sync_api import expect

from tests.support.console import run_in_chromium
from tests.support.console_pages import open_console
from tests.support.runs import refund
from zupflow.testing import call

ANSWER = """\
# Refund
**Done** for `order 7`. See [the policy](https://shop.example/policy).

| Item | Amount |
| :-- | --: |
| Tea | 30 |

<img src=x onerror=alert(1)> [run](javascript:alert(1)) [leave](/console/logout)
![chart](https://shop.example/chart.png)

```" onclick="alert(1)
<b>code</b>
```
"""


async def test_an_edit_is_tried_in_a_chat_that_renders_markdown_safely(zf):
    zf.model.script(call("refund", order=7), ANSWER)
    agent = await zf.agent(await zf.app(refund, level="approve"))

    def steps(page):
        open_console(page, zf, f"/agents/{agent['id']}")
        instructions, message = page.get_by_label("Instructions"), page.get_by_label("Message")
        instructions.fill("Be generous.")
        message.fill("Refund order 7")
        message.press("Enter")
        page.get_by_role("button", name="Approve").click()

        answer = page.locator(".markdown")
        expect(answer.locator("strong")).to_have_text("Done")
        expect(answer.locator("td")).to_have_text(["Tea", "30"])
        expect(answer.locator("pre")).to_have_text("<b>code</b>")
        expect(answer.locator("img, script, b, [style], [onclick]")).to_have_count(0)
        expect(answer.locator("a[href]")).to_have_text(["the policy", "chart"])

        expect(instructions).to_have_value("Be generous.")  # unsaved, and kept
        page.get_by_label("Context template").fill("Serve {{ workspace.name }}.")
        page.get_by_role("button", name="Save as a new version").click()
        expect(page.locator(".page-head")).to_contain_text("Version 2")
        zf.model.script("Anything *else*?")
        message.fill("Thanks")
        message.press("Enter")
        expect(page.locator(".markdown em")).to_have_text("else")

    await run_in_chromium(steps)

    turn = zf.model.turns[-1]
    assert turn.instructions == "Be generous.\n\nServe Default."
    assert turn.messages[0].text == "Refund order 7"
