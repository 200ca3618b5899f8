import gzip

import pytest

from tests.support.rows import count_rows

SITE = "https://site.example"


def build_page(text):
    return f"<!doctype html><title>Help</title><nav>Menu</nav><p>{text}"


def build_sitemap(*urls, root="urlset", entry="url"):
    entries = "".join(f"<{entry}><loc> {url} </loc></{entry}>" for url in urls)
    return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


async def test_page_is_refreshed_and_keeps_its_content_while_it_fails(zf, web, hybrid_base):
    web.pages = {SITE: (301, {"location": "/en"}, b""), f"{SITE}/en": build_page("Old boat")}
    document = await hybrid_base.put("home", url=SITE, refresh_seconds=600)
    await zf.advance(601)
    assert (len(web.fetched_urls), web.embedded_texts) == (4, ["Help\nOld boat"])

    web.pages[f"{SITE}/en"] = (503, {}, b"")
    await zf.advance(630)
    assert "503" in (await hybrid_base.read(document))["error"]["message"]
    [passage] = (await hybrid_base.search("boat"))["data"]
    assert (passage["title"], passage["text"], passage["url"]) == ("Help", "Old boat", SITE)

    web.pages[f"{SITE}/en"] = build_page("New boat")
    await zf.restart()
    await zf.advance(630)
    assert (await hybrid_base.read(document))["status"] == "ready"
    assert await hybrid_base.list_chunks(document) == [
        {"text": "New boat", "heading": None, "page": None}
    ]


@pytest.mark.parametrize("location", ["ftp://site.example/", SITE])
async def test_forbidden_or_endless_redirect_fails(web, base, location):
    web.pages[SITE] = (302, {"location": location}, b"")
    assert (await base.put("home", url=SITE))["error"]["code"] == "fetch_failed"


@pytest.mark.both_databases
async def test_page_that_replaces_a_sitemap_is_refreshed_like_any_other(zf, web, base):
    sitemap_url, page_url = f"{SITE}/sitemap.xml", f"{SITE}/a"
    web.pages = {sitemap_url: build_sitemap(page_url), page_url: build_page("Old boat")}
    await base.put("site", url=sitemap_url)
    document = await base.put("site", url=page_url)
    web.pages[page_url] = build_page("New boat")
    await zf.advance(5, days=1)
    assert (await base.read(document))["error"] is None
    assert [passage["text"] for passage in (await base.search("boat"))["data"]] == ["New boat"]


async def test_sitemap_adds_and_removes_pages(zf, web, base):
    def publish_pages(*names):
        urls = [f"{SITE}/{name}" for name in names]
        web.pages |= {url: build_page("Boat") for url in urls}
        sitemap = build_sitemap(*urls, "https://other.example/")
        web.pages[f"{SITE}/pages.xml.gz"] = (200, {}, gzip.compress(sitemap.encode()))

    async def list_page_names():
        urls = await base.find_ids("boat", filter={"site": "help"})
        return sorted(url.removeprefix(f"{SITE}/") for url in urls)

    index_url = f"{SITE}/sitemap.xml"
    listed_urls = f"{SITE}/pages.xml.gz", index_url
    web.pages[index_url] = build_sitemap(*listed_urls, root="sitemapindex", entry="sitemap")
    publish_pages("a", "b")
    sitemap = await base.put(index_url, url=index_url, metadata={"site": "help"})
    assert await list_page_names() == ["a", "b"]
    assert "another host" in str(await base.list_documents(external_id=listed_urls[0]))

    publish_pages("b", "c")
    await zf.advance(5, days=1)
    assert await list_page_names() == ["b", "c"]
    web.pages[listed_urls[0]] = build_page("Down for maintenance")
    await zf.advance(days=1)
    assert await list_page_names() == ["b", "c"]

    await base.delete(sitemap)
    assert await count_rows(zf, "knowledge_documents") == 0
    assert await count_rows(zf, "knowledge_chunks") == 0
