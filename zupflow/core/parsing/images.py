"""Conversion of an image to a size, orientation and format that every model provider accepts."""

import io
from typing import TYPE_CHECKING

from zupflow.core.parsing.sections import UnreadableFileError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_IMAGE_EDGE = 2000
MAX_IMAGE_BYTES = 2 * 1024 * 1024
_MAX_PIXELS = 250_000_000
_READABLE_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_JPEG_QUALITIES = (85, 60, 30)
_LIGHT_LEVEL = 200  # An image with no darker visible pixel gets a black background.


def count_tiff_pages(content: bytes) -> int:
    """Return the number of pages of the TIFF `content`, or 1 if they cannot be counted."""
    from PIL import TiffImagePlugin

    try:
        return TiffImagePlugin.TiffImageFile(io.BytesIO(content)).n_frames
    except (OSError, SyntaxError, TypeError, ValueError):
        return 1


def normalize_image(content: bytes, page_index: int = 0) -> tuple[str, bytes]:
    """Return the media type and the bytes of `content`, upright and within the size limits.

    An upright, opaque JPEG or PNG within the limits is returned unchanged. `page_index` selects a
    page or a frame.

    Raises:
        UnreadableFileError: `content` is damaged, too large or in an unsupported format.
    """
    from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = _MAX_PIXELS // 2  # Pillow raises an error at twice this value.
    try:
        image = Image.open(io.BytesIO(content), formats=_READABLE_FORMATS)
        image.seek(page_index)
        is_usable = (
            image.format in ("JPEG", "PNG")
            and image.mode in ("RGB", "L", "P")
            and not image.has_transparency_data  # A provider may show transparency as black.
            and max(image.size) <= MAX_IMAGE_EDGE
            and len(content) <= MAX_IMAGE_BYTES
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )
        image.draft("RGB", (MAX_IMAGE_EDGE, MAX_IMAGE_EDGE))
        image.load()
    except UnidentifiedImageError:
        raise UnreadableFileError(
            "unsupported", f"The image is damaged, or is not one of {', '.join(_READABLE_FORMATS)}."
        ) from None
    except Image.DecompressionBombError:
        raise UnreadableFileError(
            "too_large", f"The image has more than {_MAX_PIXELS:,} pixels."
        ) from None
    except OSError:
        raise UnreadableFileError("damaged", "The image is damaged or incomplete.") from None
    if is_usable:
        return f"image/{str(image.format).lower()}", content
    is_lossless = image.format in ("PNG", "GIF", "BMP")
    return encode_image(ImageOps.exif_transpose(image), prefer_png=is_lossless)


def encode_image(image: "Image", *, prefer_png: bool = False) -> tuple[str, bytes]:
    """Return the media type and the bytes of `image`, opaque and within the size limits."""
    import PIL.Image
    import PIL.ImageStat

    if image.mode.startswith("I"):  # Converting 16-bit samples directly would clip them to white.
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((MAX_IMAGE_EDGE, MAX_IMAGE_EDGE))
    mask = image.getchannel("A") if image.mode == "RGBA" else None
    darkest, lightest = PIL.ImageStat.Stat(image.convert("L"), mask).extrema[0] if mask else (0, 0)
    is_light = _LIGHT_LEVEL < darkest <= lightest  # false if no pixel is visible
    opaque_image = PIL.Image.new("RGB", image.size, "black" if is_light else "white")
    opaque_image.paste(image, mask=mask)
    encodings = [("png", 0)] * prefer_png + [("jpeg", quality) for quality in _JPEG_QUALITIES]
    for image_format, quality in encodings:
        output = io.BytesIO()
        opaque_image.save(output, image_format, quality=quality)
        if output.tell() <= MAX_IMAGE_BYTES:
            break
    return f"image/{image_format}", output.getvalue()
