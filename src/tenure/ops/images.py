"""Decoding image files, with Pillow."""

import io

import numpy as np

from tenure.core import errors
from tenure.core.budget import afford
from tenure.core.dtypes import UINT8, Array
from tenure.ops.registry import reference

# Only what the standard lists. For some of its other formats, Pillow starts outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@reference("ImageDecoder", since=20, choices={"pixel_format": ("RGB", "BGR", "Grayscale")})
def image_decoder(encoded: Array, *, pixel_format: str = "RGB") -> Array:
    """(height, width, channels). As the standard asks, a broken file gives no pixels."""
    try:
        from PIL import Image
    except ImportError:
        raise errors.NotImplemented(
            "decoding images needs Pillow: pip install 'tenure[image]'"
        ) from None

    mode, channels = ("L", 1) if pixel_format == "Grayscale" else ("RGB", 3)
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
            afford((image.height, image.width, channels), UINT8)
            if image.mode.startswith("I"):  # 16 bits of grey, which Pillow would clip
                pixels = np.dstack([(np.asarray(image) >> 8).astype(UINT8)] * channels)
            else:
                pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except Image.DecompressionBombError as error:
        raise errors.ResourceExhausted(str(error)) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        return np.empty((0, 0, channels), UINT8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
