import random

import pytest
import trio

from tests.support.knowledge import BaseClient, build_sections
from zupflow.adapters.sql.knowledge import indexing
from zupflow.core.search.bm25 import score_texts
from zupflow.ports.outbound import Response
from zupflow.testing import ApiError

TEXTS_BY_QUERY = {
    "How are shipments tracked?": "You can track the shipment of an order with its number.",
    "Häuser": "Das Haus ist seit dem Sommer nicht mehr bewohnt.",
    "cheval": "Les chevaux sont dans le pré avec des moutons.",
    "книгами": "Эта книга лежит на столе, и она очень старая.",
    "退货政策": "我们的退货政策允许三十天内退款。",
    "東京の天気": "明日の東京は晴れで、天気が良いでしょう。",
    "การคืนเงิน": "ลูกค้าสามารถขอการคืนเงินได้ภายในสามสิบวัน",
    "환불": "환불은 삼십 일 이내에 가능합니다.",
    "CAFE creme": "Un café crème coûte quatre euros.",
    "IT": "Ask IT for a laptop.",
}


@pytest.mark.both_databases
async def test_keyword_search_stems_words_and_splits_unspaced_scripts(base):
    for query, text in TEXTS_BY_QUERY.items():
        assert (await base.put(query, text))["status"] == "ready"
    for query in TEXTS_BY_QUERY:
        assert (await base.find_ids(query))[0] == query
    assert await base.find_ids("the zeppelin") == []
    assert await base.find_ids('" OR * (NEAR') == []


@pytest.mark.both_databases
async def test_scores_across_segments_equal_reference_bm25(zf, base, monkeypatch):
    monkeypatch.setattr(indexing, "SEGMENT_CHUNK_COUNT", 4)
    words = [f"word{index}" for index in range(12)]
    texts, documents = {}, {}
    for _ in range(40):
        name = f"doc{random.randrange(20)}"
        if name in texts and random.random() < 0.3:
            await base.delete(documents[name])
            del texts[name]
        else:
            texts[name] = " ".join(random.choices(words, k=random.randint(1, 15)))
            documents[name] = await base.put(name, texts[name])
        query = " ".join(random.sample(words, 2))
        expected = zip(texts, score_texts(query, list(texts.values())), strict=True)
        passages = (await base.search(query, limit=50))["data"]
        scores = {passage["external_id"]: passage["score"] for passage in passages}
        assert scores == pytest.approx({k: score for k, score in expected if score}, rel=1e-4)
        assert list(scores.values()) == sorted(scores.values(), reverse=True)


async def test_other_workspace_affects_neither_results_nor_scores(zf, base):
    await base.put("mine", "The refund takes five days.")
    await base.put("other", "Shipping is free.")
    before = await base.search("refund")
    neighbour = await BaseClient.create(zf, await zf.workspace())
    await neighbour.put("theirs", build_sections(20, "refund"))
    assert await base.search("refund") == before
    with pytest.raises(ApiError, match="404"):
        await zf.ws.post(f"{neighbour.path}/search", query="refund")


async def test_workspace_searches_a_shared_base_but_cannot_change_it(zf):
    shared = await BaseClient.create(zf, zf.org)
    await shared.put("policy", "The refund takes five days.")
    view = BaseClient(zf, zf.ws, shared.id)
    assert await view.find_ids("refund") == ["policy"]
    with pytest.raises(ApiError, match="403"):
        await view.put("policy", "No refund.")


async def test_filter_requires_every_key_and_any_listed_value(base):
    await base.put("a", "Refund", metadata={"plan": "pro", "year": 2030, "tags": ["eu", "us"]})
    await base.put("b", "Refund", metadata={"plan": "free", "year": 2031, "public": True})
    for filter, expected_ids in (
        ({"plan": "pro"}, ["a"]),
        ({"plan": ["pro", "free"], "year": "2031"}, ["b"]),
        ({"tags": "eu"}, ["a"]),
        ({"public": True}, ["b"]),
        ({"plan": "pro", "year": 2031}, []),
        ({"unknown": 1}, []),
    ):
        assert await base.find_ids("refund", filter=filter) == expected_ids


@pytest.mark.both_databases
async def test_hybrid_search_finds_synonyms_and_exact_words(zf, hybrid_base):
    await hybrid_base.put("cars", "An automobile needs fuel.")
    await hybrid_base.put("dogs", "A puppy needs food.")
    await hybrid_base.put("code", "Error XK42 means a jam.")
    assert (await hybrid_base.search("car"))["mode"] == "hybrid"
    assert (await hybrid_base.find_ids("car"))[0] == "cars"
    assert (await hybrid_base.find_ids("hound"))[0] == "dogs"
    assert (await hybrid_base.find_ids("XK42"))[0] == "code"


@pytest.mark.parametrize("failure", ["status", "malformed", "timeout"])
async def test_search_falls_back_to_keywords_while_the_provider_fails(
    zf, web, hybrid_base, failure
):
    await hybrid_base.put("cars", "An automobile needs fuel.")

    async def fail(texts):
        if failure == "timeout":
            await trio.sleep_forever()
        return Response(503 if failure == "status" else 200, {}, b'{"data": []}')

    web.on_embed = fail
    async with trio.open_nursery() as nursery:
        nursery.start_soon(hybrid_base.search, "fuel")
        await zf.settle()
        await zf.advance(6)
    results = await hybrid_base.search("fuel")
    assert (results["mode"], len(results["data"]), len(results["warnings"])) == ("keyword", 1, 1)
    web.on_embed = None
    await zf.advance(20)
    assert (await hybrid_base.search("fuel"))["mode"] == "hybrid"


async def test_exhausted_budget_stops_embedding_but_not_keyword_search(zf, hybrid_base):
    await hybrid_base.put("cars", "An automobile needs fuel.")
    await zf.ws.put("/budget", tokens=1, period="day")
    document = await hybrid_base.put("dogs", "A puppy needs food.")
    assert (document["status"], document["error"]["code"]) == ("failed", "budget_exceeded")
    assert await hybrid_base.find_ids("fuel") == ["cars"]
