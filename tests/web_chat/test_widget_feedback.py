"""The widget's thumbs, in Chromium."""

from playwright.sync_api import expect

from tests.support.widget import open_widget, save_screenshot, send_text


def test_thumbs_down_rates_the_run_survives_a_reload_and_a_second_click_withdraws_it(site, page):
    site.connect(site.call(site.zf.agent))
    open_widget(site, page)
    send_text(page, "Hello")
    button = page.get_by_role("button", name="Not helpful")
    button.click()
    expect(button).to_have_attribute("aria-pressed", "true")
    save_screenshot(page, "feedback")
    [feedback] = site.call(site.zf.ws.get, "/feedback")["data"]
    assert (feedback["rating"], feedback["source"]) == ("down", "chat")
    open_widget(site, page)
    expect(button).to_have_attribute("aria-pressed", "true")
    button.click()
    expect(button).to_have_attribute("aria-pressed", "false")
    assert site.call(site.zf.ws.get, "/feedback")["data"] == []
