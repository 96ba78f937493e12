import itertools
import pickle

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import CPU, REFERENCE, model

X = {"x": np.float32([1, 8])}


def opened(body, outputs="y", **weights):
    return tenure.InferenceSession(model(f"(float[N] x) => ({outputs}) {{ {body} }}", **weights))


def test_attributes_come_by_keyword_and_omitted_inputs_as_none():
    def affine(x, absent, offset, gain=1.0, *, axes=()):
        assert (absent, axes) == (None, (1, 2))
        return x * gain + offset

    tenure.register_operator("local", "Affine", affine)
    session = opened('y = local.Affine<gain = 2.0, axes = [1, 2]>(x, "", b)', b=1.0)
    for runnable in (session, pickle.loads(pickle.dumps(session))):
        assert runnable.run(None, X)[0].tolist() == [3, 17]
    with pytest.raises(errors.NotImplemented, match="attribute 'bias' is not supported"):
        opened("y = local.Affine<bias = 2.0>(x)")


def test_an_operator_may_join_onnxruntimes_domain():
    tenure.register_operator("com.microsoft", "Root", np.cbrt)
    assert opened("y = com.microsoft.Root(x)").run(None, X)[0].tolist() == [1, 2]


def test_a_function_may_take_any_attribute():
    tenure.register_operator("local", "Total", lambda x, **numbers: x + sum(numbers.values()))
    assert opened("y = local.Total<a = 1, b = 2>(x)").run(None, X)[0].tolist() == [4, 11]


def test_kernels_carry_on_after_a_declared_shape():
    tenure.register_operator("local", "Root", np.cbrt)
    session = opened("y = local.Root(x)  z = Neg(y)", "float[N] y, z")
    assert session.run(["z"], X)[0].tolist() == [-1, -2]
    assert [step.provider for step in session.plan] == [REFERENCE, CPU]


def test_outputs_have_the_declared_types():
    def describe(x):
        return x.max(), x.argmax(), x.astype(str)

    tenure.register_operator("local", "Describe", describe, dtypes=[None, np.int64, str])
    results = opened("a, b, c = local.Describe(x)", "a, b, c").run(None, X)
    assert [(r.dtype, r.tolist()) for r in results] == [("f4", 8), ("i8", 1), ("O", ["1.0", "8.0"])]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (x, x.astype(float)), "result 1 is float64, not float32"),
        (lambda x: (x, x.tolist()), "result 1 is a list, not an array"),
        (lambda x: x, "gave 1 results for 2 outputs"),
        (lambda x: x.fill(0), "read-only"),
        (lambda x: 1 / 0, "division by zero"),
    ],
)
def test_a_function_that_misbehaves_is_named(function, message):
    tenure.register_operator("local", "Bad", function)
    with pytest.raises(errors.Fail, match=rf"node 'y' \(Bad\).*{message}"):
        opened("y, z = local.Bad(x)", "y, z").run(None, X)


def test_the_function_may_keep_what_it_takes_and_gives():
    kept = []

    def keep(x):
        kept.append(x)
        return x

    tenure.register_operator("local", "Keep", keep)
    session = opened("a = Neg(x)  y = local.Keep(a)")
    (y,) = session.run(None, X)
    y[:] = 0
    session.run(None, {"x": [5, 5]})
    session.close()
    assert [array.tolist() for array in kept] == [[-1, -8], [-5, -5]]


@pytest.mark.parametrize("pure", [True, False])
def test_only_a_pure_function_is_folded(pure):
    counter = itertools.count()
    tenure.register_operator("local", "Count", lambda w: w + next(counter), pure=pure)
    session = opened("a = local.Count(w)  b = local.Count(w)  y = Add(a, b)", w=0.0)
    first, second = (session.run(None, X)[0] for _ in range(2))
    assert (first == second) == pure
    assert len(session.plan) == (0 if pure else 3)


@pytest.mark.parametrize(
    ("domain", "name", "message"),
    [
        ("", "Mine", "reserved"),
        ("ai.onnx.ml", "Mine", "reserved"),
        ("local", "Taken", "already is"),
        ("com.microsoft", "AllReduce", "already is"),
        ("com.microsoft", "Attention", "already is"),
    ],
)
def test_a_clash_is_refused(domain, name, message):
    tenure.register_operator("local", "Taken", np.negative)
    with pytest.raises(errors.InvalidArgument, match=message):
        tenure.register_operator(domain, name, np.negative)
