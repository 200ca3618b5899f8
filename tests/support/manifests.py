"""Helpers shared by the tests of `zupflow apply`."""

import json

SECRETS = {
    "OPENAI_API_KEY": "sk-first-0123",
    "SHOP_TOKEN": "shop-4567",
    "TELEGRAM_TOKEN": "1:tg-89",
}


def replace_in_file(file, *pairs):
    text = file.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def write_manifest(file, **sections):
    file.write_text(json.dumps(sections, indent=1))


def summarize_changes(result):
    return [f"{item['action']} {item['kind']} {item['name']}" for item in result["changes"]]


async def list_audit_actions(cli):
    return [entry["action"] for entry in (await cli.zf.org.get("/audit", limit=200))["data"]]
