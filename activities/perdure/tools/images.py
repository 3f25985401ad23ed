"""Converts images to a form that the API accepts, because a rejected image would fail the whole agent."""

import base64
import io
from typing import BinaryIO

from perdure.common.values import JsonObject
from perdure.tools.tool import ToolError

_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
_LONGEST_SIDE = 1568
_MAX_PIXELS = 80_000_000
_MAX_PNG_BYTES = 1 << 20


def is_image(start: bytes) -> bool:
    return start.startswith(_SIGNATURES) or (start[:4], start[8:12]) == (b"RIFF", b"WEBP")


def image_block(file: BinaryIO) -> JsonObject:
    """Returns an image as a content block, scaled down if necessary. Raises ToolError."""
    from PIL import Image, ImageOps  # slow to import

    try:
        with Image.open(file, formats=["PNG", "JPEG", "GIF", "WEBP"]) as opened:
            if opened.width * opened.height > _MAX_PIXELS:
                raise ToolError(f"The image has more than {_MAX_PIXELS:,} pixels. Scale it down with a command.")
            # Converting 16 bits to 8 would clip them, and not scale them.
            source = opened.point(lambda level: level / 257).convert("L") if opened.mode == "I;16" else opened
            source.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            image = ImageOps.exif_transpose(source).convert("RGBA")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ToolError(f"The image cannot be shown: it is damaged, or too large ({type(error).__name__}).") from None
    image.save(saved := io.BytesIO(), kind := "png")
    if saved.tell() > _MAX_PNG_BYTES:
        image.convert("RGB").save(saved := io.BytesIO(), kind := "jpeg", quality=80)
    data = base64.b64encode(saved.getvalue()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": f"image/{kind}", "data": data}}
