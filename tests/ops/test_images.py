"""ImageDecoder, beyond the standard's own cases."""

import io
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from tenure.errors import InvalidArgument, NotImplemented
from tests.ops.single import node, u8


def encoded(pixels, format, **settings):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **settings)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize(
    ("pixels", "format", "expected"),
    [
        (np.uint16([[0x0100, 0xFFFF]]), "PNG", [1, 255]),
        (np.float32([[0.5, 1]]), "TIFF", [128, 255]),
        (np.uint8([[7, 200]]), "GIF", [7, 200]),
    ],
)
def test_grey_of_any_depth_becomes_eight_bits(pixels, format, expected):
    decoded = node("ImageDecoder", encoded(pixels, format)).run()
    assert decoded.tolist() == [[[level] * 3 for level in expected]]


@pytest.mark.parametrize("format", ["JPEG", "TIFF", "PNG"])
def test_exif_rotation_is_applied_once(format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned clockwise
    pixels = np.zeros((8, 16), np.uint8)
    pixels[:, :8] = 255
    decoded = node("ImageDecoder", encoded(pixels, format, exif=exif)).run()
    np.testing.assert_array_equal(decoded[..., 0], np.rot90(pixels, -1))


def test_a_broken_file_gives_no_pixels():
    noise = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    for file in (u8([]), u8([*b"no image"]), encoded(noise, "PNG")[:200]):
        assert node("ImageDecoder", file).run().shape == (0, 0, 3)


def test_a_sound_image_that_cannot_be_decoded_is_an_error():
    with pytest.raises(NotImplemented, match="format PCX"):
        node("ImageDecoder", encoded(np.zeros((4, 4), np.uint8), "PCX")).run()
    with pytest.raises(InvalidArgument, match="outside 0"):
        node("ImageDecoder", encoded(np.float32([[200]]), "TIFF")).run()


def test_without_pillow_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(NotImplemented, match="pip install pillow"):
        node("ImageDecoder", u8([])).run()
