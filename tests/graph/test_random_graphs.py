"""Whatever the sizes, a session gives the reference's answer, or fails where the reference does."""

import numpy as np
import pytest
from hypothesis import given, settings

from tenure import errors
from tests.graph.random_graphs import RandomGraph
from tests.ops.oracle import evaluate
from tests.support import SEEDS, assert_close, checked_session


@given(seed=SEEDS)
@settings(max_examples=max(60, settings().max_examples))
def test_random_graph(seed):
    graph = RandomGraph(seed)
    others = [graph.feeds_like(graph.rng.integers(1, 5, 3)) for _ in range(4)]
    others.append({"a": graph.feeds["a"][:, :1], "b": graph.feeds["b"][:, :1]})
    others.append({"a": graph.feeds["a"][:0], "b": graph.feeds["b"]})
    with checked_session(graph.model) as session:
        for feeds in [graph.feeds, *others, graph.feeds]:
            try:
                expected = evaluate(graph.model, feeds)
            except (ValueError, errors.Error) as error:
                # With no elements, a bad index or an ambiguous -1 may go unnoticed.
                if all(map(np.size, feeds.values())) and "empty axis" not in str(error):
                    with pytest.raises((errors.Fail, errors.InvalidArgument)):
                        session.run(None, feeds)
            else:
                assert_close(session.run(None, feeds), expected, tolerance=1e-6)
