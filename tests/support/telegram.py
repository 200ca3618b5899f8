"""A fake Telegram Bot API, validated with the types of python-telegram-bot."""

import inspect
import json
import re
from itertools import count
from xml.etree import ElementTree

import telegram
import trio

from tests.support.chat_service import ApiRejectionError, FakeChatApi, PostedMessage

TOKEN = "7000000001:AAH4c8d0-stand-in_token"
BOT = {"id": 7000000001, "is_bot": True, "first_name": "Zup", "username": "zup_bot"}
_TAGS = {"b", "i", "s", "a", "code", "pre", "blockquote"}


def create_rejection(code, description, **parameters):
    body = {"ok": False, "error_code": code, "description": description}
    return ApiRejectionError(body | ({"parameters": parameters} if parameters else {}), code)


def extract_visible_text(markup):
    """Return the text that the HTML displays, or raise the error that Telegram would return."""
    # XML lacks the control characters that Telegram lets through.
    sanitized = re.sub("[\x00-\x08\x0b-\x1f\ufffe\uffff]", "\ufffd", markup)
    try:
        root = ElementTree.fromstring(f"<root>{sanitized}</root>")
    except ElementTree.ParseError:
        raise create_rejection(400, "Bad Request: can't parse entities") from None
    for element in root.iterfind(".//*"):
        if element.tag not in _TAGS or element.find(f".//{element.tag}") is not None:
            raise create_rejection(400, "Bad Request: can't parse entities: Unsupported start tag")
    return "".join(root.itertext())


def _is_subset(fields, parsed_fields):
    """Whether every field survived the round trip through python-telegram-bot."""
    if isinstance(fields, dict):
        return all(
            name in parsed_fields and _is_subset(value, parsed_fields[name])
            for name, value in fields.items()
        )
    if isinstance(fields, list):
        return all(_is_subset(*pair) for pair in zip(fields, parsed_fields, strict=True))
    return fields == parsed_fields


def _validate_type(kind, fields):
    parsed = kind.de_json(fields, None)
    assert not parsed.api_kwargs and _is_subset(fields, parsed.to_dict()), fields
    return fields


class FakeTelegramApi(FakeChatApi):
    name, post_method = "telegram", "sendMessage"
    token = TOKEN
    credentials = {"bot_token": TOKEN}

    def __init__(self, **options):
        super().__init__(**options)
        self.webhook = None  # the fields of setWebhook
        self.waiting = []  # updates that no poll has confirmed
        self.migrated = {}  # new chat ids, by old
        self._numbers, self._polls = count(1000), 0

    # Updates. Sending one twice makes a duplicate.

    def update(self, **content):
        return _validate_type(telegram.Update, {"update_id": next(self._numbers), **content})

    def user(self, number):
        names = {"first_name": "User", "last_name": str(number), "username": f"user{number}"}
        return {"id": int(number), "is_bot": False, "language_code": "en", **names}

    def message(self, text, user=1, chat=None, **extra_fields):
        """In the user's private chat, unless `chat` is a group's negative id."""
        content = {"from": self.user(user), **({"text": text} if text else {}), **extra_fields}
        return self.update(message=self._build_message(chat or user, next(self._numbers)) | content)

    def press(self, post, label, user=1):
        query = {"id": str(next(self._numbers)), "from": self.user(user), "chat_instance": "1"}
        button_fields = {
            "message": self._build_message(post.chat, post.id),
            "data": post.buttons[label],
        }
        return self.update(callback_query=query | button_fields)

    def block(self, user=1, blocked=True):
        """Block or unblock the bot as the user, and return the resulting update."""
        (self.blocked.add if blocked else self.blocked.discard)(str(user))
        states = [
            {"user": BOT, "status": "member"},
            {"user": BOT, "status": "kicked", "until_date": 0},
        ]
        old, new = states if blocked else reversed(states)
        change = {"chat": self._build_chat(user), "from": self.user(user), "date": int(self.now())}
        return self.update(my_chat_member=change | {"old_chat_member": old, "new_chat_member": new})

    def request(self, update, secret=None):
        """The `content` and `headers` of a delivery."""
        headers = {"x-telegram-bot-api-secret-token": secret or self.webhook["secret_token"]}
        headers["content-type"] = "application/json"
        return {"content": json.dumps(update).encode(), "headers": headers}

    async def deliver(self, update, url=None):
        """POST it once to the webhook and return the response, or else hold it for a poll."""
        if self.webhook:
            return await self.http.post(url or self.webhook["url"], **self.request(update))
        self.waiting.append(update)
        return self._notify_waiters()

    # The API

    def _create_rate_limit_error(self, seconds):
        return create_rejection(
            429, f"Too Many Requests: retry after {seconds}", retry_after=seconds
        )

    def _build_chat(self, number):
        kind = {"type": "private"} if int(number) > 0 else {"type": "supergroup", "title": "Crew"}
        return {"id": int(number), **kind}

    def _build_message(self, chat, number):
        return {"message_id": int(number), "date": int(self.now()), "chat": self._build_chat(chat)}

    async def _handle_method(self, path, method, fields):
        if path != f"bot{TOKEN}/{method}" or TOKEN in self.revoked:
            raise create_rejection(401, "Unauthorized")
        inspect.signature(getattr(telegram.Bot, method)).bind(None, **fields)
        chat = str(fields.get("chat_id"))
        if chat in self.blocked:
            raise create_rejection(403, "Forbidden: bot was blocked by the user")
        if chat in self.migrated:
            description = "Bad Request: group chat was upgraded to a supergroup chat"
            raise create_rejection(400, description, migrate_to_chat_id=int(self.migrated[chat]))
        if method == "getUpdates":
            return {"ok": True, "result": await self._poll_updates(fields)}
        if method in ("sendPhoto", "sendVideo", "sendAudio", "sendDocument"):
            if not isinstance(file := fields[method.removeprefix("send").lower()], str):
                self.uploads.append((file.filename, file.read()))
                return {"ok": True, "result": self._build_message(chat, next(self._numbers))}
            method = "sendMessage"
        return {"ok": True, "result": getattr(self, f"_{method}")(fields)}

    async def _poll_updates(self, fields):
        if self.webhook:
            raise create_rejection(
                409, "Conflict: can't use getUpdates method while webhook is active"
            )
        self.waiting = [u for u in self.waiting if u["update_id"] >= fields.get("offset", 0)]
        self._polls = poll_number = self._polls + 1
        self._notify_waiters()
        with trio.move_on_after(fields.get("timeout", 0)):
            while not self.waiting and self._polls == poll_number:
                await self._changed.wait()
        if self._polls != poll_number:
            raise create_rejection(409, "Conflict: terminated by other getUpdates request")
        return self.waiting[:100]

    def _parse_content(self, fields):
        markup, limit = (
            fields.get("text", fields.get("caption")),
            4096 if "text" in fields else 1024,
        )
        text = extract_visible_text(markup) if fields.get("parse_mode") == "HTML" else markup
        if len(text.encode("utf-16-le")) > 2 * limit or len(markup.encode()) > 32768:
            raise create_rejection(400, "Bad Request: message is too long")
        if "text" in fields and not text.strip():
            raise create_rejection(400, "Bad Request: message text is empty")
        _validate_type(telegram.LinkPreviewOptions, fields.get("link_preview_options", {}))
        keyboard = fields.get("reply_markup")
        rows = (
            _validate_type(telegram.InlineKeyboardMarkup, keyboard)["inline_keyboard"]
            if keyboard
            else []
        )
        buttons = {key["text"]: key.get("callback_data") for row in rows for key in row}
        if any(data is not None and not 1 <= len(data.encode()) <= 64 for data in buttons.values()):
            raise create_rejection(400, "Bad Request: BUTTON_DATA_INVALID")
        return text, buttons

    def _get_target_post(self, fields):
        if post := self._find_post(fields["chat_id"], fields["message_id"]):
            return post
        raise create_rejection(400, "Bad Request: message to edit not found")

    def _getMe(self, fields):
        return _validate_type(telegram.User, BOT)

    def _getFile(self, fields):
        if fields["file_id"] not in self.contents:
            raise create_rejection(400, "Bad Request: file is too big")
        file = {**fields, "file_unique_id": "u", "file_path": f"files/{fields['file_id']}"}
        return _validate_type(telegram.File, file)

    async def _serve_download(self, path):
        file_id = path.removeprefix(f"file/bot{TOKEN}/files/")
        return self.contents.get(file_id) or ("Not Found", 404)

    def _getChat(self, fields):
        user = self.user(fields["chat_id"])
        return self._build_chat(user["id"]) | {k: v for k, v in user.items() if k.endswith("name")}

    def _sendMessage(self, fields):
        text, buttons = self._parse_content(fields)
        chat, thread = str(fields["chat_id"]), str(fields.get("message_thread_id", ""))
        self.posts.append(
            post := PostedMessage(str(next(self._numbers)), chat, thread, text, fields, buttons)
        )
        return self._build_message(chat, post.id)

    def _editMessageText(self, fields):
        post, content = self._get_target_post(fields), self._parse_content(fields)
        if (post.text, post.buttons) == content:
            raise create_rejection(400, "Bad Request: message is not modified")
        post.text, post.buttons = content
        return self._build_message(post.chat, post.id)

    def _setMessageReaction(self, fields):
        if post := self._find_post(fields["chat_id"], fields["message_id"]):
            post.reactions = {
                _validate_type(telegram.ReactionType, r)["emoji"] for r in fields["reaction"]
            }
        return True

    def _setWebhook(self, fields):
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", fields["secret_token"]):
            raise create_rejection(400, "Bad Request: secret token contains unallowed characters")
        assert set(fields["allowed_updates"]) <= set(telegram.Update.ALL_TYPES)
        self.webhook = fields
        return True

    def _deleteWebhook(self, fields):
        self.webhook = None
        return True

    def _acknowledge(self, fields):
        return True

    _editMessageCaption = _editMessageText
    _sendChatAction = _answerCallbackQuery = _acknowledge
