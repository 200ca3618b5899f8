"""Files in runs: what each model API receives, and what happens to the files afterwards."""

import base64
import io
from contextlib import asynccontextmanager

import pytest
from PIL import Image

from tests.support.files import count_objects, create_image, create_pdf, list_file_names, upload
from tests.support.flows import build_linear_flow, build_message_node, publish_flow
from tests.support.loopback import LOOPBACK_ALLOWLIST
from tests.support.providers import KEY, MODEL, RawResponse, serve_provider
from zupflow.core.agents.content import InlineMedia
from zupflow.core.parsing.attachments import convert_file
from zupflow.core.parsing.images import MAX_IMAGE_EDGE, normalize_image
from zupflow.testing import ApiError, Chat, Harness

PNG, PDF = create_image(), create_pdf("Total: 42 euros")
PNG_BASE64, PDF_BASE64 = (base64.b64encode(content).decode() for content in (PNG, PDF))
PNG_URL, PDF_URL = (
    f"data:image/png;base64,{PNG_BASE64}",
    f"data:application/pdf;base64,{PDF_BASE64}",
)
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": PNG_URL}}
CHAT_PDF = {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}}


@asynccontextmanager
async def start_with_provider(kind, *responses, **model_fields):
    """Yield a harness, a fake provider of `kind` that sends `responses`, and an agent on it."""
    settings = {"outbound_allow": LOOPBACK_ALLOWLIST}
    async with (
        serve_provider(*responses) as provider,
        Harness.start(settings, model=provider.model) as zf,
    ):
        connection = await zf.org.post(
            "/model-connections", provider=kind, api_key=KEY, base_url=provider.url
        )
        model = await zf.org.post(
            "/models", connection_id=connection["id"], name=MODEL, **model_fields
        )
        yield zf, provider, await zf.agent(model_id=model["id"])


async def run_with_files(zf, agent, files, text="What is this?", **fields):
    file_ids = [(await upload(zf.ws, name, content))["id"] for name, content in files.items()]
    return await zf.run(agent, text, file_ids=file_ids, **fields)


def list_media(turn):
    parts = (part for message in turn.messages for part in message.parts)
    return [part for part in parts if isinstance(part, InlineMedia)]


def build_source(media_type, data):
    return {"type": "base64", "media_type": media_type, "data": data}


@pytest.mark.parametrize(
    ("kind", "expected_parts"),
    [
        (
            "openai",
            [
                {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
                {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
            ],
        ),
        (
            "anthropic",
            [
                {"type": "image", "source": build_source("image/png", PNG_BASE64)},
                {"type": "document", "source": build_source("application/pdf", PDF_BASE64)},
            ],
        ),
        ("openrouter", [CHAT_IMAGE, CHAT_PDF]),
        (
            "openai_compatible",
            [CHAT_IMAGE, {"type": "text", "text": "[Page 1]\n\nTotal: 42 euros\n[End of file]"}],
        ),
    ],
)
async def test_image_and_pdf_reach_each_api(kind, expected_parts):
    async with start_with_provider(kind) as (zf, provider, agent):
        run = await run_with_files(zf, agent, {"photo.png": PNG, "bill.pdf": PDF})
        request = provider.requests[0]
        parts = request.get("input", request.get("messages"))[-1]["content"]
        assert run["status"] == "completed" and parts[2::2] == expected_parts
        assert PNG_BASE64 not in str(await zf.ws.get(f"/runs/{run['id']}/events"))


async def test_rejected_pdf_and_then_image_are_replaced_with_text():
    rejections = [
        RawResponse({"error": {"message": "Unsupported part."}}, 400),
        RawResponse({"error": {"message": "No endpoints found that support image input"}}, 404),
    ]
    async with start_with_provider("openrouter", *rejections, "Done.") as (zf, provider, agent):
        run = await run_with_files(zf, agent, {"photo.png": PNG, "bill.pdf": PDF})
        _, without_pdf, text_only = (r["messages"][-1]["content"] for r in provider.requests)
        assert run["output"] == "Done." and CHAT_IMAGE in without_pdf
        assert "Total: 42 euros" in text_only and "does not accept images" in text_only


async def test_model_without_input_types_gets_only_text():
    async with start_with_provider("openai", input_types=[]) as (zf, provider, agent):
        await run_with_files(zf, agent, {"photo.png": PNG, "bill.pdf": PDF})
        text = provider.requests[0]["input"][-1]["content"]
        assert "Total: 42 euros" in text and "does not accept images" in text


def test_large_rotated_photo_is_upright_and_downscaled():
    photo, exif, output = Image.new("RGB", (4000, 1000), "blue"), Image.Exif(), io.BytesIO()
    photo.paste("red", (0, 0, 2000, 1000))
    exif[0x0112] = 6  # A viewer rotates it clockwise, so its left half is at the top.
    photo.save(output, "JPEG", exif=exif)
    image = Image.open(io.BytesIO(normalize_image(output.getvalue())[1]))
    assert image.size == (500, MAX_IMAGE_EDGE) and not image.getexif()
    assert image.getpixel((250, 100))[0] > 200 and image.getpixel((250, 1900))[2] > 200


@pytest.mark.parametrize(
    ("mode", "color", "image_format", "expected_gray"),
    [("RGBA", (0, 0, 0, 0), "WEBP", 255), ("I;16", 0x8000, "PNG", 128), ("CMYK", 0, "JPEG", 255)],
)
def test_unusual_pixel_format_keeps_its_appearance(mode, color, image_format, expected_gray):
    output = io.BytesIO()
    Image.new(mode, (8, 8), color).save(output, image_format)
    image = Image.open(io.BytesIO(normalize_image(output.getvalue())[1]))
    assert image.getpixel((4, 4)) == pytest.approx((expected_gray,) * 3, abs=2)


def test_scanned_pdf_is_converted_to_page_images():
    conversion = convert_file(create_image((200, 300), "PDF"), "scan.pdf", "application/pdf")
    assert (conversion.page_count, len(conversion.images)) == (1, 1)


async def test_text_is_sent_verbatim_and_an_unreadable_file_with_its_cause(zf):
    csv_text = "Name;Größe\nMüller;3\n  Bäcker;4"
    files = {"a.csv": csv_text.encode("utf-16"), "b.png": PNG[:45], "c.pdf": PDF[:60]}
    run = await run_with_files(zf, await zf.agent(), files, text="")
    text = zf.model.turns[-1].messages[-1].text
    assert run["summary"] == "a.csv, b.png, c.pdf" and csv_text in text
    assert text.count("[The file cannot be read.") == 2 and "damaged" in text


async def test_session_keeps_a_file_until_it_is_deleted(zf):
    agent, file = await zf.agent(), await upload(zf.ws, "photo.png", PNG)
    await zf.run(agent, "", file_ids=[file["id"]], session_id="s")
    await zf.restart()
    await zf.run(agent, "And now?", session_id="s")
    assert [media.base64_data for media in list_media(zf.model.turns[-1])] == [PNG_BASE64]
    await zf.ws.delete(f"/files/{file['id']}")
    await zf.run(agent, "And now?", session_id="s")
    assert "has been deleted" in zf.model.turns[-1].messages[0].text
    assert await count_objects(zf) == 0


async def test_image_reserves_tokens_and_not_bytes_of_a_budget(zf):
    await zf.ws.put("/budget", tokens=20_000)
    run = await run_with_files(zf, await zf.agent(), {"photo.png": PNG + bytes(200_000)})
    assert run["status"] == "completed"


@pytest.mark.both_databases
async def test_upload_is_erased_with_a_user_only_if_nothing_else_uses_it(zf):
    shared_names = ["agent", "anonymous", "document", "flow", "operator", "second user"]
    ids = {name: (await upload(zf.ws, name, b"Text"))["id"] for name in (*shared_names, "private")}
    agent = await zf.agent(instructions=f"Send {ids['agent']} on request.")
    base = await zf.ws.post("/knowledge-bases", name="Help")
    path = f"/knowledge-bases/{base['id']}/documents"
    await zf.ws.post(path, external_id="manual", file_id=ids["document"])
    await publish_flow(zf.org, build_linear_flow(build_message_node("a", "A", files=ids["flow"])))
    chat = await Chat.connect(zf, agent)
    await chat.say("Hi")
    path = f"/conversations/{chat.conversation_id()}/messages"
    await zf.ws.post(path, text="Here", file_ids=[ids["operator"]])
    for _ in range(2):
        run = await zf.run(agent, "Hi", file_ids=list(ids.values()), user="ada")
    await zf.run(agent, "Hi", file_ids=[ids["second user"]], user="bo")
    await zf.run(agent, "Hi", file_ids=[ids["anonymous"]])

    await zf.ws.delete(f"/runs/{run['id']}")
    assert await list_file_names(zf.ws) == sorted(ids)
    for user in ("ada", "bo"):
        await zf.ws.delete(f"/users/{user}")
        assert await list_file_names(zf.ws) == shared_names


@pytest.mark.parametrize(("color", "expected_background"), [(0, 255), (255, 0)])
def test_transparent_image_gets_a_contrasting_background(color, expected_background):
    logo, output = Image.new("RGBA", (8, 8), (color, color, color, 0)), io.BytesIO()
    logo.putpixel((4, 4), (color, color, color, 255))
    logo.save(output, "PNG")
    image = Image.open(io.BytesIO(normalize_image(output.getvalue())[1]))
    assert image.getpixel((0, 0)) == (expected_background,) * 3
    assert image.getpixel((4, 4)) == (color,) * 3


async def test_pages_of_a_tiff_are_sent_as_images_and_a_cut_is_reported(zf):
    pages = [Image.new("RGB", (9 + index, 6)) for index in range(11)]
    content = create_image(image_format="TIFF", save_all=True, append_images=pages)
    await zf.run(await zf.agent(), "Hi", file_ids=[(await upload(zf.ws, "fax", content))["id"]])
    (turn,) = zf.model.turns
    images = [Image.open(io.BytesIO(base64.b64decode(m.base64_data))) for m in list_media(turn)]
    assert [image.width for image in images] == list(range(8, 18))
    assert "10 of 12 pages" in turn.messages[-1].text


async def test_file_of_another_user_is_rejected(zf):
    file = await upload(zf.ws, "a", b"Text", user="ada")
    with pytest.raises(ApiError, match="belongs to another user"):
        await zf.run(await zf.agent(), "Hi", file_ids=[file["id"]], user="bo")


@pytest.mark.both_databases
async def test_openai_endpoint_stores_a_repeated_file_once_and_erases_it_with_its_runs(zf):
    large_image = base64.b64encode(create_image((1200, 1000), "BMP")).decode()  # over 4 MiB
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/bmp;base64,{large_image}"}}]
    first = [{"role": "user", "content": [*parts, CHAT_PDF]}]
    second = [*first, {"role": "assistant", "content": "Red."}, {"role": "user", "content": "Why?"}]
    agent = await zf.agent()
    for messages in (first, second):
        await zf.ws.post("/openai/v1/chat/completions", model=agent["id"], messages=messages)
        media_types = [media.media_type for media in list_media(zf.model.turns[-1])]
        assert media_types == ["image/png", "application/pdf"]
    for run in (await zf.ws.get("/runs"))["data"]:
        assert await list_file_names(zf.ws) == ["bill.pdf", "file.bmp"]
        await zf.ws.delete(f"/runs/{run['id']}")
    assert await count_objects(zf) == 0
