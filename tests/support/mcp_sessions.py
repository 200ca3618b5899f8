from types import SimpleNamespace

from tests.support.loopback import LOOPBACK_ALLOWLIST
from zupflow.adapters.mcp.client import McpTools
from zupflow.adapters.outbound.client import SafeHttpClient


def build_target(url=""):
    return SimpleNamespace(
        app=SimpleNamespace(key="shop", name="Shop", mcp_url=url, server_url=url)
    )


def create_mcp_session(nursery, url):
    outbound = SafeHttpClient(LOOPBACK_ALLOWLIST)
    nursery.start_soon(outbound.run)
    return McpTools(outbound).session(build_target(url))
