"""The node test cases that ship with `onnx`, as far as the reference operators support them."""

import importlib
import pkgutil
import re
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as generators

from tests.ops.oracle import opsets_of, refusal

ELEMENT_TYPES = {
    TensorProto.BOOL,
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
    *(TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE),
}
SKIPPED_GENERATORS = {"lppool"}  # a third of the time to generate, and no supported case
EXCLUDED = (
    # Random, and Dropout learns only from its inputs that it is asked to train.
    r"test_training_dropout(_default)?(_mask)?",
    # Out of reach for the expanded graph, whose sum of 1 and a tiny number rounds to 1.
    r"test_logsoftmax_small_log_probability_.*_expanded.*",
    # Counts what `ceil_mode` puts past the padding as padding. onnxruntime does not, nor do we.
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
# Expects the rounding errors of a Softmax that computes in float16.
LOOSER_RTOL = {"test_attention_4d_causal_fp16": 2e-3}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list[tuple[dict[str, np.ndarray], list[np.ndarray]]]  # feeds, expected outputs
    rtol: float
    atol: float


@cache
def node_cases() -> tuple[Case, ...]:
    return tuple(
        _as_case(case)
        for case in _generate()
        if not re.fullmatch("|".join(EXCLUDED), case.name) and _is_supported(case.model)
    )


def function_cases() -> tuple[Case, ...]:
    """Cases of operators that have no reference, but a definition in operators that do."""
    expanded = {case.name.partition("_expanded")[0] for case in node_cases()}
    return tuple(
        _as_case(case)
        for case in _generate()
        if case.name in expanded and not _is_supported(case.model)
        if not case.model.graph.node[0].domain
    )


def assert_matches(case, actual, expected):
    """Shapes and dtypes agree, integers are equal, and floats are within the case's tolerance."""
    for got, wanted in zip(actual, expected, strict=True):
        assert isinstance(got, np.ndarray)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            # ONNX's own runner allows as much: the usual tolerance is below one step of bfloat16.
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, case.atol)


def _generate():
    """What `load_model_tests(kind="node")` does, but able to leave generators out."""
    with warnings.catch_warnings(action="ignore"):  # some overflow on purpose
        for module in pkgutil.iter_modules(generators.__path__):
            if module.name not in SKIPPED_GENERATORS:
                importlib.import_module(f"{generators.__name__}.{module.name}")
    return generators._NodeTestCases


def _is_supported(model):
    graph, opsets = model.graph, opsets_of(model)
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= ELEMENT_TYPES and not any(refusal(node, opsets) for node in graph.node)


def _as_case(case):
    rtol = LOOSER_RTOL.get(case.name.removesuffix("_expanded"), case.rtol)
    return Case(case.name, case.model, _data_sets(case), rtol, case.atol)


def _data_sets(case):
    names = [value.name for value in case.model.graph.input]
    return [
        (dict(zip(names, map(_array, inputs), strict=True)), list(map(_array, outputs)))
        for inputs, outputs in case.data_sets
    ]


def _array(value):
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)
    array.flags.writeable = False  # cases are shared, and nothing may write to a feed
    return array
