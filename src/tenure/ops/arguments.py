"""Reading and checking arguments, where NumPy accepts more than ONNX does."""

from collections.abc import Sequence
from itertools import zip_longest

from tenure.core.budget import afford
from tenure.core.dtypes import UINT8, Array, DType

_BYTES_PER_ARRAY = 128


def resolve_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def resolve_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    resolved = tuple(resolve_axis(axis, rank) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"axes {list(axes)} name the same axis twice")
    return resolved


def integers(name: str, vector: Array) -> tuple[int, ...]:
    """A list of axes or lengths, as Python's integers, which cannot overflow."""
    if vector.ndim > 1 or vector.dtype.kind not in "iuO":
        raise ValueError(
            f"{name} must be a list of integers, not {vector.dtype} of shape {vector.shape}"
        )
    return tuple(map(int, vector.flat))


def lengths(name: str, vector: Array) -> tuple[int, ...]:
    values = integers(name, vector)
    if min(values, default=0) < 0:
        raise ValueError(f"{name} {list(values)} has a negative entry")
    return values


def scalar(name: str, x: Array) -> Array:
    """A 0-d array. Exporters often give it axes of length 1, so that is accepted too."""
    if x.size != 1:
        raise ValueError(f"{name} must be a single value, but has shape {x.shape}")
    return x.reshape(())


def positive(name: str, x: Array) -> int:
    if (value := int(scalar(name, x))) < 1:
        raise ValueError(f"{name} must be positive, but is {value}")
    return value


def afford_broadcast(dtype: DType, *inputs: Array) -> None:
    """A row and a column are small, but what they broadcast to need not be."""
    shapes = {x.shape for x in inputs if x.size != 1}
    if len(shapes) > 1:
        afford(broadcast_shape(*shapes), dtype)


def afford_arrays(count: int) -> None:
    """Even a view, or an empty array, takes memory."""
    afford((count, _BYTES_PER_ARRAY), UINT8)


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's own function fails on a result that is too large, which is for `afford` to report."""
    axes = [set(axis) - {1} for axis in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(axis) > 1 for axis in axes):
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return tuple(max(axis, default=1) for axis in reversed(axes))


def check_rank(name: str, x: Array, *, at_least: int) -> None:
    if x.ndim < at_least:
        raise ValueError(f"{name} must have rank {at_least} or more, but has shape {x.shape}")


def check_shape(name: str, x: Array, expected: tuple[int, ...]) -> None:
    if x.shape != expected:
        raise ValueError(f"{name} must have shape {expected}, but has shape {x.shape}")


def check_broadcasts_to(name: str, x: Array, target: tuple[int, ...]) -> None:
    """Unidirectional broadcasting: `x` may stretch, but the target may not."""
    pairs = zip(reversed(x.shape), reversed(target), strict=False)
    if x.ndim > len(target) or any(length not in (1, wanted) for length, wanted in pairs):
        raise ValueError(f"{name} has shape {x.shape}, which does not broadcast to {target}")


def check_same_dtype(*inputs: Array | None) -> None:
    dtypes = [x.dtype for x in inputs if x is not None]
    if any(dtype != dtypes[0] for dtype in dtypes):
        raise ValueError(f"its inputs must have one type, but have {', '.join(map(str, dtypes))}")
