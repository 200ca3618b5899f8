"""The outbound address rules, evaluated without any I/O."""

from ipaddress import ip_address

import pytest

from zupflow.core.errors import StartupError
from zupflow.core.outbound import Origin, OutboundRules, is_public
from zupflow.core.settings import Settings
from zupflow.testing.harness import ApiError

NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.255.255 192.0.0.192 192.0.2.1
    192.88.99.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255
    168.63.129.16 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:100.64.0.1 ::ffff:0:7f00:1
    64:ff9b::7f00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:7f00:1:: 3fff::1 5f00::1
    fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1
"""
PUBLIC = "8.8.8.8 100.128.0.1 172.32.0.1 223.1.1.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"


def test_is_public_classifies_addresses():
    assert [address for address in NOT_PUBLIC.split() if is_public(address)] == []
    assert [address for address in PUBLIC.split() if not is_public(address)] == []


@pytest.mark.parametrize(
    ("allow", "origin", "address", "permitted"),
    [
        ("", ("https", "a.example", 8443), "8.8.8.8", True),
        ("", ("http", "a.example", 80), "8.8.8.8", False),
        ("Ollama", ("http", "ollama", 11434), "10.0.0.5", True),
        ("ollama", ("http", "x.ollama", 11434), "10.0.0.5", False),
        ("ollama:11434", ("http", "ollama.", 11434), "10.0.0.5", True),
        ("ollama:11434", ("http", "ollama", 22), "10.0.0.5", False),
        ("bücher.example", ("http", "xn--bcher-kva.example", 80), "10.0.0.5", True),
        ("10.0.0.0/8", ("http", "a.internal", 80), "10.0.0.5", True),
        ("10.0.0.0/8", ("http", "a.example", 80), "8.8.8.8", False),
        ("10.0.0.5:81", ("http", "a.internal", 80), "10.0.0.5", False),
        ("[::1]:81", ("http", "::1", 81), "::1", True),
        ("0.0.0.0/0", ("http", "a.internal", 80), "169.254.169.254", False),
        ("a.internal", ("http", "a.internal", 80), "::ffff:169.254.169.254", False),
    ],
)
def test_allowlist_entries_match_origins_and_addresses(allow, origin, address, permitted):
    assert (
        OutboundRules(allow.split()).is_allowed(Origin(*origin), ip_address(address)) is permitted
    )


@pytest.mark.parametrize(
    "entry", ["http://localhost", "*.example", "a:0", "a:70000", "10.0.0.0/33", "10.0.0", "a b"]
)
def test_invalid_allowlist_entry_fails_startup(entry):
    with pytest.raises(StartupError, match=r"ZUPFLOW_OUTBOUND_ALLOW.*host:port"):
        Settings.read({"ZUPFLOW_OUTBOUND_ALLOW": f"localhost, {entry}"})


@pytest.mark.parametrize("url", ["http://shop.example/mcp", "https://localhost/mcp"])
async def test_app_url_is_validated_on_create_and_update(zf, url):
    app = await zf.app()
    with pytest.raises(ApiError, match=r"400.*mcp_url.*ZUPFLOW_OUTBOUND_ALLOW"):
        await zf.org.post("/apps", key="other", name="Other", mcp_url=url, auth="none")
    with pytest.raises(ApiError, match=r"400.*mcp_url.*ZUPFLOW_OUTBOUND_ALLOW"):
        await zf.org.patch(f"/apps/{app['id']}", mcp_url=url)
    assert [record["mcp_url"] for record in (await zf.org.get("/apps"))["data"]] == [app["mcp_url"]]
