"""A fake WhatsApp Cloud API. `tests/whatsapp/check_openapi.py` compares it with Meta's document."""

import hmac
import json
from itertools import count

from quart import request

from tests.support.chat_service import ApiRejectionError, FakeChatApi, PostedMessage

ACCESS_TOKEN = "EAAGstandInAccessToken0123456789"
NUMBER_ID, OTHER_NUMBER_ID, ACCOUNT_ID = "106540352242922", "106540352242923", "102290129340398"
APP_SECRET, VERIFY_TOKEN = "stand-in-app-secret", "stand-in-verify-token"
WINDOW_SECONDS = 24 * 3600
TEMPLATES = [
    {
        "name": "order_update",
        "category": "UTILITY",
        "components": [
            {"type": "BODY", "text": "Hello {{1}}, your order {{2}} has shipped."},
            {"type": "FOOTER", "text": "Thank you"},
        ],
    },
    {
        "name": "reply_waiting",
        "category": "UTILITY",
        "components": [{"type": "BODY", "text": "We have an answer for you. Reply to see it."}],
    },
    {
        "name": "spring_sale",
        "category": "MARKETING",
        "components": [
            {"type": "HEADER", "format": "IMAGE"},
            {"type": "BODY", "text": "{{first_name}}, our sale has begun."},
            {
                "type": "BUTTONS",
                "buttons": [{"type": "URL", "text": "Shop", "url": "https://shop.example/{{1}}"}],
            },
        ],
    },
]


def build_user_id(user):
    return f"US.{1349120865530274000 + user}"


def build_phone_number(user):
    return str(16505550000 + user)


def create_rejection(code, message="Rejected", status=400, headers=None):
    error = {"message": f"(#{code}) {message}", "type": "OAuthException", "code": code}
    return ApiRejectionError({"error": error | {"fbtrace_id": "AXsgnV2Cm3ZM"}}, status, headers)


def _assert_length(text, limit):
    assert text.strip() and len(text.encode("utf-16-le")) <= 2 * limit, (text, limit)
    return text


class FakeWhatsAppApi(FakeChatApi):
    """Users are numbers. A post's `chat` is the `to` or `recipient` of its request."""

    name, post_method = "whatsapp", "messages"
    token = json.dumps({"access_token": ACCESS_TOKEN, "phone_number_id": NUMBER_ID})
    secret = json.dumps({"app_secret": APP_SECRET, "verify_token": VERIFY_TOKEN})
    credentials = json.loads(token) | json.loads(secret)

    def __init__(self, **options):
        super().__init__(**options)
        self.read_message_ids = []
        self.enforces_window = False  # if set, a late free-form message fails with 131047
        self._last_message_times = {}  # by user ID and phone number
        self._numbers = count(1000)

    @property
    def api_url(self):
        return f"{self.url}/v23.0"

    @property
    def settings(self):
        return super().settings | {"whatsapp_api_url": self.api_url}

    # Webhook bodies. Sending one twice makes a duplicate.

    def build_webhook(self, number_id=NUMBER_ID, field="messages", **items):
        metadata = {"display_phone_number": "15550783881", "phone_number_id": number_id}
        value = {"messaging_product": "whatsapp", "metadata": metadata, **items}
        entry = {"id": ACCOUNT_ID, "changes": [{"value": value, "field": field}]}
        return {"object": "whatsapp_business_account", "entry": [entry]}

    def message(self, text, user=1, *, number_id=NUMBER_ID, age=0, ids=None, **content):
        """`content` replaces the text. `ids` is (user ID, phone number), and either may be None."""
        user_id, phone_number = ids or (build_user_id(int(user)), build_phone_number(int(user)))
        sent_at = int(self.now() - age)
        self._last_message_times |= dict.fromkeys((user_id, phone_number), sent_at)
        content = content or {"text": {"body": text}}
        message = {
            "id": f"wamid.in{next(self._numbers)}",
            "timestamp": str(sent_at),
            "type": next(iter(content)),
            **content,
        }
        contact = {"profile": {"name": f"User {user}"}}
        if user_id:
            contact["user_id"] = message["from_user_id"] = user_id
        if phone_number:
            contact["wa_id"] = message["from"] = phone_number
        return self.build_webhook(number_id, contacts=[contact], messages=[message])

    def press(self, post, label, user=1):
        kind = f"{post.fields['interactive']['type']}_reply"
        reply = {"type": kind, kind: {"id": post.buttons[label], "title": label}}
        context = {"from": "15550783881", "id": post.id}
        return self.message("", user, interactive=reply, context=context)

    def status(self, post, status, code=None, *, with_callback=True):
        fields = {"id": post.id, "status": status, "timestamp": str(int(self.now()))}
        fields["recipient_id" if post.chat.isdecimal() else "recipient_user_id"] = post.chat
        if with_callback:
            fields["biz_opaque_callback_data"] = post.fields["biz_opaque_callback_data"]
        if code:
            error = {"code": code, "title": "Not delivered", "message": "Not delivered"}
            fields["errors"] = [error | {"error_data": {"details": "See the code."}, "href": "/"}]
        contacts = [{"wa_id" if post.chat.isdecimal() else "user_id": post.chat}]
        return self.build_webhook(contacts=contacts, statuses=[fields])

    def change_ids(self, user, new_user):
        """Return the notice that `user` has taken the phone number and user ID of `new_user`."""
        notice = {
            "type": "user_changed_number",
            "body": "The user changed their number.",
            "wa_id": build_phone_number(new_user),
            "user_id": build_user_id(new_user),
            "previous_user_id": build_user_id(user),
        }
        message = {"id": f"wamid.in{next(self._numbers)}", "timestamp": str(int(self.now()))}
        message |= {"from": build_phone_number(user), "type": "system", "system": notice}
        return self.build_webhook(messages=[message])

    def set_preference(self, value, user=1):
        """Return the notice that `user` chose to `stop` or `resume` marketing messages."""
        ids = {"wa_id": build_phone_number(user), "user_id": build_user_id(user)}
        preference = {"category": "marketing_messages", "value": value, "detail": "A request"}
        preference["timestamp"] = int(self.now())
        return self.build_webhook(
            field="user_preferences", contacts=[ids], user_preferences=[ids | preference]
        )

    def request(self, webhook, app_secret=APP_SECRET):
        """The `content` and `headers` of a delivery."""
        body = json.dumps(webhook).encode()
        signature = "sha256=" + hmac.digest(app_secret.encode(), body, "sha256").hex()
        headers = {"content-type": "application/json", "x-hub-signature-256": signature}
        return {"content": body, "headers": headers}

    async def deliver(self, webhook, url):
        return await self.http.post(url, **self.request(webhook))

    # The API

    def _create_rate_limit_error(self, seconds):
        return create_rejection(130429, "Rate limit hit", headers={"retry-after": str(seconds)})

    def _authenticate(self):
        if request.headers.get("authorization") != f"Bearer {ACCESS_TOKEN}" or self.revoked:
            raise create_rejection(190, "The access token has expired", 401)

    async def _serve_download(self, path):
        try:
            self._authenticate()
            return self._get_object(*path.split("/"))
        except ApiRejectionError as rejection:
            return rejection.reply

    def _get_object(self, prefix, object_id, edge=None):
        if prefix == "attachments":
            return self.contents[object_id]
        assert prefix == "v23.0"
        if (object_id, edge) == (ACCOUNT_ID, "message_templates"):
            return self._list_templates(int(request.args.get("after", 0)))
        if object_id in self.contents:
            location = {"url": f"{self.url}/attachments/{object_id}", "id": object_id}
            details = {"mime_type": "image/png", "sha256": "0" * 64, "file_size": "1"}
            return {"messaging_product": "whatsapp", **location, **details}
        if object_id not in (NUMBER_ID, OTHER_NUMBER_ID) or edge:
            raise create_rejection(100, "Unsupported get request")
        if request.args["fields"] == "health_status":
            entities = [("PHONE_NUMBER", object_id), ("WABA", ACCOUNT_ID)]
            entries = [{"entity_type": kind, "id": entity_id} for kind, entity_id in entities]
            return {"id": object_id, "health_status": {"entities": entries}}
        return {"id": object_id, "display_phone_number": "+1 555-078-3881", "verified_name": "Shop"}

    def _list_templates(self, offset):
        """Return a page of two templates."""
        defaults = {"id": "1", "language": "en_US", "status": "APPROVED"}
        paging = {"cursors": {"before": str(offset), "after": str(offset + 2)}}
        if offset + 2 < len(TEMPLATES):
            paging["next"] = f"{self.url}/next"
        return {"data": [defaults | entry for entry in TEMPLATES[offset:][:2]], "paging": paging}

    async def _handle_method(self, path, method, fields):
        self._authenticate()
        version, number_id, _ = path.split("/")
        assert version == "v23.0" and number_id in (NUMBER_ID, OTHER_NUMBER_ID)
        assert fields["messaging_product"] == "whatsapp"
        if method == "media":
            self.uploads.append((fields["file"].filename, fields["file"].read()))
            return {"id": str(len(self.uploads))}
        if fields.get("status") == "read":
            assert fields["message_id"].startswith("wamid.in")
            self.read_message_ids.append(fields["message_id"])
            return {"success": True}
        return self._send_message(number_id, fields)

    async def _serve_request(self, path):
        """A scripted failure applies to a message, and not to a typing indicator."""
        fields = await request.get_json(silent=True) or {}
        if fields.get("status") == "read" and not self.revoked:
            return await self._handle_method(path, "messages", fields)
        return await super()._serve_request(path)

    def _send_message(self, number_id, fields):
        chat = fields.get("to") or fields["recipient"]
        assert chat.lstrip("+").isdecimal() == ("to" in fields)
        if chat in self.blocked:
            raise create_rejection(131026, "Message undeliverable")
        is_late = self.now() >= self._last_message_times.get(chat, 0) + WINDOW_SECONDS
        if self.enforces_window and is_late and fields["type"] != "template":
            raise create_rejection(131047, "Re-engagement message")
        text, buttons = self._parse_content(fields["type"], fields[fields["type"]])
        post_id = f"wamid.out{next(self._numbers)}"
        self.posts.append(PostedMessage(post_id, chat, number_id, text, fields, buttons))
        return {
            "messaging_product": "whatsapp",
            "contacts": [{"input": chat, "wa_id": chat}],
            "messages": [{"id": post_id}],
        }

    def _parse_content(self, message_type, member):
        if message_type == "text":
            return _assert_length(member["body"], 4096), {}
        if message_type == "template":
            return self._render_template(member), {}
        if message_type == "interactive":
            return _assert_length(member["body"]["text"], 1024), self._parse_action(member)
        assert ("id" in member) != ("link" in member)
        assert message_type != "audio" or "caption" not in member
        return _assert_length(member.get("caption", f"[{message_type}]"), 1024), {}

    def _parse_action(self, interactive):
        action = interactive["action"]
        if interactive["type"] == "cta_url":
            return {_assert_length(action["parameters"]["display_text"], 20): None}
        if interactive["type"] == "button":
            options, max_count, max_length = [item["reply"] for item in action["buttons"]], 3, 20
            assert len({option["title"] for option in options}) == len(options)
        else:
            _assert_length(action["button"], 20)
            options, max_count, max_length = action["sections"][0]["rows"], 10, 24
        assert 1 <= len(options) <= max_count
        for option in options:
            _assert_length(option.get("description", "-"), 72)
        return {_assert_length(option["title"], max_length): option["id"] for option in options}

    def _render_template(self, template):
        stored = next((entry for entry in TEMPLATES if entry["name"] == template["name"]), None)
        if not stored or template["language"]["code"] != "en_US":
            raise create_rejection(132001, "Template name does not exist in the translation", 404)
        (text,) = (item["text"] for item in stored["components"] if item["type"] == "BODY")
        components = {item["type"]: item["parameters"] for item in template["components"]}
        for number, parameter in enumerate(components.get("body", ()), 1):
            assert "\n" not in parameter["text"]
            name = parameter.get("parameter_name", number)
            text = text.replace(f"{{{{{name}}}}}", parameter["text"])
        if "{{" in text:
            raise create_rejection(132000, "Number of parameters does not match")
        return text
