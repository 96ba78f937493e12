"""Operators that read a format defined elsewhere: RE2, GGUF and packed codes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tenure.ops.gguf import _FORMATS
from tests.ops.single import node, texts, u8

PATTERNS = [  # with a text that matches, and one that does not
    (r"\d\w\s", "1a ", "1é "),
    (r"[^\W\d]+", "ab_", "a1"),
    (r"[[:alpha:][:^ascii:]]+", "aé", "a1"),
    (r"\p{Lu}\pL\PL\p{^N}", "Éa1a", "éa1a"),
    (r"a(?i)é|b", "B", "Aé"),
    (r"(?i:a)(?P<rest>b)", "Ab", "AB"),
    (r"\Qa.b\E+\x{e9}\x41\101", "a.bbéAA", "axbéAA"),
    (r"[]a-c&&[]{2}", "]&", "]d"),
    (r"a{,2}", "a{,2}", "aa"),
    (r"(?s)a.\z", "a\n", "a"),
    (r"a$\n?", "a", "a\n"),
    (r"é\b.", "éa", "é "),
    (r"\p{Greek}+", "πΣ", "πS"),
    (r"(a+)+b|(a|aa)*c", "aab", "a" * 10_000),  # on which an engine that backtracks never ends
]


@pytest.mark.parametrize(("pattern", "match", "mismatch"), PATTERNS, ids=lambda text: text[:20])
def test_patterns_mean_what_they_do_in_re2(pattern, match, mismatch):
    matched = node("RegexFullMatch", texts(match, mismatch), pattern=pattern).run()
    assert matched.tolist() == [True, False]


@pytest.mark.parametrize("pattern", [r"(a)\1", "(?=a)", "a*+", "[a", "(a", "a)", r"\p{Elvish}"])
def test_a_pattern_that_cannot_be_used_is_named(pattern):
    with pytest.raises(ValueError, match="cannot be used"):
        node("RegexFullMatch", texts("a"), pattern=pattern).run()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # random scales overflow
@pytest.mark.parametrize("name", _FORMATS)
def test_blocks_decode_as_in_onnx(name):
    elements, nbytes, _ = _FORMATS[name]
    blocks = np.random.default_rng(0).integers(0, 256, (256, nbytes), np.uint8)
    blocks[:, 0] = np.arange(256)
    decode = node("DequantizePacked", blocks.ravel(), format=name, shape=[256, elements])
    (expected,) = ReferenceEvaluator(decode.model).run(None, decode.feeds)
    np.testing.assert_array_equal(decode.run(), expected, strict=True)


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(("radix", "group_size"), [(2, 62), (3, 39), (256, 7), (5, 1)])
def test_wide_groups_pack_as_in_onnx_and_come_back(radix, group_size, word):
    codes = u8(np.random.default_rng(0).integers(0, radix, (100, 2)))
    layout = {"radix": radix, "group_size": group_size, "axis": 0}
    pack = node("Pack", codes, output_type=word, **layout)
    (expected,) = ReferenceEvaluator(pack.model).run(None, pack.feeds)
    np.testing.assert_array_equal(pack.run(), expected, strict=True)
    np.testing.assert_array_equal(node("Unpack", expected, 100, **layout).run(), codes, strict=True)
