"""The files of web chat visitors: uploading them, attaching them and authorizing downloads."""

import hmac
from collections.abc import Sequence
from dataclasses import replace as replace_dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from zupflow.core.chat.web_chat import ANONYMOUS_PREFIX, MessageQuota
from zupflow.core.errors import Forbidden, NotFound, RateLimited, ValidationError
from zupflow.core.files.records import MAX_FILE_BYTES, File, FileId, FileOwner, FileReference
from zupflow.services.context import Services
from zupflow.services.files import storage
from zupflow.services.files.storage import Upload

if TYPE_CHECKING:
    from zupflow.services.chat.web_chat import VisitorSession

MAX_ANONYMOUS_FILE_BYTES = 10 * 1024 * 1024
MAX_UPLOADS_PER_USER = 100  # in a day, as are the next two
MAX_UPLOADS_PER_ADDRESS = 20
MAX_ANONYMOUS_UPLOADS = 100
_QUOTA_PREFIX = "upload:"


async def upload_file(
    services: Services, session: "VisitorSession", name: str, upload: Upload
) -> File:
    """Store `upload` as a file of the visitor.

    Raises:
        Forbidden: The connection does not have `allow_uploads`.
        RateLimited: A daily limit on uploads is reached.
        Otherwise, as `storage.store_file`.
    """
    scope, connection = session.resolved.scope, session.resolved.connection
    if not connection.allow_uploads:
        raise Forbidden("This chat does not accept files.", code="uploads_disabled")
    holder = session.derive_quota_holder(services.vault)
    quotas, max_bytes = [MessageQuota(_QUOTA_PREFIX + holder, MAX_UPLOADS_PER_USER)], MAX_FILE_BYTES
    if session.visitor.is_anonymous:
        max_bytes = MAX_ANONYMOUS_FILE_BYTES
        quotas = [
            MessageQuota(_QUOTA_PREFIX + holder, MAX_UPLOADS_PER_ADDRESS),
            MessageQuota(_QUOTA_PREFIX + ANONYMOUS_PREFIX, MAX_ANONYMOUS_UPLOADS),
        ]
    try:
        await services.stores.web_chat.consume_quotas(scope, connection.id, "", quotas)
    except RateLimited as error:
        message = "This chat has reached its daily limit of files."
        raise RateLimited(message, retry_after=error.retry_after) from None
    owner = FileOwner(
        source="chat",
        user=session.visitor.user,
        contact_id=session.contact_id,
        conversation_id=session.conversation_id,
    )
    upload = replace_dataclass(upload, max_bytes=max_bytes)
    return await storage.store_file(services, scope, name, upload, owner)


async def get_attached_files(
    services: Services, session: "VisitorSession", file_ids: Sequence[FileId]
) -> list[FileReference]:
    """Return `file_ids`, or raise `ValidationError` unless the visitor has uploaded them."""
    files = await services.stores.files.find_files(session.resolved.scope, file_ids)
    if any(id_ not in files or files[id_].contact_id != session.contact_id for id_ in file_ids):
        raise ValidationError.from_field("file_ids", "Name only files that you have uploaded.")
    return [file.reference for file in files.values()]


def sign_reference(
    services: Services, session: "VisitorSession", file: FileReference
) -> FileReference:
    """Return `file` with an id that lets the visitor, and nobody else, download it."""
    return replace(file, id=FileId(_sign_file_id(services, session, file.id)))


async def get_accessible_file(services: Services, session: "VisitorSession", shown_id: str) -> File:
    """Return the visitor's own file or a signed one by `shown_id`. Raises `NotFound` otherwise."""
    file_id = shown_id.partition(".")[0]
    file = (await services.stores.files.find_files(session.resolved.scope, [file_id])).get(file_id)
    signed_id = _sign_file_id(services, session, file_id)
    is_signed = hmac.compare_digest(shown_id.encode(), signed_id.encode())
    if not file or not (is_signed or file.contact_id == session.contact_id):
        raise NotFound("file")
    return file


def _sign_file_id(services: Services, session: "VisitorSession", file_id: str) -> str:
    digest = services.vault.compute_digest("web file", f"{session.contact_id}/{file_id}".encode())
    return f"{file_id}.{digest[:32]}"
