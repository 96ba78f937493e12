"""Holds a session to the reference operators, for any graph and any numbers.

A graph may magnify rounding without limit, as Floor does after Exp. So the reference also runs with
the last digits of its inexact results disturbed, and a session may differ as far as those runs do.
"""

from unittest import mock

import ml_dtypes
import numpy as np

from tenure import errors
from tenure.core.budget import limited_to
from tests.graph.growing import FAILURES
from tests.ops import oracle
from tests.support import whole

_EXACT_ON_SHORT_NUMBERS = frozenset(
    """Add Clip Conv ConvTranspose CumProd CumSum Einsum Gemm GlobalMaxPool MatMul Max MaxPool
    Min Mul PRelu ReduceL1 ReduceMax ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    ScatterElements ScatterND Sub Sum""".split()  # noqa: SIM905
)
_EXACT = frozenset(
    """Abs Cast CastLike Ceil Compress Concat ConcatFromSequence Constant ConstantOfShape
    DepthToSpace Dropout Expand Flatten Floor Gather GatherElements GatherND Identity If Loop
    Neg OneHot Pad Range Reshape Round Scan SequenceAt Sign Slice SpaceToDepth Split Squeeze
    Tile TopK Transpose Trilu Unique Unsqueeze Where""".split()  # noqa: SIM905
)
# Their error goes by the size of their terms, and not by that of the result.
_SUMS = ("Conv", "Sum", "Mean", "MatMul", "Gemm", "Einsum", "Norm", "Pool", "Resize", "Upsample")
_SUMS += ("GridSample", "RNN", "GRU", "LSTM", "STFT", "Gelu")
_FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
_MAX_BYTES = 1 << 22
_DISTURBED_RUNS, _ULPS, _MARGIN = 12, 4, 8


class Unspecified(Exception):
    """The standard leaves the result open."""


def awkward(rng, *shape, dtype=np.float32):
    """Numbers that fast paths get wrong: a few extremes, a large offset, or long tails."""
    x = whole(rng, *shape, dtype=dtype)
    if x.dtype.kind == "i":
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 1000]
    elif (kind := rng.integers(5)) < 3:
        extremes = [[np.nan, np.inf, -np.inf, -0.0], [-np.inf], [-0.0]][kind]
    else:
        noise = rng.standard_normal(shape)
        return (noise + 1000 if kind == 3 else noise * 30).astype(dtype)
    return np.where(rng.random(shape) < 0.1, rng.choice(extremes, shape), x).astype(dtype)


def judge(session, model, runs):
    """Closes the session. Returns how many runs had an answer to compare."""
    compared = 0
    with session:
        for feeds in runs:
            try:
                expected = _evaluate(model, feeds)
            except errors.ResourceExhausted:
                continue
            except (*FAILURES, Unspecified):
                _survive(session, feeds)
            else:
                compared += _compare(model, feeds, expected, session)
    return compared


def _survive(session, feeds):
    """A node that would fail may be needless, as when only its shape is read."""
    try:
        session.run(None, feeds)
    except errors.Internal:
        raise
    except (errors.Fail, errors.InvalidArgument, errors.ResourceExhausted):
        pass


def _compare(model, feeds, expected, session):
    try:
        actual = _tensors(session.run(None, feeds))
        for got, wanted in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    except (AssertionError, errors.Fail, errors.InvalidArgument) as mismatch:
        rng = np.random.default_rng(0)
        try:
            others = [_evaluate(model, feeds, rng) for _ in range(_DISTURBED_RUNS)]
        except (*FAILURES, Unspecified):
            return False
        if any([*map(np.shape, other)] != [*map(np.shape, expected)] for other in others):
            return False
        if not isinstance(mismatch, AssertionError):
            raise
        for number, (got, *versions) in enumerate(zip(actual, expected, *others, strict=True)):
            _assert_among(got, np.stack(versions), f"output {number}")
    return True


@np.errstate(all="ignore")
def _assert_among(got, versions, subject):
    wanted = versions[0]
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), subject
    agreed = ((versions == wanted) | ((versions != versions) & (wanted != wanted))).all(0)
    both_nan = (got != got) & (wanted != wanted)  # which NumPy does not see in every bfloat16
    np.testing.assert_array_equal(got[agreed & ~both_nan], wanted[agreed & ~both_nan], subject)
    if got.dtype in _FLOATS:
        got, versions = got.astype(np.float64), versions.astype(np.float64)
        bound = _MARGIN * np.abs(versions - versions[0]).max(0)
        wrong = np.isfinite(bound) & ~(np.abs(got - versions[0]) <= bound)
        assert not wrong.any(), f"{subject}: {got[wrong][:5]}, not {versions[0][wrong][:5]}"


def _tensors(values):
    return [x for value in values for x in (value if isinstance(value, list) else [value])]


def _evaluate(model, feeds, rng=None):
    def run_node(node, values, opsets, plain=oracle.run_node):
        results = plain(node, values, opsets)
        inputs = [values[name] for name in node.input if name]
        if _is_unspecified(node, inputs, results):
            raise Unspecified
        if rng is None or node.op_type in _EXACT:
            return results
        return [_disturbed(rng, node.op_type, inputs, y) for y in results]

    with mock.patch.object(oracle, "run_node", run_node), limited_to(_MAX_BYTES):
        return _tensors(oracle.evaluate(model, feeds))


def _is_unspecified(node, inputs, results):
    if node.op_type in ("Loop", "Scan"):  # the shape of what no iteration gave
        return any(np.size(y) == 0 for y in results[-1:] if isinstance(y, np.ndarray))
    if node.op_type in ("STFT", "Einsum"):  # what infinity makes of a sum goes by its factoring
        return not all(np.isfinite(x).all() for x in inputs)
    if node.op_type.startswith("Cast") and inputs[0].dtype in _FLOATS:
        x, (y,) = inputs[0].astype(np.float64), results
        return y.dtype.kind in "iu" and not np.array_equal(np.trunc(x), y)
    if getattr(results[0], "dtype", None) == np.float16 and node.op_type not in _EXACT:
        finite = all(np.isfinite(x).all() for x in inputs)  # it may be computed in float32
        return finite and bool(np.isinf(results[0]).any())
    return False


@np.errstate(all="ignore")
def _disturbed(rng, operator, inputs, y):
    if not isinstance(y, np.ndarray) or y.dtype not in _FLOATS:
        return y
    limits, wide = ml_dtypes.finfo(y.dtype), y.astype(np.float64)
    terms = [x.astype(np.float64) for x in (*inputs, y) if x.dtype in _FLOATS]
    terms = np.concatenate([x[np.isfinite(x)] for x in terms])
    largest, eps = np.abs(terms).max(initial=0), float(limits.eps)
    exact = operator in _EXACT_ON_SHORT_NUMBERS and not (terms % 0.25).any() and largest < 0.1 / eps
    scale = largest if any(part in operator for part in _SUMS) else np.abs(wide)
    noise = (scale * eps + float(limits.tiny)) * _ULPS * rng.uniform(-1, 1, y.shape)
    moved = wide if exact else np.where(np.isfinite(wide), wide + noise, wide)
    signs = rng.choice([-0.0, 0.0], y.shape)  # sums and extremes may give either zero
    flushed = np.abs(wide) < float(limits.tiny) * (not exact) * rng.integers(2)
    return np.where((moved == 0) | flushed, signs, moved).astype(y.dtype)
