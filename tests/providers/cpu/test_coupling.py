"""The kernel that turns pairwise odds into class probabilities."""

import numpy as np
import pytest

from tests.ops.ml.nodes import case
from tests.support import UNITS, check, whole


@pytest.mark.parametrize(("classes", "unit"), [*zip([2, 3, 5, 12], UNITS, strict=True)])
def test_coupling(classes, unit):
    rng, pairs = np.random.default_rng(classes), classes * (classes - 1) // 2
    x = whole(rng, 300, 4)
    x[0], x[1] = np.nan, 1024  # no odds, and odds of 0 and 1
    model, feeds = case(
        "SVMClassifier",
        x,
        classlabels_ints=list(range(classes)),
        vectors_per_class=[1] * classes,
        support_vectors=whole(rng, classes * 4).tolist(),
        coefficients=(whole(rng, pairs * 2) / 16).tolist(),
        **{name: (whole(rng, pairs) / 4).tolist() for name in ("rho", "prob_a", "prob_b")},
    )
    assert "couple" in check(model, feeds, {"x0": x[:0]}, unit=unit, tolerance=1e-5)
