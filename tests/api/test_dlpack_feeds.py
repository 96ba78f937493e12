"""Feeds and new weights may be tensors that give their elements only through DLPack."""

import importlib

import ml_dtypes
import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import model

TYPES = {"bfloat16": "bfloat16", "float8_e4m3fn": "float8e4m3fn", "float8_e5m2": "float8e5m2"}


class DLPackOnly:
    def __init__(self, array):
        value = tenure.OrtValue.ortvalue_from_numpy(array)
        self.__dlpack__, self.__dlpack_device__ = value.__dlpack__, value.__dlpack_device__


def from_numpy(numbers, dtype):
    return DLPackOnly(np.array(numbers, getattr(ml_dtypes, dtype)))


def from_torch(numbers, dtype):
    """A tensor that is not row-major, and whose `__array__` refuses its dtype."""
    torch = importlib.import_module("torch")
    return torch.tensor(numbers).repeat_interleave(2).to(getattr(torch, dtype))[::2]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("make", [from_numpy, pytest.param(from_torch, marks=pytest.mark.full)])
def test_floats_that_numpy_lacks_are_taken_as_feeds_and_weights(make, dtype):
    proto = model(
        f"({TYPES[dtype]}[2] x) => (y, z) {{ y = Cast<to = 1>(x)  z = Cast<to = 1>(w) }}",
        w=np.zeros(2, getattr(ml_dtypes, dtype)),
    )
    with tenure.InferenceSession(proto) as session:
        session.update_weights({"w": make([3.0, 0.5], dtype)})
        y, z = session.run(None, {"x": make([1.5, -2.0], dtype)})
        assert (y.tolist(), z.tolist()) == ([1.5, -2], [3, 0.5])
        with pytest.raises(errors.InvalidArgument, match=r"'x' is a tensor\(float8e4m3fnuz\)"):
            session.run(None, {"x": make([1.5, -2.0], "float8_e4m3fnuz")})
