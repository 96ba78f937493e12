import threading

import numpy as np
import pytest

from tenure.errors import InvalidArgument
from tenure.ops import find
from tenure.runtime import constants
from tenure.runtime.constants import ConstantStore, Derived, Weight

WEIGHTS = {str(n): np.full(n, n, np.float32) for n in range(1, 9)}


def negated(name, shape):
    weight = Weight(WEIGHTS[name].dtype, WEIGHTS[name].shape, name)
    return Derived(weight.dtype, shape, find("", "Neg", 21).id, {}, (weight,))


def test_large_constants_are_made_on_other_threads(monkeypatch):
    threads, evaluate = set(), ConstantStore._evaluate
    monkeypatch.setattr(constants, "_BYTES_PER_THREAD", 1)
    monkeypatch.setattr(
        ConstantStore, "_evaluate", lambda *a: threads.add(threading.get_ident()) or evaluate(*a)
    )
    recipes = [negated(name, weight.shape) for name, weight in WEIGHTS.items()]
    for made, weight in zip(
        ConstantStore(WEIGHTS).fetch(recipes, 3), WEIGHTS.values(), strict=True
    ):
        np.testing.assert_array_equal(made, -weight, strict=True)
    assert threading.get_ident() not in threads
    with pytest.raises(InvalidArgument, match="no longer gives shape"):
        ConstantStore(WEIGHTS).fetch([*recipes, negated("1", (2,))], 3)
