"""A fake embedding provider and web site, sample files, and requests to knowledge bases."""

import io
import json
import re
import zipfile
from contextlib import asynccontextmanager
from xml.sax.saxutils import escape

import trio

from tests.support.files import upload
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.outbound import OutboundError, Response

EMBEDDINGS_URL = "https://embeddings.example/v1"
TOPICS = ("car automobile vehicle", "dog puppy hound", "refund reimbursement", "ship boat vessel")


def embed_text(text):
    """Return a vector with one dimension for each of `TOPICS`, whose words are synonyms."""
    words = re.findall(r"\w+", text.lower())
    return [sum(word in topic.split() for word in words) for topic in TOPICS] + [0.1]


class _Stream:
    def __init__(self, status, headers, body):
        self.status, self.headers, self._body = status, headers, body

    async def __aiter__(self):
        yield self._body


class FakeWeb:
    """An `OutboundHttp` with `pages` by URL, and an embeddings route at `EMBEDDINGS_URL`.

    Attributes:
        on_embed: Awaited with the inputs of each request. It may return a `Response` to send.
    """

    check = SafeHttpClient(()).check

    def __init__(self):
        self.pages, self.fetched_urls, self.embedded_texts = {}, [], []
        self.on_embed = None

    async def send(self, request):
        assert request.url == f"{EMBEDDINGS_URL}/embeddings"
        texts = json.loads(request.body)["input"]
        await trio.lowlevel.checkpoint()
        if self.on_embed and (response := await self.on_embed(texts)):
            return response
        self.embedded_texts += texts
        data = [{"index": i, "embedding": embed_text(text)} for i, text in enumerate(texts)]
        body = {"data": data[::-1], "usage": {"prompt_tokens": len(texts)}}
        return Response(200, {}, json.dumps(body).encode())

    @asynccontextmanager
    async def stream(self, request):
        self.check(request.url)
        self.fetched_urls.append(request.url)
        page = self.pages.get(request.url, (404, {}, b""))
        if isinstance(page, OutboundError):
            raise page
        yield _Stream(*page) if isinstance(page, tuple) else _Stream(200, {}, page.encode())


async def create_embedding_model(zf, name="embedder", base_url=EMBEDDINGS_URL):
    connection = await zf.org.post(
        "/model-connections", provider="openai_compatible", base_url=base_url
    )
    return (await zf.org.post("/models", connection_id=connection["id"], name=name))["id"]


class BaseClient:
    """Requests to one knowledge base through `api`."""

    def __init__(self, zf, api, base_id):
        self.zf, self.api, self.id, self.path = zf, api, base_id, f"/knowledge-bases/{base_id}"

    @classmethod
    async def create(cls, zf, api=None, name="Help", **fields):
        api = api or zf.ws
        return cls(zf, api, (await api.post("/knowledge-bases", name=name, **fields))["id"])

    async def put(self, external_id, text=None, **fields):
        """Create or replace a document, and return it once the system has settled."""
        fields |= {"external_id": external_id, "text": text}
        return await self.read(await self.api.post(f"{self.path}/documents", **fields))

    async def put_file(self, name, content, **query):
        file = await upload(self.api, name, content, **query)
        return await self.put(name, file_id=file["id"])

    async def read(self, document):
        await self.zf.settle()
        return await self.api.get(f"{self.path}/documents/{document['id']}")

    async def delete(self, document):
        await self.api.delete(f"{self.path}/documents/{document['id']}")
        await self.zf.settle()

    async def list_documents(self, **query):
        return (await self.api.get(f"{self.path}/documents", limit=200, **query))["data"]

    async def list_chunks(self, document):
        path = f"{self.path}/documents/{document['id']}/chunks"
        return (await self.api.get(path, limit=200))["data"]

    async def search(self, query, **fields):
        return await self.api.post(f"{self.path}/search", query=query, **fields)

    async def find_ids(self, query, **fields):
        return [passage["external_id"] for passage in (await self.search(query, **fields))["data"]]


def build_sections(count, word="item"):
    """Return Markdown with `count` sections, each of which becomes one chunk."""
    return "\n".join(f"# Part {index}\nAbout {word} number{index}." for index in range(count))


def create_pdf(*pages, trailer=""):
    """Return a PDF. A page is a list of `(font size, text)` lines, or None for a scanned image."""
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", ""]
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    for lines in pages:
        content = "600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"
        if lines is not None:
            content = "".join(
                f"BT /F {size} Tf 50 {750 - 40 * index} Td ({text}) Tj ET\n"
                for index, (size, text) in enumerate(lines)
            )
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Resources {font} "
            f"/Contents {len(objects)} 0 R >>"
        )
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects[1] = f"<< /Type /Pages /Count {len(pages)} /Kids [{kids}] >>"
    body, entries = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, source in enumerate(objects, 1):
        entries += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{source}\nendobj\n"
    size = len(objects) + 1
    return (
        f"{body}xref\n0 {size}\n{entries}trailer\n<< /Size {size} /Root 1 0 R {trailer} >>\n"
        f"startxref\n{len(body)}\n%%EOF"
    ).encode()


def _create_zip(members):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONSHIPS = f"{_SCHEMAS}/officeDocument/2006/relationships"


def _build_relationship(kind, target):
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="r1" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/></Relationships>'
    )


def create_docx(heading, paragraph, rows):
    def build_paragraph(text, style="Normal"):
        properties = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>'
        return f"<w:p>{properties}<w:r><w:t>{escape(text)}</w:t></w:r></w:p>"

    table = "".join(
        "<w:tr>" + "".join(f"<w:tc>{build_paragraph(cell)}</w:tc>" for cell in row) + "</w:tr>"
        for row in rows
    )
    body = (
        f"{build_paragraph(heading, 'Heading1')}{build_paragraph(paragraph)}<w:tbl>{table}</w:tbl>"
    )
    namespace = f'xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main"'
    document = f"<w:document {namespace}><w:body>{body}</w:body></w:document>"
    return _create_zip({"word/document.xml": document})


def create_xlsx(sheet_name, rows):
    def build_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    data = "".join(f"<row>{''.join(map(build_cell, row))}</row>" for row in rows)
    namespaces = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{_RELATIONSHIPS}"'
    worksheet = f"<worksheet {namespaces}><sheetData>{data}</sheetData></worksheet>"
    sheets = f'<sheets><sheet name="{sheet_name}" sheetId="1" r:id="r1"/></sheets>'
    return _create_zip(
        {
            "_rels/.rels": _build_relationship("officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f"<workbook {namespaces}>{sheets}</workbook>",
            "xl/_rels/workbook.xml.rels": _build_relationship("worksheet", "worksheets/sheet1.xml"),
            "xl/worksheets/sheet1.xml": worksheet,
        }
    )
