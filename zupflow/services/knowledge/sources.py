"""Reading a document's source: its text, its file or its URL."""

import hashlib
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

import zupflow
from zupflow.core.errors import NotFound
from zupflow.core.files.records import MAX_FILE_BYTES
from zupflow.core.knowledge.indexing import AnalyzedDocument, IndexingTask
from zupflow.core.retry_after import is_transient_status, parse_retry_after
from zupflow.core.scope import Scope
from zupflow.ports.objects import StorageError
from zupflow.ports.outbound import OutboundError, Request
from zupflow.services.context import Services
from zupflow.services.files.storage import read_object

_MAX_INLINE_CHARACTERS = 10_000  # A shorter text is analyzed without the sandbox.
_MAX_REDIRECTS = 5
_FETCH_TIMEOUT_SECONDS = 60
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


class SourceError(Exception):
    """A source could not be read. `transient` means that a retry can succeed."""

    def __init__(
        self, code: str, message: str, *, transient: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message = code, message
        self.transient, self.retry_after = transient, retry_after


@dataclass(frozen=True)
class FetchedContent:
    url: str  # after redirects
    content: bytes
    media_type: str
    sha256: str


async def analyze_stored_source(
    services: Services, scope: Scope, task: IndexingTask
) -> AnalyzedDocument:
    """Return the chunks of the task's text or file. Raises `SourceError`, `UnreadableFileError`."""
    from zupflow.core.knowledge import chunking

    document, text = task.state.document, task.text
    if text is not None and len(text) <= _MAX_INLINE_CHARACTERS:
        return await services.cpu.run(scope, "index", chunking.analyze_text, text, document.title)
    if text is not None:
        return await services.sandbox.run(
            scope, AnalyzedDocument, chunking.analyze_text, text, document.title
        )
    assert document.file_id
    file_scope = scope.workspace(task.state.file_workspace_id)
    try:
        file = await services.stores.files.get_file(file_scope, document.file_id)
        content = await read_object(services, file_scope, file.id)
    except NotFound:
        raise SourceError("file_deleted", "The file was deleted. Upload it again.") from None
    except StorageError as error:
        raise SourceError("storage_error", str(error), transient=True) from None
    arguments = content, file.name, file.content_type, document.title
    return await services.sandbox.run(scope, AnalyzedDocument, chunking.analyze_file, *arguments)


async def analyze_fetched_content(
    services: Services, scope: Scope, fetched: FetchedContent, title: str | None
) -> AnalyzedDocument:
    """Return the chunks or the listed URLs of `fetched`. Raises `UnreadableFileError`."""
    from zupflow.core.knowledge import chunking

    name = unquote(PurePosixPath(urlsplit(fetched.url).path).name)
    arguments = fetched.content, name, fetched.media_type, title
    return await services.sandbox.run(
        scope, AnalyzedDocument, chunking.analyze_response, *arguments
    )


async def fetch_url(services: Services, url: str) -> FetchedContent:
    """Return the content of `url`. The outbound rules apply to each redirect.

    Raises:
        SourceError: The request failed, or its status is not 200.
    """
    for _ in range(_MAX_REDIRECTS + 1):
        request = Request(
            "GET",
            url,
            {"user-agent": f"zupflow/{zupflow.__version__}"},
            timeout=_FETCH_TIMEOUT_SECONDS,
            max_bytes=MAX_FILE_BYTES,
        )
        try:
            async with services.outbound.stream(request) as response:
                status, headers = response.status, response.headers
                if status == 200:
                    digest, chunks = hashlib.sha256(), []
                    async for chunk in response:
                        digest.update(chunk)
                        chunks.append(chunk)
                    media_type = headers.get("content-type", "")
                    return FetchedContent(url, b"".join(chunks), media_type, digest.hexdigest())
            if status not in _REDIRECT_STATUSES or "location" not in headers:
                raise SourceError(
                    "fetch_failed",
                    f"The URL responded with status {status}.",
                    transient=is_transient_status(status),
                    retry_after=parse_retry_after(headers, services.clock.now()),
                )
            url = urljoin(url, headers["location"])
        except OutboundError as error:
            is_transient = error.failure not in ("refused", "too_large", "tls")
            raise SourceError("fetch_failed", error.message, transient=is_transient) from None
        except ValueError:
            raise SourceError("fetch_failed", "The URL redirects to a malformed URL.") from None
    raise SourceError("fetch_failed", f"The URL redirects more than {_MAX_REDIRECTS} times.")
