"""Judges each node by itself: the reference operator gets the inputs that the plan's node had.

Errors cannot build up that way, so every element can be held to its own scale.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tenure.core.dtypes import Array
from tenure.diagnostics.comparison import difference, is_float
from tenure.ops.precision import limits

if TYPE_CHECKING:
    from tenure.graph.outline import Computed

# The reference's results for the named values, with some of their nodes' inputs replaced.
Recompute: TypeAlias = Callable[[Sequence[str], Mapping[str, Array]], dict[str, Any]]

_MAX_TRIALS = 16
_MAX_PARAMETER_SIZE = 16  # a vector this short may hold scales or limits, so it is not perturbed
# Functions such as GELU are accurate to a few roundings of 1, however small their result.
_NEGLIGIBLE = 2.0**-20


def wrong_nodes(
    values: Sequence["Computed"],
    actual: Mapping[str, Any],
    recompute: Recompute,
    tolerance: Callable[["Computed"], float],
) -> list[tuple["Computed", str]]:
    """List the values that their own node got wrong, each with a description of its error.

    `actual` has the feeds and all `values`. An element may be off by the relative tolerance, and,
    since sums cancel, by as much as it moves when its node's inputs and theirs move by that.
    """
    expected = recompute([value.name for value in values], {})
    errors: dict[Computed, str] = {}
    excesses: dict[Computed, Array] = {}
    for value in values:
        ours, theirs = actual[value.name], expected[value.name]
        gap = difference(ours, theirs)
        if gap == math.inf or (gap > tolerance(value) and not is_float(theirs)):
            errors[value] = describe(gap)
        elif gap and is_float(theirs):
            excess = _excess(ours, theirs, tolerance(value))
            if (excess > 0).any():
                excesses[value] = excess

    suspects, rng = [*excesses], np.random.default_rng(0)
    read = {name for value in suspects for name in value.inputs if is_data(actual.get(name))}
    parents = [value for value in values if value.name in read]

    def perturb(nodes: Sequence["Computed"], known: Mapping[str, Any]) -> dict[str, Any]:
        """Recompute the nodes from slightly perturbed inputs."""
        spreads = {name: tolerance(value) for value in nodes for name in value.inputs}
        data = [n for n in spreads if is_data(known.get(n)) and known[n].shape == actual[n].shape]
        moved = {name: _perturbed(known[name], spreads[name], rng) for name in data}
        return recompute([value.name for value in nodes], moved)

    for _ in range(_MAX_TRIALS):
        if not excesses:
            break
        # A fused kernel such as a norm's works from earlier values than its last node's inputs.
        results = perturb(suspects, {**actual, **perturb(parents, actual)})
        for value, excess in [*excesses.items()]:
            if results[value.name].shape == excess.shape:
                excess[~(_distance(results[value.name], expected[value.name]) < excess)] = 0
            if not excess.any():
                del excesses[value]

    for value, excess in excesses.items():
        at = np.unravel_index(excess.argmax(), excess.shape)
        ours, theirs = actual[value.name][at], expected[value.name][at]
        errors[value] = f"at {[*map(int, at)]}, where it is {ours!s} and should be {theirs!s}"
    return [(value, errors[value]) for value in values if value in errors]


def differs_anywhere(actual: Any, expected: Any, tolerance: float) -> bool:
    """Whether some element is off by more than the tolerance of itself."""
    gap = difference(actual, expected)
    if 0 < gap < math.inf and is_float(expected):
        return bool((_excess(actual, expected, tolerance) > 0).any())
    return gap > 0


def describe(gap: float) -> str:
    return f"by {gap:.2g}" if gap < math.inf else "in shape, strings, NaN or infinity"


def is_data(value: Any) -> bool:
    """Whether a value is a floating-point tensor that cannot be a parameter of its node."""
    return is_float(value) and (value.ndim > 1 or value.size > _MAX_PARAMETER_SIZE)


def _excess(actual: Array, expected: Array, tolerance: float) -> Array:
    """The amount by which each finite element's error exceeds what its own size allows."""
    sizes = _distance(expected, np.zeros(()))
    sizes = np.maximum(sizes, float(limits(expected.dtype).tiny))  # subnormals have fewer digits
    floor = _NEGLIGIBLE * min(1, sizes.max(initial=0, where=np.isfinite(sizes)))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.fmax(_distance(actual, expected) - tolerance * sizes - floor, 0))


def _distance(a: Array, b: Array) -> Array:
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.abs(a.astype(wide) - b.astype(wide)))


def _perturbed(x: Array, spread: float, rng: np.random.Generator) -> Array:
    """Move elements randomly towards zero, so that none overflows or leaves a domain."""
    return (x * (1 - min(4 * spread, 0.5) * rng.random(x.shape))).astype(x.dtype)
