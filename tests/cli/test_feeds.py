import json
from pathlib import Path

import numpy as np
import pytest

from tenure import NodeArg
from tenure.cli.arrays import dtype_of
from tenure.cli.failure import CommandError
from tenure.cli.feeds import Signature, gather
from tenure.core.dtypes import TYPE_NAMES

IDS = NodeArg("ids", "tensor(int64)", ["batch", "length"])
MASK = NodeArg("mask", "tensor(int64)", ["batch", "length"])
NOISE = NodeArg("noise", "tensor(float)", ["batch", None])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def feeds_for(*ports, inputs=(), dims=(), seed=0, optional=()):
    return gather(Signature(ports, optional), inputs, (), dims, seed)[0]


def from_json(element, text):
    Path("x.json").write_text(text)
    return feeds_for(NodeArg("x", f"tensor({element})", [None]), inputs=["x.json"])["x"]


@pytest.mark.parametrize(("dtype", "type_name"), TYPE_NAMES.items(), ids=TYPE_NAMES.values())
def test_every_element_type_can_be_generated(dtype, type_name):
    assert feeds_for(NodeArg("x", type_name, [2]))["x"].dtype == dtype


def test_only_tensors_can_be_fed():
    with pytest.raises(CommandError, match="only tensors"):
        dtype_of(NodeArg("x", "seq(tensor(float))", []))


def test_generated_inputs_follow_the_given_ones_and_are_named():
    np.save("ids.npy", np.full((2, 3), 7))
    feeds, remarks = gather(
        Signature([IDS, MASK, NOISE], []), ["ids=ids.npy"], [], ["noise.1=5"], 0
    )
    assert remarks == ["generated mask: int64[2, 3]", "generated noise: float32[2, 5]"]
    assert (feeds["ids"] == 7).all()
    assert (feeds["mask"] == 1).all()


def test_the_seed_decides_generated_floats():
    first, again, other = (feeds_for(NOISE, seed=seed)["noise"] for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    "inputs",
    [
        ["both.npz"],
        ["both.json"],
        ["lr=0.1.npz"],
        ["ids=both.npz", "mask=both.json"],
        ["ids=unnamed.npz", "mask=mask.npy"],
    ],
)
def test_files_give_inputs_by_name(inputs):
    both = {"ids": [[5, 6]], "mask": [[1, 0]]}
    np.savez("both.npz", **both)
    np.savez("lr=0.1.npz", **both)
    np.savez("unnamed.npz", both["ids"])
    np.save("mask.npy", np.array(both["mask"], ">i4"))
    Path("both.json").write_text(json.dumps(both))
    for name, feed in feeds_for(IDS, MASK, inputs=inputs).items():
        np.testing.assert_array_equal(feed, both[name], strict=True)


def test_an_optional_input_is_fed_only_if_given():
    np.save("mask.npy", [[0]])
    assert [*feeds_for(IDS, optional=[MASK])] == ["ids"]
    assert "mask" in feeds_for(IDS, optional=[MASK], inputs=["mask=mask.npy"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_may_come_from_windows(encoding):
    Path("x.JSON").write_text("[[1,\r\n2]]\r\n", encoding)
    assert feeds_for(IDS, inputs=["x.JSON"])["ids"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("element", "text", "expected"),
    [
        ("int64", "[9007199254740993, 2.0]", [2**53 + 1, 2]),
        ("uint64", "[18446744073709551615, 0]", [2**64 - 1, 0]),
        ("float", "[0.1, -Infinity]", [float(np.float32(0.1)), -np.inf]),
        ("bool", "[true, 0]", [True, False]),
        ("int4", "[-8, 7]", [-8, 7]),
        ("string", '["a", "é"]', ["a", "é"]),
        ("int32", "3", [3]),
        ("float", "[]", []),
    ],
)
def test_json_takes_the_declared_type(element, text, expected):
    assert from_json(element, text).tolist() == expected


@pytest.mark.parametrize(
    ("element", "text", "message"),
    [
        ("int64", "[1, 1.5]", "cannot hold 1.5"),
        ("int64", "1.5", "cannot hold 1.5"),
        ("int64", "[NaN]", "cannot hold nan"),
        ("uint8", "[0, 256]", r"cannot hold 256 at \[1\]"),
        ("bool", "[2]", "cannot hold 2"),
        ("float16", "[1e5]", "cannot hold 100000"),
        ("float", '["1"]', "cannot hold '1'"),
        ("int64", "[null]", "cannot hold a missing value"),
        ("int4", "[8]", "cannot hold 8"),
        ("double", "[1e400]", "no type can hold 1e400"),
        ("double", f"[{10**400}]", "cannot hold 1000"),
        ("string", '["a", 1]', "cannot hold 1"),
        ("float", "[[1], [2, 3]]", "differ in length"),
        ("float", "[1,\nx]", "line 2"),
    ],
)
def test_json_is_never_changed_to_fit(element, text, message):
    with pytest.raises(CommandError, match=message):
        from_json(element, text)


@pytest.mark.parametrize("values", [[[0.5]], [[np.nan]], [[2**63]], [[1j]], [["1"]]])
def test_arrays_are_never_changed_to_fit(values):
    np.save("x.npy", values)
    with pytest.raises(CommandError, match=r"'ids' is a tensor\(int64\)"):
        feeds_for(IDS, inputs=["x.npy"])


@pytest.mark.parametrize(
    ("inputs", "dims", "message"),
    [
        (["ids=absent.npy"], [], "'absent.npy' cannot be read: No such file"),
        (["ids=ids.xlsx"], [], "an input is a .npy"),
        (["ids=empty.npy"], [], "cannot be read as .npy"),
        (["empty.npz"], [], "cannot be read as .npz"),
        (["ids=pickled.npy"], [], "cannot be read as .npy"),
        (["ids=others.npz"], [], "nothing for the inputs \\['ids'\\]"),
        (["ids.npy"], [], "--input NAME=FILE"),
        (["idz=ids.npy"], [], "no input 'idz'"),
        (["ids=ids.npy", "ids=ids.npy"], [], "given twice"),
        (["ids=ids.npy"], ["batch=3"], "conflicts with the length 1"),
        ([], ["width=3"], "no open axis 'width'"),
        ([], ["batch=-1"], "AXIS=N"),
        ([], ["3"], "AXIS=N"),
        ([], [f"batch={10**30}"], "does not fit in memory"),
    ],
)
def test_mistakes_are_explained(inputs, dims, message):
    np.save("ids.npy", [[1]])
    np.save("pickled.npy", np.array([[1]], object))
    np.savez("others.npz", a=1, b=2)
    Path("empty.npy").touch()
    Path("empty.npz").touch()
    with pytest.raises(CommandError, match=message):
        feeds_for(IDS, MASK, inputs=inputs, dims=dims)
