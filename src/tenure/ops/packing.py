"""Packing small codes into words. Digits, bits and bytes all start at the least significant."""

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import BY_CODE, UINT8, Array
from tenure.core.errors import InvalidArgument
from tenure.ops.arguments import resolve_axis, scalar
from tenure.ops.registry import reference

_GROUP = np.dtype("<u8")


@reference("Pack", since=29, choices={"output_type": (2, 12)})
def pack(
    x: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Array:
    base, places, width = _layout(bits, radix, group_size)
    if x.max(initial=0) >= base:
        raise InvalidArgument(f"the code {x.max()} is not below {base}")
    word = BY_CODE[output_type]
    digits = _chunks(np.moveaxis(x, resolve_axis(axis, x.ndim), -1), len(places))
    groups = (digits @ places).astype(_GROUP)[..., None]
    stream = _joined(np.unpackbits(groups.view(UINT8), -1, width, "little"))
    words = np.packbits(_chunks(stream, 8 * word.itemsize), -1, "little")
    return np.moveaxis(np.ascontiguousarray(words).view(word)[..., 0], -1, axis)


@reference("Unpack", since=29)
def unpack(
    x: Array,
    count: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Array:
    base, places, width = _layout(bits, radix, group_size)
    words = np.ascontiguousarray(np.moveaxis(x, resolve_axis(axis, x.ndim), -1))
    codes = int(scalar("count", count))
    used = -(-codes // len(places)) * width
    if codes < 0 or words.shape[-1] != -(-used // (8 * x.itemsize)):
        raise ValueError(f"{words.shape[-1]} words of {x.dtype} do not hold {codes} such codes")
    afford((*words.shape[:-1], codes), _GROUP)
    stream = np.unpackbits(words.view(UINT8), -1, used, "little")
    groups = _chunks(np.packbits(_chunks(stream, width), -1, "little"), _GROUP.itemsize)
    digits = np.ascontiguousarray(groups).view(_GROUP)[..., 0] // places % base
    return np.moveaxis(_joined(digits.astype(UINT8))[..., :codes], -1, axis)


def _layout(bits: int | None, radix: int | None, size: int | None) -> tuple[int, Array, int]:
    """The base, the value of each place in a group, and the bits that a group takes."""
    if bits is not None and radix is None and size is None and 1 <= bits <= 8:
        radix, size = 2**bits, 1
    elif bits is not None or radix is None or size is None:
        raise ValueError("give either bits, from 1 to 8, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= size < 63 and radix**size < 2**63):
        raise ValueError(f"groups of {size} codes in base {radix} cannot be packed")
    return radix, radix ** np.arange(size, dtype=_GROUP), (radix**size - 1).bit_length()


def _chunks(x: Array, length: int) -> Array:
    """Cut the last axis into rows of `length`, padding the last row with zeros."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % length)])
    return padded.reshape(*x.shape[:-1], padded.shape[-1] // length, length)


def _joined(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])
