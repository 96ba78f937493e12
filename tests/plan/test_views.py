import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from tenure.core.dtypes import INT64
from tenure.core.sizes import symbol
from tenure.plan.views import View, coalesce

SHAPES = st.permutations([1, 2, 3, 4]) | st.sampled_from([[24], [2, 12], [6, 1, 4], [2, 2, 6]])


def elements(view):
    return as_strided(np.arange(99)[view.offset :], view.shape, [8 * s for s in view.strides])


@given(order=st.permutations(range(4)), flipped=st.booleans(), shape=SHAPES)
@settings(max_examples=300)
def test_a_reshape_is_a_view_exactly_when_numpy_finds_one(order, flipped, shape):
    view = View.dense(0, INT64, (2, 1, 3, 4))
    view = (view.sliced(2, 2, 3, -1) if flipped else view).permuted(order)
    array, reshaped = elements(view), view.reshaped(tuple(shape))
    assert (reshaped is not None) == np.shares_memory(array, array.reshape(shape))
    if reshaped:
        np.testing.assert_array_equal(elements(reshaped), array.reshape(shape))


def test_symbolic_heads_split_and_merge_for_free():
    batch, tokens = symbol("x", 0), symbol("x", 1)
    heads = View.dense(0, INT64, (batch, 12, tokens, 32), order=(0, 2, 1, 3))
    assert heads.permuted((0, 2, 1, 3)).reshaped((batch, tokens, 384)).is_dense()
    assert heads.reshaped((batch * 12, tokens, 32)) is None


def test_axes_merge_only_where_every_view_allows():
    dense = View.dense(0, INT64, (2, 3, 4))
    bias = View.dense(1, INT64, (4,)).broadcast((2, 3, 4))
    assert coalesce([dense])[0].shape == (24,)
    assert [(v.shape, v.strides) for v in coalesce([dense, bias])] == [
        ((6, 4), (4, 1)),
        ((6, 4), (0, 1)),
    ]
