"""The kernel for tree ensembles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenure
from tests.ops.ml import nodes
from tests.ops.ml.nodes import AGGREGATES, MODES, Branch, case
from tests.ops.oracle import evaluate
from tests.support import SEEDS, UNITS, check, checked_session

FLOATS = st.sampled_from([np.float32, np.float64])


def walk(trees, x, targets, aggregate):
    """Row by row and tree by tree, sharing nothing with the operators."""
    combine = {"AVERAGE": lambda w: sum(w) / len(trees), "SUM": sum, "MIN": min, "MAX": max}
    scores = np.zeros((len(x), targets))
    for row, out in zip(x, scores, strict=True):
        leaves = [nodes.leaf_of(tree, row) for tree in trees]
        for target in {target for leaf in leaves for target in leaf}:
            out[target] = combine[aggregate]([leaf[target] for leaf in leaves if target in leaf])
    return scores


def regressor(trees, x, targets=1, **attributes):
    listed = nodes.listed(trees, "target")
    return case("TreeEnsembleRegressor", x, **listed, n_targets=targets, **attributes)


@given(
    unit=st.sampled_from(UNITS),
    dtype=FLOATS,
    aggregate=st.sampled_from(AGGREGATES),
    targets=st.sampled_from([1, 3, 19]),
    rows=st.sampled_from([0, 1, 37]),
    seed=SEEDS,
)
def test_listed_trees(unit, dtype, aggregate, targets, rows, seed):
    rng = np.random.default_rng(seed)
    trees = nodes.forest(rng, nodes.votes_for(rng, targets), MODES[:-1])
    x = nodes.samples(rng, dtype, rows)
    model, feeds = regressor(trees, x, targets, aggregate_function=aggregate)
    np.testing.assert_allclose(evaluate(model, feeds)[0], walk(trees, x, targets, aggregate), 1e-6)
    assert ("forest" in check(model, feeds, unit=unit)) or not rows


@given(dtype=FLOATS, aggregate=st.integers(0, 3), seed=SEEDS)
def test_linked_trees(dtype, aggregate, seed):
    rng = np.random.default_rng(seed)
    trees = nodes.forest(rng, nodes.votes_for(rng, 3, most=1), MODES[::-1])
    x, linked = nodes.samples(rng, dtype), nodes.linked(trees, dtype)
    splits = x.copy()
    splits[x == dtype(0.1)] = np.float32(0.1)  # as the trees have it
    for feed in (x, splits):
        model, feeds = case(
            "TreeEnsemble-5", feed, **linked, n_targets=3, aggregate_function=aggregate
        )
        expected = walk(trees, feed, 3, AGGREGATES[aggregate])
        np.testing.assert_allclose(evaluate(model, feeds)[0], expected, 1e-6)
    assert "forest" in check(model, feeds)


def test_bits_do_not_depend_on_threads_or_batches():
    rng = np.random.default_rng(0)
    trees = nodes.forest(rng, lambda _: lambda: dict(enumerate(rng.normal(size=3))), MODES[:4], 30)
    model, feeds = regressor(trees, x := nodes.samples(rng, np.float32, 3000), 3)
    (expected,) = evaluate(model, feeds)
    for threads in (1, 2):
        with checked_session(model, intra_op_num_threads=threads) as session:
            for rows in (slice(None), slice(2999, None), slice(5, 1030)):
                (actual,) = session.run(None, {"x0": x[rows]})
                np.testing.assert_array_equal(actual, expected[rows])


def test_shared_branches_are_not_unfolded():
    """As a tree, this chain would have 2**200 leaves."""
    depth, x = 200, np.float32([[0], [1]])
    model, feeds = case(
        "TreeEnsemble-5",
        x,
        tree_roots=[0, depth // 2],
        nodes_modes=np.zeros(depth, np.uint8),
        nodes_featureids=[0] * depth,
        nodes_splits=np.zeros(depth, np.float32),
        nodes_truenodeids=[*range(1, depth), 0],
        nodes_falsenodeids=[*range(1, depth), 1],
        nodes_trueleafs=[0] * (depth - 1) + [1],
        nodes_falseleafs=[0] * (depth - 1) + [1],
        leaf_targetids=[0, 0],
        leaf_weights=np.float32([3, 5]),
        n_targets=1,
    )
    with checked_session(model) as session:
        assert session.run(None, feeds)[0].tolist() == [[6], [10]]


@pytest.mark.parametrize("shape", [(2, 3), (3,), (1, 2, 5), ()])
def test_too_few_features_or_too_many_axes_are_refused(shape):
    stump = Branch("LEQ", 3, 0.0, [], False, {0: 1.0}, {0: 2.0})
    model, feeds = regressor([stump], np.zeros(shape, np.float32))
    with pytest.raises(tenure.errors.Fail, match=r"takes (4|rows of) features, but its input has"):
        checked_session(model).run(None, feeds)
