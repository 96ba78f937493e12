"""Tokens and hashes of seeded strings, against onnxruntime."""

import numpy as np
import pytest

from tests.ops.ml.nodes import case, pick
from tests.ops.oracle import evaluate

pytestmark = pytest.mark.full

PATTERNS = [
    *(r"[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\pL+", r"[^ ]+", r"\s", r"[[:punct:]]", r"b*", r".", r".."),
    *(r"a|ab|abb", r"a?(ab)?", r"[ab]+?", r"^a|b$", r"(?i)a+ |a\b", r"a{1,2}(ab)*", r"é|é."),
]


def texts(rng):
    shape = pick(rng, [(3,), (2, 2), (0,)])
    pieces = [*"aaabbbA _1é中,\n", "ab"]
    drawn = ["".join(rng.choice(pieces, rng.integers(14))) for _ in range(np.prod(shape))]
    return np.array(drawn, object).reshape(shape)


def assert_agrees(model, feeds):
    import onnxruntime

    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_array_equal(evaluate(model, feeds)[0], expected, strict=True)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_tokenizer(pattern):
    for rng in map(np.random.default_rng, range(30)):
        how = pick(rng, [{"tokenexp": pattern}, {"separators": [",", pattern][rng.integers(2) :]}])
        shortest = 1 if pattern == "." else pick(rng, [1, 1, 2, 3])
        settings = {"mark": pick(rng, [0, 1]), "mincharnum": shortest, "pad_value": "#"}
        if (x := texts(rng)).size:
            assert_agrees(*case("Tokenizer", x, **how, **settings))


@pytest.mark.parametrize("dtype", ["O", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_murmur_hash(dtype):
    for rng in map(np.random.default_rng, range(10)):
        x = texts(rng) if dtype == "O" else rng.integers(-(2**40), 2**40, (3, 2)).astype(dtype)
        seed = int(rng.integers(-(2**31), 2**32))
        assert_agrees(*case("MurmurHash3", x, seed=seed, positive=pick(rng, [0, 1])))
