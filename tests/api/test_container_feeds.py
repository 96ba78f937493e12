"""Sequences, maps and optionals as feeds."""

import queue

import numpy as np
import pytest

import tenure
from tenure import errors
from tenure.api.feeds import FeedChecker
from tenure.frontends.onnx.load import load
from tests.support import model

ECHO = model("""(seq(float[N]) s, optional(int64[2]) o) => (seq(float[N]) t, bool has) {
    t = Identity(s)  has = OptionalHasElement(o)
}""")
TABLES = model(
    "(map(string, float) m, seq(map(int64, string)) rows, float x) => (y) { y = Neg(x) }"
)
ROWS = {"m": {}, "rows": [], "x": 1}


@pytest.fixture(scope="module")
def session():
    with tenure.InferenceSession(ECHO) as opened:
        yield opened


def test_descriptions(session):
    assert [(port.type, port.shape) for port in session.get_inputs()] == [
        ("seq(tensor(float))", []),
        ("optional(tensor(int64))", [2]),
    ]


@pytest.mark.parametrize(
    ("more", "has"), [({}, False), ({"o": None}, False), ({"o": [1, 2]}, True)]
)
def test_an_optional_may_be_omitted(session, more, has):
    assert session.run(["has"], {"s": []} | more) == [has]


def test_a_sequence_takes_arrays_and_lists_and_shares_nothing(session):
    first = np.float32([1, 2])
    (result,) = session.run(["t"], {"s": (first, [3])})
    assert [(item.dtype, item.tolist()) for item in result] == [("f4", [1, 2]), ("f4", [3])]
    assert not np.shares_memory(result[0], first)


def test_a_background_run_copies_the_items(session):
    item, results = np.float32([1]), queue.SimpleQueue()
    session.run_async(["t"], {"s": [item]}, lambda found, *_: results.put(found), None)
    item[0] = 2
    assert results.get(timeout=10)[0][0].tolist() == [1]


def test_a_sequence_goes_round_as_an_ortvalue(session):
    (value,) = session.run_with_ort_values(["t"], {"s": []})
    assert (value.is_tensor_sequence(), value.data_type()) == (True, "seq(tensor(float))")
    assert session.run(["t"], {"s": value}) == [[]]
    with pytest.raises(RuntimeError, match="not a tensor"):
        value.numpy()


def test_maps_hold_pythons_own_values():
    given = {"m": {"a": 1, b"b": np.float64(0.5)}, "rows": [{np.int64(3): "c"}]}
    checked = FeedChecker(load(TABLES)).check(ROWS | given)
    assert repr([checked["m"], checked["rows"]]) == "[{'a': 1.0, 'b': 0.5}, [{3: 'c'}]]"


@pytest.mark.parametrize(
    ("proto", "feeds", "message"),
    [
        (ECHO, {"s": np.float32([1])}, "takes a list, not ndarray"),
        (ECHO, {"s": [np.ones(1)]}, r"'s\[0\]' is a tensor\(double\)"),
        (ECHO, {"s": [None]}, r"'s\[0\]' is None"),
        (ECHO, {"s": [], "o": [1]}, "fixes its axis 0 at 2"),
        (TABLES, ROWS | {"m": [1]}, "takes a dict, not list"),
        (TABLES, ROWS | {"m": {1: 1}}, "has the key 1"),
        (TABLES, ROWS | {"m": {"a": "b"}}, r"is not a tensor\(float\)"),
        (TABLES, ROWS | {"rows": [{1.5: "c"}]}, "has the key 1.5"),
    ],
)
def test_a_bad_container_is_explained(proto, feeds, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        FeedChecker(load(proto)).check(feeds)
