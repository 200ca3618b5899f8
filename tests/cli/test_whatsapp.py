"""WhatsApp connections in manifests."""

import yaml

from tests.support.manifests import write_manifest


async def test_reopen_template_is_applied_once_and_exported(cli, tmp_path):
    file, names = tmp_path / "zupflow.yaml", ("access_token", "app_secret", "verify_token")
    credentials = dict.fromkeys(names, "${SECRET}") | {"phone_number_id": "${NUMBER_ID}"}
    template = {"name": "reply_waiting", "language": "en_US", "parameters": ["Shop"]}
    entry = {"provider": "whatsapp", "credentials": credentials, "reopen_template": template}
    write_manifest(file, connections={"Support": entry})
    variables = {"SECRET": "a-secret", "NUMBER_ID": "106540352242922"}
    await cli("apply", file, **variables)
    assert (await cli("apply", file, **variables)).stdout == "Nothing to change.\n"
    exported = yaml.safe_load((await cli("export-manifest")).stdout)["connections"]["Support"]
    assert exported["reopen_template"] == template
