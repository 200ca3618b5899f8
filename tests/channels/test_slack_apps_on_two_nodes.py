from datetime import timedelta

from tests.support.nodes import start_additional_node, start_first_node
from tests.support.slack import FakeSlackApi
from zupflow.adapters.sql.chat import channel_apps, channel_teams

SETTINGS = {"channel_provisioner": "slack", "public_url": "http://zupflow.test"}


async def test_two_nodes_use_each_refresh_token_once(postgres_url, monkeypatch):
    for store in (channel_apps, channel_teams):  # PostgreSQL's clock cannot be moved.
        monkeypatch.setattr(
            store, "compute_renewal_time", lambda now, _: now + timedelta(seconds=0.03)
        )
    async with (
        FakeSlackApi.serve() as slack,
        start_first_node(postgres_url, {"channels": None}, **SETTINGS, **slack.settings) as zf,
        start_additional_node(zf) as peer,
    ):
        # The challenge reaches a different node than the one that created the app.
        slack.http = peer.http
        team = await zf.ws.post("/channel-teams", refresh_token=slack.issue_configuration_token())
        fields = {"team_id": team["id"], "agent_id": (await zf.agent())["id"]}
        app = await zf.ws.post("/channel-apps", token_rotation=True, **fields)
        consent = await zf.ws.post(f"/channel-apps/{app['id']}/consent")
        assert (await peer.http.get(slack.consent(consent["url"]))).status_code == 200
        assert slack.apps[app["external_id"]].verified
        for method in ("tooling.tokens.rotate", "oauth.v2.access"):
            await slack.until(lambda method=method: len(slack.called(method)) > 10)
            spent = [fields.get("refresh_token") for fields in slack.called(method)]
            assert len(set(spent)) == len(spent)
        await peer.node.shut_down()
        await zf.node.shut_down()
        assert (await zf.ws.get(f"/channel-teams/{team['id']}"))["status"] == "active"
        assert (await zf.ws.get(f"/channel-apps/{app['id']}"))["status"] == "installed"
