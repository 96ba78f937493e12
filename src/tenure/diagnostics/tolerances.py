"""The tolerances of `tenure.check`, which follow from a model's types and operators."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tenure.diagnostics.comparison import floats_in
from tenure.ops.precision import limits

if TYPE_CHECKING:
    from tenure.graph.outline import Computed

_QUANTISING = re.compile("Quantize|^Q[A-Z]")  # such as DynamicQuantizeMatMul and QLinearConv
_QUANTISED_TOLERANCE = 2**-4
_MAX_DRIFT_RATIO = 4  # the fused plan's drift over that of the same nodes, run one by one


@dataclass(frozen=True)
class Tolerances:
    """How far values may be from the reference's."""

    bound: float  # the largest `difference` allowed
    exact: frozenset[str]  # values that must be equal
    rounding: float  # half the digits of the narrowest float, or the user's tolerance if larger
    allow_drift: bool  # whether `widened` may be applied
    unjudged: frozenset[str] = frozenset()  # inner values, once they are known to drift

    @classmethod
    def of(
        cls, values: Sequence["Computed"], expected: Mapping[str, Any], tolerance: float | None
    ) -> Self:
        dtypes = {array.dtype for array in floats_in([*expected.values()])}
        rounding = math.sqrt(max((float(limits(d).eps) for d in dtypes), default=0))
        if tolerance is not None:
            return cls(tolerance, frozenset(), max(rounding, tolerance), allow_drift=False)
        if any(map(_quantises, values)):  # a last bit can round a code to its neighbour
            return cls(max(rounding, _QUANTISED_TOLERANCE), frozenset(), rounding, allow_drift=True)
        tensors = {name: value for name, value in expected.items() if isinstance(value, np.ndarray)}
        integers = frozenset(name for name in tensors if tensors[name].dtype.kind in "iu")
        return cls(rounding, integers, rounding, allow_drift=False)

    def exceeded_by(self, gaps: Mapping[str, float]) -> dict[str, float]:
        return {
            name: gap
            for name, gap in gaps.items()
            if gap > (0 if name in self.exact else self.bound) and name not in self.unjudged
        }

    def of_node(self, value: "Computed") -> float:
        if value.name in self.exact:
            return 0
        return max(self.rounding, _QUANTISED_TOLERANCE * _quantises(value))

    def widened(self, gaps: Mapping[str, float], outputs: Sequence[str]) -> Self:
        """Widen the bound for a model that amplifies rounding, where no node explains `gaps`."""
        drift = max(gaps[name] for name in outputs)
        bound = max(self.bound, _MAX_DRIFT_RATIO * drift)
        if bound >= 1:  # rounding changes the outputs wholly, and maybe their lengths
            bound = math.inf
        return replace(self, bound=bound, unjudged=frozenset(gaps).difference(outputs))


def _quantises(value: "Computed") -> bool:
    return bool(_QUANTISING.search(value.origin.operator))
