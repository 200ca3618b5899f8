"""The files in deploy/, as far as they can be tested without a container engine or systemd."""

import os
import re
import shutil
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
import trio
import trustme
from ruamel.yaml import YAML

from tests.support.loopback import reserve_port
from tests.support.nodes import wait_until
from tests.support.postgres import build_postgres_settings, find_postgres_bin_directory
from tests.support.runs import Gate
from zupflow.core.settings import Settings
from zupflow.tasks import open_background_nursery
from zupflow.testing import Api, Harness

DEPLOY = Path(__file__).parents[2] / "deploy"


def write_certificate(directory):
    """Write a certificate and its key to `directory`, and return a context that trusts it."""
    authority, ssl_context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(ssl_context)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(directory / "fullchain.pem")
    issued.private_key_pem.write_to_path(directory / "privkey.pem")
    return ssl_context


@asynccontextmanager
async def nginx(directory, node_url):
    """Run nginx with the shipped configuration. One upstream is `node_url`, and two are down.

    Its TLS lines are enabled, and it logs to the file `errors` in `directory`.
    """
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("nginx is not installed. On Debian: apt install nginx-light")
    port, site = reserve_port(), (DEPLOY / "nginx.conf").read_text()
    site = site.replace("node3:8080", node_url.removeprefix("http://"))
    site = re.sub(r"node\d:8080", lambda _: f"127.0.0.1:{reserve_port()}", site)
    site = re.sub("# (?=listen |ssl_|server_name )", "", site.replace("listen 80;", ""))
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/zupflow/", "")
    buffers = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} "
        f"http {{ access_log off; {buffers} {site} }}"
    )
    command = [program, "-p", directory, "-c", "nginx.conf", "-e", "errors"]
    url, ssl_context = f"https://127.0.0.1:{port}", write_certificate(directory)
    http = httpx.AsyncClient(base_url=url, verify=ssl_context, trust_env=False, timeout=30)

    async def is_ready():
        with suppress(httpx.ConnectError):
            return (await http.get("/ready")).is_success

    with (directory / "errors").open("a") as errors:
        async with http, open_background_nursery() as nursery:
            await nursery.start(partial(trio.run_process, command, stderr=errors))
            await wait_until(is_ready)
            yield http


async def test_nginx_does_not_buffer_event_streams(tmp_path):
    async with Harness.start() as zf, nginx(tmp_path, await zf.listen()) as http:
        gate = Gate("A live answer.")
        zf.model.script(gate.slow)
        ws = Api(http, zf.ws.path, zf.ws.key)
        agent = await zf.agent()
        run = await ws.post(f"/agents/{agent['id']}/runs", input="Hi")
        headers = {"Authorization": f"Bearer {ws.key}", "Accept": "text/event-stream"}
        event_types = []
        async with http.stream("GET", f"{ws.path}/runs/{run['id']}/events", headers=headers) as sse:
            async for line in sse.aiter_lines():
                event_types += re.findall("^event: (.*)", line)
                if "run.started" in event_types:  # With a buffered stream, the run would never end.
                    gate.opened.set()
        assert "message.delta" in event_types and event_types[-1] == "run.completed"

        too_large = await ws.request(
            "POST", f"/agents/{agent['id']}/runs", content=b" " * 4_500_000
        )
        assert too_large.json()["error"]["code"] == "too_large"


async def test_nginx_logs_no_url_when_a_node_is_down(tmp_path):
    async with Harness.start() as zf, nginx(tmp_path, await zf.listen()) as http:
        assert (await http.get("/console/login?token=secret")).is_success
    assert "GET /" not in (tmp_path / "errors").read_text()


async def test_role_from_database_sql_is_subject_to_row_security(cluster, caplog):
    script = (DEPLOY / "database.sql").read_text().replace("zupflow", "deployed")
    command = [
        find_postgres_bin_directory() / "psql",
        "-v",
        "ON_ERROR_STOP=1",
        cluster.url("postgres", "postgres"),
    ]
    env = os.environ | {"DATABASE_PASSWORD": cluster.password}
    await trio.run_process(command, stdin=script.encode(), env=env, capture_stdout=True)
    async with Harness.start(build_postgres_settings(cluster.url("deployed", "deployed"))) as zf:
        assert (await zf.run(await zf.agent()))["status"] == "completed"
    assert "database.row_security_bypassed" not in caplog.messages


def test_compose_file_matches_settings_and_nginx_upstreams():
    services = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
    nodes = re.findall(r"server (\w+):8080", (DEPLOY / "nginx.conf").read_text())
    assert sorted(nodes) == sorted(name for name in services if "build" in services[name])
    setting_names = {
        name for name in services["node1"]["environment"] if name.startswith("ZUPFLOW_")
    }
    assert setting_names <= {f"ZUPFLOW_{field.upper()}" for field in Settings.__struct_fields__}
