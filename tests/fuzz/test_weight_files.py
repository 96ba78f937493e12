"""A damaged file of weights is refused with a clean error and changes nothing, or else is whole."""

import io
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tenure
from tenure import errors
from tests.fuzz.damage import damaged
from tests.support import model

OLD = {"w": np.zeros((2, 3), np.float32), "b": np.zeros(3, np.float32)}
NEW = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.ones(3, np.float32)}
GRAPH = "(float[1, 2] x) => (y) {h = MatMul(x, w) y = Add(h, b)}"
FEEDS = {"x": np.ones((1, 2), np.float32)}
MANY = settings(max_examples=2 * settings().max_examples)

LENGTHS = st.sampled_from([0, 1, 2, 3, 6, -1, 2**31, 2**40, 2**63, 2**64])
SHAPES = st.just((2, 3)) | st.lists(LENGTHS, max_size=3).map(tuple)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content, method)
    return file.getvalue()


def held(session):
    return dict(zip(OLD, session.run([*OLD], FEEDS), strict=True))


@pytest.fixture(scope="module")
def offer(tmp_path_factory):
    """Gives the weights that the session has after it took the file, or None if it refused."""
    folder = tmp_path_factory.mktemp("weights")

    def offer(suffix, content):
        session.update_weights(OLD)
        (path := folder / f"weights{suffix}").write_bytes(content)
        try:
            session.update_weights(path)
        except errors.Error:
            np.testing.assert_equal(held(session), OLD)
            return None
        now = held(session)
        assert [(a.dtype, a.shape) for a in now.values()] == [
            (a.dtype, a.shape) for a in OLD.values()
        ]
        return now

    with tenure.InferenceSession(model(GRAPH, **OLD)) as session:
        yield offer


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
@given(data=st.data())
def test_a_damaged_archive_never_gives_wrong_numbers(offer, method, data):
    content = zipped({name: npy(array) for name, array in NEW.items()}, method)
    for name, array in (offer(".npz", data.draw(damaged(content))) or {}).items():
        assert np.array_equal(array, NEW[name]) or np.array_equal(array, OLD[name])


@MANY
@given(member=damaged(npy(NEW["w"]), [npy(NEW["b"]), npy(np.array(["a"]))]))
def test_a_whole_archive_of_a_damaged_array(offer, member):
    offer(".npz", zipped({"b": npy(NEW["b"]), "w": member}))


@MANY
@example(shape=(2, 3), descr="<f4", order=True)
@example(shape=(2, 3), descr=("<f4",), order=False)
@given(
    shape=SHAPES,
    descr=st.sampled_from(
        ["<f4", ">f4", "O", "<U999999999", "V0", "", [("a", "<f4")], ("<f4",), 3]
    ),
    order=st.sampled_from([False, True, None]),
)
def test_an_array_with_any_header(offer, shape, descr, order):
    header = repr({"descr": descr, "fortran_order": order, "shape": shape}).encode()
    member = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + NEW["w"].tobytes()
    is_valid = (shape, descr) == ((2, 3), "<f4") and order is not None
    assert (offer(".npz", zipped({"w": member})) is not None) == is_valid


@MANY
@given(content=damaged(safetensors.numpy.save(NEW)))
def test_damaged_safetensors(offer, content):
    offer(".safetensors", content)


@MANY
@example(shape=(2, 3), dtype="F32", nbytes=24)
@given(
    shape=SHAPES,
    dtype=st.sampled_from(
        ["F32", "BF16", "F8_E4M3", "F8_E8M0", "F4", "F6_E2M3", "C64", "BOOL", ""]
    ),
    nbytes=st.sampled_from([0, 3, 6, 12, 24, 48]),
)
def test_safetensors_with_any_header(offer, shape, dtype, nbytes):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, nbytes]}})
    content = len(header).to_bytes(8, "little") + header.encode() + bytes(nbytes)
    is_valid = (shape, dtype, nbytes) == ((2, 3), "F32", 24)
    assert (offer(".safetensors", content) is not None) == is_valid


@MANY
@given(content=damaged(model(GRAPH, **NEW).SerializeToString()))
def test_a_damaged_export(offer, content):
    offer(".onnx", content)


def test_an_archive_is_refused_by_its_headers_before_it_is_unpacked(offer, monkeypatch):
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: pytest.fail("it was read"))
    for name in ("w", "unknown"):
        bomb = zipped({name: npy(np.zeros(10**6, np.float32))}, zipfile.ZIP_DEFLATED)
        assert offer(".npz", bomb) is None
