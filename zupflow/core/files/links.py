"""File ids in text: the links with which an answer sends files, and the values of flow fields."""

import re
from collections.abc import Collection

from zupflow.core.files.records import MAX_FILES_PER_MESSAGE, FileId

_FILE_ID = re.compile(r"\bfile_[0-9a-f]{26}\b")
# Models that were trained on other products put a scheme such as `sandbox:/` before the id.
_FILE_LINK = re.compile(rf"(!?)\[([^][\n]{{0,300}})\]\((?:[a-z]{{1,12}}:/*)?({_FILE_ID.pattern})\)")


def find_file_ids(text: str) -> list[FileId]:
    """Return the first `MAX_FILES_PER_MESSAGE` distinct file ids in `text`."""
    return list(dict.fromkeys(_FILE_ID.findall(text)))[:MAX_FILES_PER_MESSAGE]


def find_linked_file_ids(text: str) -> list[FileId]:
    """Return the distinct file ids that are targets of Markdown links or images in `text`."""
    return find_file_ids(" ".join(link[3] for link in _FILE_LINK.finditer(text)))


def remove_file_links(text: str, sent_ids: Collection[str]) -> str:
    """Return `text` with its file links reduced to their labels. A link that fails says so."""

    def replace_link(link: re.Match[str]) -> str:
        if link[3] not in sent_ids:
            return f"{link[2]} (file unavailable)".lstrip()
        return "" if link[1] else link[2]

    return _FILE_LINK.sub(replace_link, text).strip()
