"""A fake Slack server. slack-sdk creates its signatures and validates its blocks."""

import json
import secrets
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

from quart import request
from slack_sdk import WebClient
from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from tests.support.chat_service import ApiRejectionError, FakeChatApi, PostedMessage

TOKEN, SIGNING_SECRET = "xoxb-1111-2222-standintoken", "8f742231b10e8888abcd99aaabbb85a5"
TEAM, BOT_USER, BOT_ID = "T0001", "U0BOT", "B0BOT"
TOKEN_LIFETIME_SECONDS = 12 * 3600


def create_rejection(error, **extra_fields):
    return ApiRejectionError({"ok": False, "error": error, **extra_fields})


@dataclass
class FakeSlackApp:
    id: str
    manifest: dict
    client_secret: str = field(default_factory=lambda: secrets.token_hex(16))
    signing_secret: str = field(default_factory=lambda: secrets.token_hex(16))
    verified: bool = False  # whether its request URL has answered the challenge
    tokens: list = field(default_factory=list)
    refresh_token: str | None = None

    @property
    def url(self):
        return self.manifest["settings"]["event_subscriptions"]["request_url"]


class FakeSlackApi(FakeChatApi):
    name, post_method = "slack", "chat.postMessage"
    token = TOKEN
    credentials = {"bot_token": TOKEN, "signing_secret": SIGNING_SECRET}

    def __init__(self, **options):
        super().__init__(**options)
        self._shares = {}  # by file ID
        self.webhook_url = None
        self.signing_secret = SIGNING_SECRET
        self.page_size = 1000  # Slack gives some apps 15
        self.apps = {}
        self._expiry = {TOKEN: float("inf")}  # of every token that works
        self._refresh_tokens, self._codes = set(), {}
        self._numbers = count(1)

    # Deliveries. Sending one twice makes a duplicate.

    def event(self, event, **extra_fields):
        envelope = {"type": "event_callback", "team_id": TEAM, "api_app_id": "A0001"}
        return envelope | {"event_id": f"Ev{next(self._numbers)}", "event": event, **extra_fields}

    def message(self, text, user="U1", chat=None, **extra_fields):
        """Build a message event in the user's DM (`D` and their id), unless `chat` is a channel."""
        location = {"channel": chat or f"D{user}", "channel_type": "channel" if chat else "im"}
        message_fields = {
            "type": "message",
            "user": user,
            "team": TEAM,
            "text": text,
            "ts": self._next_timestamp(),
        }
        return self.event(location | message_fields | extra_fields)

    def mention(self, text, user="U1", chat="C1", **extra_fields):
        """The two events that one mention fires."""
        first = self.message(f"<@{BOT_USER}> {text}", user, chat, **extra_fields)
        second = {k: v for k, v in first["event"].items() if k != "channel_type"}
        return first, self.event(second | {"type": "app_mention"})

    def press(self, post, label, user="U1"):
        location = {"type": "message", "channel_id": post.chat, "message_ts": post.id}
        return {
            "type": "block_actions",
            "user": {"id": user, "username": user.lower(), "team_id": TEAM},
            "team": {"id": TEAM},
            "container": location | ({"thread_ts": post.thread} if post.thread else {}),
            "trigger_id": self._next_timestamp(),
            "actions": [
                {
                    "action_id": "b",
                    "value": post.buttons[label],
                    "action_ts": self._next_timestamp(),
                }
            ],
        }

    def request(self, payload, secret=None, at=None):
        """The `content` and `headers` of a delivery."""
        body, content_type = json.dumps(payload), "application/json"
        if "command" in payload or payload["type"] == "block_actions":
            body = urlencode(payload if "command" in payload else {"payload": body})
            content_type = "application/x-www-form-urlencoded"
        timestamp = str(int(at or self.now()))
        signer = SignatureVerifier(secret or self.signing_secret)
        headers = {
            "content-type": content_type,
            "x-slack-request-timestamp": timestamp,
            "x-slack-signature": signer.generate_signature(timestamp=timestamp, body=body),
        }
        return {"content": body.encode(), "headers": headers}

    async def deliver(self, payload, url=None, app=None):
        """POST it once, to `url`, `webhook_url` or an app's own, and return the response."""
        url, secret = (app.url, app.signing_secret) if app else (url or self.webhook_url, None)
        return await self.http.post(url, **self.request(payload, secret))

    # User actions on Slack's own pages

    def issue_configuration_token(self):
        """A refresh token, as from "Your App Configuration Tokens"."""
        self._refresh_tokens.add(token := f"xoxe-1-{secrets.token_hex(12)}")
        return token

    def consent(self, url, team=TEAM):
        """Allow the app, and return where the browser is sent next."""
        assert urlsplit(url).path == "/oauth/v2/authorize"
        query = dict(parse_qsl(urlsplit(url).query))
        app = self.apps[query["client_id"].removeprefix("client.")]
        assert query["redirect_uri"] in app.manifest["oauth_config"]["redirect_urls"]
        assert query["scope"].split(",") == app.manifest["oauth_config"]["scopes"]["bot"]
        self._codes[code := secrets.token_hex(12)] = (app.id, query["redirect_uri"], team)
        return f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"

    # The API

    def _next_timestamp(self):
        return f"{int(self.now())}.{next(self._numbers):06d}"

    def _create_rate_limit_error(self, seconds):
        return ApiRejectionError(
            {"ok": False, "error": "ratelimited"}, 429, {"Retry-After": str(seconds)}
        )

    def _issue_token(self, prefix, lifetime=TOKEN_LIFETIME_SECONDS):
        self._expiry[token := f"{prefix}-{secrets.token_hex(12)}"] = self.now() + lifetime
        return token

    async def _handle_method(self, path, method, fields):
        if path.startswith("upload/"):
            assert "authorization" not in request.headers
            self.contents[method] = await request.get_data()
            return "OK"
        name = method.replace(".", "_")
        assert hasattr(WebClient, name)
        if request.is_json and method.startswith(("conversations.", "users.")):
            raise create_rejection("invalid_arguments")
        if method not in ("tooling.tokens.rotate", "oauth.v2.access"):
            self._authenticate(method)
        if fields.get("channel") in self.blocked:
            raise create_rejection("not_in_channel")
        response = getattr(self, f"_{name}")(fields) or {}
        if method in ("apps.manifest.create", "apps.manifest.update"):
            await self._verify_request_url(self.apps[response["app_id"]])
        return {"ok": True, **response}

    async def _serve_download(self, path):
        try:
            self._authenticate("files.info")
        except ApiRejectionError:
            return "<!DOCTYPE html><title>Sign in</title>"
        if path.startswith("files-pri/"):
            return "", 302, {"location": f"/{path.replace('files-pri', 'files-origin')}"}
        content = self.contents.get(path.rpartition("/")[2])
        return (
            (content, 200, {"content-type": "application/octet-stream"}) if content else ("", 404)
        )

    def _files_info(self, fields):
        url = f"{self.url}/files-pri/{fields['file']}"
        shares = self._shares.get(fields["file"], {})
        return {"file": {"id": fields["file"], "url_private_download": url, "shares": shares}}

    def _files_getUploadURLExternal(self, fields):
        file_id = f"F{len(self.calls)}"
        return {"upload_url": f"{self.url}/upload/{file_id}", "file_id": file_id}

    def _files_completeUploadExternal(self, fields):
        (file,) = json.loads(fields["files"])
        if file["id"] in self._shares:
            raise create_rejection("file_update_failed")
        self._shares[file["id"]] = {"private": {fields["channel_id"]: [{"ts": str(self.now())}]}}
        self.uploads.append((file["title"], self.contents.pop(file["id"])))

    def _authenticate(self, method):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self._expiry:
            raise create_rejection("invalid_auth")
        if token in self.revoked or self._expiry[token] <= self.now():
            raise create_rejection("token_revoked" if token in self.revoked else "token_expired")
        if method.startswith("apps.") != ("xoxp" in token):
            raise create_rejection("not_allowed_token_type")

    def _parse_content(self, fields):
        blocks = fields.get("blocks") or []
        try:
            for block in blocks:
                Block.parse(block).to_dict()
        except SlackObjectFormationError:
            raise create_rejection("invalid_blocks") from None
        if not fields.get("text") and not blocks:
            raise create_rejection("no_text")
        assert len(fields["text"]) <= 4000 and len(blocks) <= 50
        keys = [key for block in blocks for key in block.get("elements", [])]
        return fields["text"], {key["text"]["text"]: key.get("value") for key in keys}

    def _get_target_post(self, fields):
        if post := self._find_post(fields["channel"], fields["ts"]):
            return post
        raise create_rejection("message_not_found")

    def _auth_test(self, fields):
        return {"user": "zup", "user_id": BOT_USER, "team_id": TEAM, "bot_id": BOT_ID}

    def _chat_postMessage(self, fields):
        text, buttons = self._parse_content(fields)
        if "." in fields.get("metadata", {}).get("event_type", ""):
            del fields["metadata"]
        post = PostedMessage(
            self._next_timestamp(),
            fields["channel"],
            fields.get("thread_ts", ""),
            text,
            fields,
            buttons,
        )
        self.posts.append(post)
        return {"channel": post.chat, "ts": post.id}

    def _chat_update(self, fields):
        post = self._get_target_post(fields)
        post.text, buttons = self._parse_content(fields)
        post.buttons = buttons if "blocks" in fields else post.buttons

    def _reactions_add(self, fields):
        if post := self._find_post(fields["channel"], fields["timestamp"]):
            if fields["name"] in post.reactions:
                raise create_rejection("already_reacted")
            post.reactions.add(fields["name"])

    def _users_info(self, fields):
        user = fields["user"]
        names = {"name": user.lower(), "real_name": f"User {user}"}
        locale = {"locale": "en-US"} if fields.get("include_locale") else {}
        return {"user": {"id": user, "team_id": TEAM, "is_bot": False, **names, **locale}}

    def _conversations_open(self, fields):
        return {"channel": {"id": f"D{fields['users']}"}}

    def _conversations_history(self, fields):
        location, oldest = (fields["channel"], fields.get("ts", "")), float(fields.get("oldest", 0))
        posts = [p for p in self.posts if (p.chat, p.thread) == location and float(p.id) > oldest]
        if fields.get("cursor", "0") not in map(str, range(len(posts) + 1)):
            raise create_rejection("invalid_cursor")
        start = int(fields.get("cursor", 0))
        end = start + min(self.page_size, int(fields["limit"]))
        return {
            "messages": [
                {"type": "message", "user": BOT_USER, "bot_id": BOT_ID, "ts": p.id, "text": p.text}
                | ({"thread_ts": p.thread} if p.thread else {})
                | (
                    {"metadata": p.fields.get("metadata")}
                    if "include_all_metadata" in fields
                    else {}
                )
                for p in (posts if "ts" in fields else posts[::-1])[start:end]
            ],
            "response_metadata": {"next_cursor": str(end) if posts[end:] else ""},
        }

    def _acknowledge(self, fields):
        pass

    _conversations_replies = _conversations_history
    _chat_postEphemeral = _assistant_threads_setStatus = _acknowledge

    # Apps and their tokens

    def _tooling_tokens_rotate(self, fields):
        if fields["refresh_token"] not in self._refresh_tokens - self.revoked:
            raise create_rejection("invalid_refresh_token")
        self._refresh_tokens.remove(fields["refresh_token"])
        tokens = {
            "token": self._issue_token("xoxe.xoxp-1"),
            "refresh_token": self.issue_configuration_token(),
        }
        times = {"iat": int(self.now()), "exp": int(self.now()) + TOKEN_LIFETIME_SECONDS}
        return {"team_id": TEAM, "user_id": "U1", **tokens, **times}

    def _parse_manifest(self, fields):
        manifest = json.loads(fields["manifest"])
        for name, limit in (("name", 35), ("description", 140)):
            if len(manifest["display_information"].get(name, "")) > limit:
                errors = [{"message": "is too long", "pointer": f"/display_information/{name}"}]
                raise create_rejection("invalid_manifest", errors=errors)
        return manifest

    def _get_app(self, fields):
        if fields["app_id"] not in self.apps:
            raise create_rejection("app_not_found")
        return self.apps[fields["app_id"]]

    async def _verify_request_url(self, app):
        """Send the challenge, which precedes the response that holds a new app's signing secret."""
        if self.http:
            challenge = {"challenge": secrets.token_hex(8)}
            response = await self.deliver({"type": "url_verification", **challenge}, app=app)
            app.verified = response.status_code == 200 and response.json() == challenge

    def _apps_manifest_create(self, fields):
        app = FakeSlackApp(f"A{next(self._numbers)}", self._parse_manifest(fields))
        self.apps[app.id] = app
        app_secrets = {"client_secret": app.client_secret, "signing_secret": app.signing_secret}
        return {"app_id": app.id, "credentials": {"client_id": f"client.{app.id}", **app_secrets}}

    def _apps_manifest_update(self, fields):
        app, manifest = self._get_app(fields), self._parse_manifest(fields)
        changed = app.manifest["oauth_config"]["scopes"] != manifest["oauth_config"]["scopes"]
        app.manifest = manifest
        return {"app_id": app.id, "permissions_updated": changed}

    def _apps_manifest_delete(self, fields):
        self.revoked.update(self.apps.pop(self._get_app(fields).id).tokens)

    def _oauth_v2_access(self, fields):
        client, team = request.authorization, TEAM
        app = self.apps.get(client.username.removeprefix("client."))
        if not app or client.password != app.client_secret:
            raise create_rejection("bad_client_secret")
        if fields.get("grant_type") == "refresh_token":
            if fields["refresh_token"] != app.refresh_token or app.refresh_token in self.revoked:
                raise create_rejection("invalid_refresh_token")
        else:
            *issued_for, team = self._codes.pop(fields["code"], (None,))
            if issued_for != [app.id, fields["redirect_uri"]]:
                raise create_rejection("invalid_code")
        rotating = app.manifest["settings"]["token_rotation_enabled"]
        app.tokens.append(
            self._issue_token("xoxe.xoxb-1") if rotating else self._issue_token("xoxb", 1e12)
        )
        self.revoked.update(app.tokens[:-2])
        response = {"access_token": app.tokens[-1], "bot_user_id": BOT_USER, "app_id": app.id}
        if rotating:
            app.refresh_token = f"xoxe-1-{secrets.token_hex(12)}"
            response |= {"refresh_token": app.refresh_token, "expires_in": TOKEN_LIFETIME_SECONDS}
        return response | {"team": {"id": team, "name": "Team"}, "enterprise": None}
