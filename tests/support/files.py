"""Sample files, and access to stored ones."""

import base64
import io
from pathlib import Path

from PIL import Image

from zupflow.core.agents.content import InlineMedia


async def upload(api, name, content, content_type=None, **query):
    """Upload `content` as `name` through `api`, and return the file's record."""
    headers = {"Content-Type": content_type} if content_type else {}
    response = await api.request(
        "POST", "/files", params={"name": name, **query}, content=content, headers=headers
    )
    assert response.status_code == 201, response.text
    return response.json()


async def download(api, file_id):
    """Return the content of `file_id`."""
    response = await api.request("GET", f"/files/{file_id}/download")
    assert response.status_code == 200, response.text
    return response.content


async def list_file_names(api):
    return sorted(file["name"] for file in (await api.get("/files"))["data"])


async def count_objects(zf):
    """Return the number of objects in the node's object store, once its jobs have finished."""
    await zf.settle()
    return sum(path.is_file() for path in Path(zf.services.settings.objects_dir).rglob("*"))


def list_images(turn):
    """Return the content of each image that the model request `turn` has."""
    parts = (part for message in turn.messages for part in message.parts)
    return [base64.b64decode(part.base64_data) for part in parts if isinstance(part, InlineMedia)]


def create_image(size=(8, 6), image_format="PNG", color="red", **options):
    """Return an encoded image of one `color`."""
    output = io.BytesIO()
    Image.new("RGB", size, color).save(output, image_format, **options)
    return output.getvalue()


def create_pdf(text):
    """Return a PDF with one page that shows the ASCII `text`."""
    stream = f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 300 200] /Contents 4 0 R /Resources << /Font "
        "<< /F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >> >>",
        f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
    ]
    body = "".join(f"{index} 0 obj\n{item}\nendobj\n" for index, item in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()
