"""Winograd's minimal filtering, by way of Toom and Cook.

A correlation of `taps` weights gives `outputs` results from `outputs + taps - 1` products. Both
sides are taken to that many *points*, multiplied there, and the results are brought back.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from tenure.core.dtypes import FLOAT32, Array
from tenure.ops.registry import OWN_DOMAIN, reference

# By the number of points. They keep rounding small, and make every coefficient exact.
_MAGNITUDES = {4: (1.0,), 6: (0.625, 1.5), 7: (0.5, 1.0, 2.0), 8: (0.5, 1.0, 2.0)}


class Filtering(NamedTuple):
    """Along one axis. The points are each of `magnitudes` with both signs, maybe 0, and infinity.

    A long kernel is cut into `pieces` of `taps` each, with zeros after its end.
    """

    outputs: int = 1
    taps: int = 1
    pieces: int = 1

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def magnitudes(self) -> tuple[float, ...]:
        return _MAGNITUDES.get(self.points, ())

    @property
    def finite_points(self) -> list[float]:
        pairs = [sign * size for size in self.magnitudes for sign in (1, -1)]
        return pairs + [0.0] * (self.points - 1 - len(pairs))

    def vanishing(self, *others: float) -> list[float]:
        """Coefficients of the polynomial that is zero at all finite points but these."""
        roots = [point for point in self.finite_points if point not in others]
        coefficients: list[float] = polynomial.polyfromroots(roots).tolist()
        return coefficients

    def weighting(self) -> Array:
        """(points, taps): takes the weights to the points."""
        powers = np.arange(self.taps)
        rows = [p**powers / polynomial.polyval(p, self.vanishing(p)) for p in self.finite_points]
        return np.array([*rows, powers == self.taps - 1], np.float64)


@reference("WinogradWeights", domain=OWN_DOMAIN)
def winograd_weights(weights: Array, *, axes: tuple[Filtering, ...]) -> Array:
    """(taps..., channels, filters) to (points * pieces * channels, filters).

    Only the last axis may have several pieces.
    """
    *kernel, channels, filters = weights.shape
    _, taps, pieces = axes[-1]
    padded = np.zeros((*kernel[:-1], pieces * taps, channels * filters))
    padded[..., : kernel[-1], :] = weights.reshape(*kernel, -1)
    by_piece = np.moveaxis(padded.reshape(-1, pieces, taps, channels * filters), 1, 2)
    weighting = reduce(np.kron, (axis.weighting() for axis in axes))
    at_points: Array = weighting @ by_piece.reshape(weighting.shape[1], -1)
    return at_points.astype(FLOAT32).reshape(-1, filters)
