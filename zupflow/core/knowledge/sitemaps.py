"""Sitemaps and sitemap indexes, in XML with optional gzip compression."""

import gzip
import re
from urllib.parse import urldefrag, urlsplit
from xml.etree import ElementTree

from zupflow.core.knowledge.records import MAX_EXTERNAL_ID_CHARACTERS
from zupflow.core.parsing.sections import UnreadableFileError
from zupflow.core.preemption import allow_preemption

MAX_SITEMAP_URLS = 50_000
MAX_SITEMAP_DEPTH = 2  # an index, and the sitemaps that it lists
MAX_DOCUMENTS_FROM_SITEMAPS = 100_000  # in one base

_ROOT_ELEMENT = re.compile(rb"<(?:\w+:)?(?:urlset|sitemapindex)[\s>/]")


def parse_sitemap(content: bytes) -> list[str]:
    """Return the URLs that `content` lists, or `[]` if it is not a sitemap.

    Raises:
        UnreadableFileError: It is a sitemap that is malformed, empty or too large.
    """
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    if not _ROOT_ELEMENT.search(content[:4096]) or b"<html" in content[:4096].lower():
        return []
    try:
        root = ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        raise UnreadableFileError("damaged", f"The sitemap is not valid XML: {error}.") from None
    urls = [url for entry in root if (url := entry.findtext("{*}loc", "").strip())]
    if not urls:
        raise UnreadableFileError("empty", "The sitemap lists no URL.")
    if len(urls) > MAX_SITEMAP_URLS:
        raise UnreadableFileError("too_large", f"The sitemap has over {MAX_SITEMAP_URLS:,} URLs.")
    return urls


def select_site_urls(sitemap_urls: list[str], listed_urls: list[str]) -> tuple[list[str], int]:
    """Return the distinct `listed_urls` on a host of `sitemap_urls`, and the number of others."""
    hosts = set(map(_get_host, sitemap_urls))
    selected: dict[str, None] = {}
    skipped_count = 0
    for url in listed_urls:
        allow_preemption()
        if _get_host(url) in hosts and len(url) <= MAX_EXTERNAL_ID_CHARACTERS:
            selected[urldefrag(url).url] = None
        else:
            skipped_count += 1
    return list(selected), skipped_count


def _get_host(url: str) -> str:
    try:
        return urlsplit(url).netloc.lower().removeprefix("www.")
    except ValueError:
        return ""
