"""The node test cases that ship with `onnx`."""

import re
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from tests.ops.oracle import opsets_of, refusal

# A pattern for the names of cases that Tenure does not pass, and why.
EXCLUDED = {
    r"test_(adagrad|adam|momentum|nesterov_momentum)(_multiple)?": "operators for training",
    r"test_bernoulli.*": "expects the numbers that the case's author drew",
    r"test_flexattention(?!.*_expanded).*": "a preview, and not yet part of the standard",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts what ceil_mode puts past the padding as padding, which onnxruntime does not either"
    ),
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list[tuple[dict, list]]  # feeds, expected outputs
    rtol: float
    atol: float


@cache
def all_cases() -> tuple[Case, ...]:
    with warnings.catch_warnings(action="ignore"):  # some overflow on purpose
        return tuple(map(_as_case, load_model_tests(kind="node")))


def exclusion(case):
    return next((why for names, why in EXCLUDED.items() if re.fullmatch(names, case.name)), None)


@cache
def node_cases() -> tuple[Case, ...]:
    """Those that the reference operators run alone, with no function inlined."""
    return tuple(
        case
        for case in all_cases()
        if not exclusion(case)
        if not any(refusal(node, opsets_of(case.model)) for node in case.model.graph.node)
    )


def assert_matches(case, actual, expected):
    """Shapes and dtypes agree, floats are within the case's tolerance, and the rest is equal."""
    for got, wanted in zip(actual, expected, strict=True):
        assert type(got) is type(wanted)
        if isinstance(wanted, list):
            assert_matches(case, got, wanted)
        elif wanted is not None:
            _assert_tensor_matches(case, got, wanted)


def _assert_tensor_matches(case, got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if "float" not in wanted.dtype.name:
        np.testing.assert_array_equal(got, wanted)
    else:
        # ONNX's own runner allows as much: the usual tolerance is below one step of bfloat16.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, case.atol)


def _as_case(case):
    names = [value.name for value in case.model.graph.input]
    data_sets = [
        (dict(zip(names, map(_value, inputs), strict=True)), list(map(_value, outputs)))
        for inputs, outputs in case.data_sets
    ]
    return Case(case.name, case.model, data_sets, case.rtol, case.atol)


def _value(value):
    if value is None or isinstance(value, list):
        return value and list(map(_value, value))
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)
    array = array.astype(object) if array.dtype.kind == "U" else array
    array.flags.writeable = False  # cases are shared, and nothing may write to a feed
    return array
