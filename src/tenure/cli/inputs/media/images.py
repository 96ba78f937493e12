"""Reads a photograph, with Pillow."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tenure import NodeArg
from tenure.cli.arrays import Array, DType
from tenure.cli.failure import CommandError
from tenure.cli.inputs.media.preparation import Preparation, check_size

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")
RANGE = "0..1"

# For some of its other formats, Pillow starts outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels


def read(
    path: Path, port: NodeArg, preparation: Preparation
) -> tuple[Array, int | None, list[str]]:
    """Return the pixels in the input's shape, their channel axis, and what was done to them."""
    image = _open(path)
    layout = _layout(port)
    declared = dict(zip(layout, port.shape or [None] * len(layout), strict=True))
    fixed = {letter: n for letter, n in declared.items() if isinstance(n, int)}
    channels = fixed.get("C", 3 if "C" in layout else 1)
    if channels not in _MODES or fixed.get("N", 1) != 1:
        raise CommandError(f"input {port.name!r} has the shape {port.shape}, unlike one image")
    height, width = _size(image, fixed.get("H"), fixed.get("W"), preparation)

    steps = [f"an image {image.height} high and {image.width} wide"]
    steps += [f"resized to {height}x{width}"] * ((width, height) != image.size)
    steps.append(f"as {'grey' if channels == 1 else _MODES[channels]}")
    pixels = np.stack([_resized(plane, height, width) for plane in _planes(image, channels)])
    pixels = np.einsum(f"NCHW->{layout}", pixels[None])  # which drops only axes of length 1
    return pixels, layout.index("C") if "C" in layout else None, steps


def to_integers(pixels: Array, _: DType) -> Array:
    levels: Array = np.rint(pixels * 255)
    return levels


def _open(path: Path) -> Image.Image:
    """Open an image's first frame, and turn it upright."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise CommandError("reading an image needs Pillow: pip install pillow") from None
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            check_size(image.height, image.width)
            return ImageOps.exif_transpose(image)
        except UnidentifiedImageError:
            raise CommandError(f"it is no image in one of {', '.join(_FORMATS)}") from None
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            raise CommandError(f"it cannot be read as an image: {error}") from None


def _layout(port: NodeArg) -> str:
    """Name each of the input's axes: N for images, C for channels, H for height or W for width."""
    shape = port.shape or [None] * 4
    if not 2 <= len(shape) <= 4:
        raise CommandError(f"input {port.name!r} has the shape {shape}, unlike an image")
    if len(shape) == 2:
        return "HW"
    first, *_, last = (n in _MODES or "chan" in str(n).lower() for n in shape[-3:])
    if last and not first:
        return "NHWC"[-len(shape) :]
    return "NCHW"[-len(shape) :] if first or len(shape) == 4 else "NHW"


def _size(
    image: Image.Image, height: int | None, width: int | None, preparation: Preparation
) -> tuple[int, int]:
    """Choose the size that is asked for or that the model fixes. An open side keeps proportions."""
    if size := preparation.size:
        if height not in (None, size[0]) or width not in (None, size[-1]):
            raise CommandError(f"the model fixes the size at {height or 'N'}x{width or 'N'}")
        height, width = size[0], size[-1]
    scale = height / image.height if height else width / image.width if width else 1
    height = height or max(1, round(image.height * scale))
    width = width or max(1, round(image.width * scale))
    check_size(height, width)
    return height, width


def _planes(image: Image.Image, channels: int) -> list[Array]:
    """Split an image into channels, with values from 0 to 1."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return [np.asarray(p, np.float32) / 255 for p in image.convert(_MODES[channels]).split()]
    # Pillow's conversion would clip deep grey.
    white = 1 if image.mode == "F" else 65535
    grey = np.asarray(image, np.float32) / white
    if not np.all((grey >= 0) & (grey <= 1)):
        raise CommandError(f"it has pixels outside 0 to {white}. Give them in a .npy file.")
    return [grey, grey, grey, np.ones_like(grey)][:channels]


def _resized(plane: Array, height: int, width: int) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))
