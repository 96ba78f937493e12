"""Models of one classical operator, and seeded generators of them."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]
# Few values, so that features often equal the splits.
EDGES = [-np.inf, -2, -1, -0.0, 0, 0.1, 1, 2, np.inf, np.nan]
NUMBERS = [np.float32, np.float64, np.int32, np.int64]
MICROSOFT = {"CDist", "MurmurHash3", "Tokenizer"}


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: dict


def case(name, *inputs, input_type=None, **attributes):
    """`name` is "Scaler", or "LabelEncoder-2" for another opset than 3. Sizes are left open."""
    operator, _, opset = name.partition("-")
    domain = "com.microsoft" if operator in MICROSOFT else "ai.onnx.ml"
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    outputs = ["y", "z"] if operator.endswith("Classifier") else ["y"]
    given = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
        if not isinstance(value, list) or value
    }
    graph = helper.make_graph(
        [helper.make_node(operator, feeds, outputs, domain=domain, **given)],
        name,
        [helper.make_value_info(key, input_type or _type_of(x)) for key, x in feeds.items()],
        list(map(helper.make_empty_tensor_value_info, outputs)),
    )
    opsets = {"": 21, domain: 1 if operator in MICROSOFT else int(opset or 3)}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return Case(helper.make_model(graph, opset_imports=imports, ir_version=10), feeds)


def map_of(key, value):
    key, value = (helper.np_dtype_to_tensor_dtype(np.dtype(type_)) for type_ in (key, value))
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


def _type_of(x):
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)


def strings(*texts):
    return np.array(texts, object)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def eighths(rng, count, low=-8):
    """Their sums are exact."""
    return (rng.integers(low, 9, count) / 8).tolist()


def labels(rng, count, ints="classlabels_ints"):
    numbers = rng.permutation(9)[:count].tolist()
    return pick(rng, [{ints: numbers}, {"classlabels_strings": [f"c{n}" for n in numbers]}])


class Branch(NamedTuple):
    mode: str
    feature: int
    split: float
    members: list
    missing_is_true: bool
    if_true: "Branch | dict"  # a leaf maps targets to weights
    if_false: "Branch | dict"

    def passes(self, row):
        x, split = row[self.feature], row.dtype.type(self.split)
        outcomes = x <= split, x < split, x >= split, x > split, x == split, x != split
        holds = (*outcomes, x in row.dtype.type(self.members))[MODES.index(self.mode)]
        return holds or (self.missing_is_true and np.isnan(x))


def leaf_of(tree, row):
    while isinstance(tree, Branch):
        tree = tree.if_true if tree.passes(row) else tree.if_false
    return tree


def grow(rng, depth, leaf, modes, missing, pool):
    if depth == 0 or rng.random() < 0.15:
        return leaf()
    edges = np.float32(EDGES).tolist()
    members = rng.choice(np.float32(pool), rng.integers(1, 7)).tolist()
    children = [grow(rng, depth - 1, leaf, modes, missing, pool) for _ in range(2)]
    test = pick(rng, modes), int(rng.integers(4)), pick(rng, edges), members
    return Branch(*test, missing and rng.random() < 0.5, *children)


def forest(rng, leaves, modes, count=None, pool=EDGES[:-1]):
    """`leaves(tree number)` gives the maker of that tree's leaves. Sets draw on `pool`."""
    modes, missing = pick(rng, [modes, modes[:1], [pick(rng, modes)]]), rng.random() < 0.5
    numbers = range(count or rng.integers(1, 20))
    return [grow(rng, 4, leaves(n), modes, missing, pool) for n in numbers]


def samples(rng, dtype, rows=None):
    edges = EDGES if np.dtype(dtype).kind == "f" else [-2, -1, 0, 1, 2]
    shape = (rng.integers(1, 40) if rows is None else rows, rng.integers(4, 7))
    return rng.choice(edges, shape).astype(dtype)


def listed(trees, prefix):
    """The attributes of TreeEnsembleRegressor ("target") or TreeEnsembleClassifier ("class")."""
    nodes, votes = [], []

    def add(tree, node):
        nodes.append(None)
        place = len(nodes) - 1
        nodes[place] = tree, place, "LEAF", 0, 0.0, 0, 0, 0
        if isinstance(node, Branch):
            test = f"BRANCH_{node.mode}", node.feature, node.split, int(node.missing_is_true)
            nodes[place] = tree, place, *test, add(tree, node.if_true), add(tree, node.if_false)
        else:
            votes.extend((tree, place, *vote) for vote in node.items())
        return place

    for number, root in enumerate(trees):
        add(number, root)
    names = ["treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true"]
    return _columns("nodes", [*names, "truenodeids", "falsenodeids"], nodes) | _columns(
        prefix, ["treeids", "nodeids", "ids", "weights"], votes
    )


def linked(trees, dtype):
    """The attributes of TreeEnsemble. Each leaf has one vote."""
    nodes, leaves = [], []

    def add(node):
        if isinstance(node, dict):
            leaves.extend(node.items())
            return len(leaves) - 1, 1
        nodes.append(None)
        place = len(nodes) - 1
        test = MODES.index(node.mode), node.feature, node.split, int(node.missing_is_true)
        members = [*node.members, np.nan] * (node.mode == "MEMBER")
        nodes[place] = *test, members, *add(node.if_true), *add(node.if_false)
        return place, 0

    stumps = [t if isinstance(t, Branch) else Branch("LEQ", 0, 0.0, [], False, t, t) for t in trees]
    roots = [add(tree)[0] for tree in stumps]
    names = ["modes", "featureids", "splits", "missing_value_tracks_true", "members"]
    names += ["truenodeids", "trueleafs", "falsenodeids", "falseleafs"]
    given = _columns("nodes", names, nodes) | _columns("leaf", ["targetids", "weights"], leaves)
    members = np.concatenate(given.pop("nodes_members")).astype(dtype)
    return given | {
        "tree_roots": roots,
        "nodes_modes": np.array(given["nodes_modes"], np.uint8),
        "nodes_splits": np.array(given["nodes_splits"], dtype),
        "leaf_weights": np.array(given["leaf_weights"], dtype),
        "membership_values": members if members.size else None,
    }


def _columns(prefix, names, records):
    columns = zip(names, zip(*records, strict=True), strict=True)
    return {f"{prefix}_{name}": list(column) for name, column in columns}


def votes_for(rng, targets, most=None):
    """As in a random forest, as in boosting, or anyhow."""
    style = rng.integers(most == 1, 3)

    def leaves(number):
        def leaf():
            some = rng.permutation(targets)[: rng.integers(1, (most or targets) + 1)].tolist()
            chosen = [range(targets), [number % targets], some][style]
            return dict(zip(chosen, eighths(rng, len(chosen)), strict=True))

        return leaf

    return leaves


def tree_regressor(rng):
    targets, has_base = int(rng.integers(1, 5)), rng.random() < 0.5
    trees = forest(rng, votes_for(rng, targets), MODES[:-1])
    if has_base:  # onnxruntime drops that of a target with no vote
        trees.append(dict(enumerate(eighths(rng, targets))))
    return case(
        f"TreeEnsembleRegressor-{pick(rng, [1, 3])}",
        samples(rng, pick(rng, NUMBERS[:2])),
        **listed(trees, "target"),
        n_targets=targets,
        base_values=eighths(rng, targets * has_base),
        aggregate_function=pick(rng, AGGREGATES),
        post_transform=pick(rng, TRANSFORMS),
    )


def tree_classifier(rng):
    classes = int(rng.integers(3, 6))
    return case(
        "TreeEnsembleClassifier",
        samples(rng, pick(rng, NUMBERS)),
        **listed(forest(rng, votes_for(rng, classes), MODES[:-1]), "class"),
        **labels(rng, classes, "classlabels_int64s"),
        base_values=eighths(rng, pick(rng, [0, classes])),
        post_transform=pick(rng, TRANSFORMS),
    )


def binary_tree_classifier(rng):
    """Of the kinds whose label in onnxruntime agrees with their scores."""
    column, low = pick(rng, [0, 0, 1]), pick(rng, [0, -8])
    trees = forest(rng, lambda _: lambda: {column: eighths(rng, 1, low)[0] / 2}, MODES[:-1], 3)
    lists = listed(trees, "class")
    has_negative_weight = min(lists["class_weights"]) < 0
    return case(
        "TreeEnsembleClassifier",
        samples(rng, pick(rng, NUMBERS)),
        **lists,
        **labels(rng, 2, "classlabels_int64s"),
        base_values=eighths(rng, rng.integers(2)),
        post_transform=pick(rng, TRANSFORMS[:-1]) if has_negative_weight else "NONE",
    )


def tree_ensemble(rng):
    targets, dtype = int(rng.integers(1, 5)), pick(rng, NUMBERS[:2])
    return case(
        "TreeEnsemble-5",
        samples(rng, dtype),
        **linked(forest(rng, votes_for(rng, targets, most=1), MODES, pool=range(1, 5)), dtype),
        n_targets=targets,
        aggregate_function=int(rng.integers(4)),
        post_transform=pick(rng, [0, 3, 4]),  # onnxruntime has 1 and 2 the wrong way round
    )


def _inputs(rng, dtypes=NUMBERS):
    """Some rows, or a lone one without an axis for rows."""
    shape = (rng.integers(1, 30), rng.integers(1, 20))[pick(rng, [0, 0, 0, 1]) :]
    return (rng.integers(-12, 13, shape) / 4).astype(pick(rng, dtypes))


def linear_regressor(rng):
    x, targets = _inputs(rng, NUMBERS[:1]), int(rng.integers(1, 4))
    return case(
        "LinearRegressor",
        x,
        coefficients=eighths(rng, targets * x.shape[-1]),
        intercepts=eighths(rng, pick(rng, [0, targets])),
        targets=targets,
        post_transform=pick(rng, TRANSFORMS),
    )


def linear_classifier(rng):
    x, scores = _inputs(rng), int(rng.integers(1, 5))
    return case(
        "LinearClassifier",
        x,
        coefficients=eighths(rng, scores * x.shape[-1]),
        intercepts=eighths(rng, scores),
        **labels(rng, max(scores, 2)),
        post_transform=pick(rng, TRANSFORMS[: -1 if scores == 1 else None]),
    )


def _machine(rng, x, vectors):
    return {
        "support_vectors": eighths(rng, vectors * x.shape[-1]),
        "kernel_type": pick(rng, ["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": [1 / 16, 0.25, float(rng.integers(1, 6))],
    }


def svm_regressor(rng):
    x, vectors = _inputs(rng, NUMBERS[:1]), pick(rng, [0, 1, 7, 40])
    return case(
        "SVMRegressor",
        x,
        **_machine(rng, x, vectors),
        n_supports=vectors,
        coefficients=eighths(rng, vectors or x.shape[-1]),
        rho=[rng.normal()],
        one_class=pick(rng, [0, 0, 1]),
        post_transform=pick(rng, TRANSFORMS),
    )


def svm_classifier(rng):
    x, classes, is_linear = _inputs(rng), int(rng.integers(2, 6)), rng.random() < 0.3
    classes += is_linear  # onnxruntime's label for two linear scores may contradict them
    counts = [] if is_linear else [1, *rng.integers(0, 9, classes - 1).tolist()]
    pairs = 1 if is_linear else classes * (classes - 1) // 2
    calibrated = pairs * pick(rng, [0, not is_linear])
    weights = classes * x.shape[-1] if is_linear else sum(counts) * (classes - 1)
    return case(
        "SVMClassifier",
        x,
        **_machine(rng, x, sum(counts)),
        **labels(rng, classes),
        vectors_per_class=counts,
        coefficients=eighths(rng, weights, pick(rng, [0, -8])),
        rho=rng.normal(size=pairs).tolist(),
        prob_a=eighths(rng, calibrated),
        prob_b=eighths(rng, calibrated),
        post_transform=pick(rng, TRANSFORMS[:3]),
    )


def scaler(rng):
    x = _inputs(rng)
    count = pick(rng, [1, x.shape[-1]])
    return case("Scaler", x, offset=eighths(rng, count), scale=eighths(rng, count))


def normalizer(rng):
    x = samples(rng, pick(rng, NUMBERS))
    x[np.isinf(x)] = x[0] = 0
    return case("Normalizer", x, norm=pick(rng, ["MAX", "L1", "L2"]))


def imputer(rng):
    x = samples(rng, pick(rng, [np.float32, np.int64]))
    fill = rng.integers(5, 9, pick(rng, [1, x.shape[1]]))
    if x.dtype == np.int64:
        return case("Imputer", x, imputed_value_int64s=fill.tolist(), replaced_value_int64=-1)
    replaced = pick(rng, [np.nan, 0.1, 0.0])
    return case(
        "Imputer", x, imputed_value_floats=(fill / 2).tolist(), replaced_value_float=replaced
    )


def binarizer(rng):
    return case("Binarizer", _inputs(rng, NUMBERS[:1]), threshold=eighths(rng, 1)[0])


def one_hot_encoder(rng):
    categories = rng.integers(-3, 4, rng.integers(1, 5)).tolist()
    return case(
        "OneHotEncoder", _inputs(rng, [np.float32, np.float64, np.int64]), cats_int64s=categories
    )


def label_encoder(rng):
    spread, offset = pick(rng, [1, 1000]), pick(rng, [0, 2**63 - 4000, -(2**63) + 4000])
    keys = (rng.permutation(7)[: rng.integers(1, 6)] - 3) * spread + offset
    x = np.append(rng.integers(-3, 4, 9) * spread + offset, [0, -(2**63), 2**63 - 1])
    return case("LabelEncoder", x, keys_int64s=keys.tolist(), values_floats=eighths(rng, len(keys)))


def array_feature_extractor(rng):
    x = _inputs(rng)
    return case("ArrayFeatureExtractor", x, rng.integers(0, x.shape[-1], pick(rng, [3, (2, 2)])))


def distances(rng):
    a = np.atleast_2d(_inputs(rng, NUMBERS[:2]))
    b = (rng.integers(-12, 13, (5, a.shape[1])) / 4).astype(a.dtype)
    return case("CDist", a, b, metric=pick(rng, ["euclidean", "sqeuclidean"]))


GENERATORS = [
    *(tree_regressor, tree_classifier, binary_tree_classifier, tree_ensemble),
    *(linear_regressor, linear_classifier, svm_regressor, svm_classifier),
    *(scaler, normalizer, imputer, binarizer, one_hot_encoder, label_encoder),
    *(array_feature_extractor, distances),
]
