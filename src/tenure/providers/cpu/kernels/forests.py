"""Inference for tree ensembles, as packed by `ops/ml/forests.py`.

A step down a tree waits for three dependent loads, and its branch is unpredictable. So a row
descends a group of trees at once, with no jump but the one that ends the descent. The code is
scalar, since a vector gather is no faster than separate loads.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from tenure.core.dtypes import INT64
from tenure.jit.language import (
    Index,
    Pointer,
    Task,
    Tensor,
    Value,
    Variable,
    kernel,
    loop,
    minimum,
    repeat,
    select,
    spans,
)
from tenure.jit.maths import is_nan
from tenure.ops.ml.forests import ABOVE, AGGREGATES, AT_MOST, FEATURE, LIMIT, MISSING

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "SUM": operator.add,
    "MIN": lambda a, b: select((b < a) | is_nan(a), b, a),
    "MAX": lambda a, b: select((b > a) | is_nan(a), b, a),
}


@kernel
def forest(
    task: Task,
    out: Tensor,
    x: Tensor,
    words: Tensor,
    roots: Tensor,
    starts: Tensor,
    leaves: Tensor,
    height: Index,
    *,
    together: int,
    aggregate: str,
    has_missing: bool,
) -> None:
    """Aggregate the leaves that `height` rows reach, a group of trees at a time, for the cache."""
    first = task.index * height
    last = minimum(first + height, out.shape[0])
    for row in loop(first, last):
        for span in spans(out.shape[1]):
            out[row].store(span, AGGREGATES[aggregate][1])
    for group in loop(roots.shape[0]):
        for row in loop(first, last):
            trees = [roots[group, tree].item() for tree in range(together)]
            reached = _descend(words.start, trees, x[row].start, has_missing)
            totals = out[row].after(starts[group].item())
            for span in spans(leaves.shape[1]):
                weights = (leaves[leaf].load(span) for leaf in reached)
                totals.store(span, reduce(_COMBINE[aggregate], weights, totals.load(span)))


def _descend(
    words: Pointer, roots: Sequence[Value], row: Pointer, has_missing: bool
) -> list[Value]:
    """The leaf that the row reaches from each root."""
    links = [Variable(root) for root in roots]
    with repeat() as leave_if:
        for link in links:
            # A link to a leaf is negative. It idles on the first branch, whose own links are 0.
            leaf = minimum(link.value, 0)
            branch = words + (link.value - leaf)
            value = row[branch[FEATURE].astype(INT64)]
            way = (value <= branch.view(row.dtype)[LIMIT]).astype(INT64) * (AT_MOST - ABOVE)
            if has_missing:
                way += is_nan(value).astype(INT64) * (MISSING - ABOVE)
            link.value = (branch + ABOVE)[way].astype(INT64) + leaf
        leave_if(reduce(operator.and_, (link.value for link in links)) < 0)
    return [~link.value for link in links]
