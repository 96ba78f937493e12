"""Decoding image files, with Pillow."""

import io

import numpy as np

from tenure.core import errors
from tenure.core.budget import afford
from tenure.core.dtypes import UINT8, Array
from tenure.core.system.imports import atomic_import
from tenure.ops.registry import reference

# The standard's formats, and GIF. For some other formats, Pillow starts outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM", "GIF")


@reference("ImageDecoder", since=20, choices={"pixel_format": ("RGB", "BGR", "Grayscale")})
def image_decoder(encoded: Array, *, pixel_format: str = "RGB") -> Array:
    """Decode to upright (height, width, channels). As ONNX asks, a broken file gives no pixels."""
    try:
        with atomic_import():
            from PIL import Image, ImageOps

            Image.init()  # imports the format plugins
    except ImportError:
        raise errors.NotImplemented("decoding images needs Pillow: pip install pillow") from None

    mode, channels = ("L", 1) if pixel_format == "Grayscale" else ("RGB", 3)
    try:
        with Image.open(io.BytesIO(encoded.tobytes())) as image:  # reads only the header
            if image.format not in (*_FORMATS, "MPO"):  # MPO is a JPEG of several frames
                raise errors.NotImplemented(
                    f"the image is in the format {image.format}, not one of {', '.join(_FORMATS)}"
                )
            afford((image.height, image.width, channels), UINT8)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these
                pixels = np.dstack([_eight_bits(np.asarray(image))] * channels)
            else:
                pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except Image.DecompressionBombError as error:
        raise errors.ResourceExhausted(str(error)) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        return np.empty((0, 0, channels), UINT8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels


def _eight_bits(grey: Array) -> Array:
    """Convert 16-bit grey levels, or floats from 0 to 1, to levels from 0 to 255."""
    white = 1 if grey.dtype.kind == "f" else 65535
    if not np.all((grey >= 0) & (grey <= white)):
        raise errors.InvalidArgument(f"the image has pixels outside 0 (black) to {white} (white)")
    levels: Array = np.rint(grey * 255) if white == 1 else grey >> 8
    return levels.astype(UINT8)
