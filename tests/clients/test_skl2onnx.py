"""Pipelines that scikit-learn fits and skl2onnx converts give onnxruntime's results."""

import pickle
import warnings

import numpy as np
import pytest

import tenure
from tests.support import CPU, run_script

pytestmark = pytest.mark.full

# Each is an expression over scikit-learn's estimators.
CLASSIFIERS = [
    "RandomForestClassifier(20)",
    "ExtraTreesClassifier(10)",
    "DecisionTreeClassifier()",
    "GradientBoostingClassifier(n_estimators=15)",
    "AdaBoostClassifier(n_estimators=4)",
    "BaggingClassifier(n_estimators=3)",
    "make_pipeline(StandardScaler(), LogisticRegression())",
    "make_pipeline(MinMaxScaler(), PCA(4), RidgeClassifier())",
    "make_pipeline(Normalizer(), SGDClassifier('log_loss'))",
    "LinearSVC()",
    "SVC()",
    "SVC(kernel='poly', probability=True)",
    "SVC(kernel='sigmoid')",
    "KNeighborsClassifier()",
    "GaussianNB()",
    "BernoulliNB()",
    "MLPClassifier((8,), max_iter=20)",
    "LinearDiscriminantAnalysis()",
    "CalibratedClassifierCV(LinearSVC(), cv=2)",
    "OneVsRestClassifier(LogisticRegression())",
]
REGRESSORS = [
    "RandomForestRegressor(10)",
    "GradientBoostingRegressor(n_estimators=15)",
    "make_pipeline(PolynomialFeatures(), Ridge())",
    "make_pipeline(RobustScaler(), SelectKBest(f_regression, k=3), LinearRegression())",
    "KNeighborsRegressor(weights='distance')",
    "MLPRegressor(hidden_layer_sizes=(8,), max_iter=20)",
]
OTHERS = [
    "SVR()",
    "OneClassSVM()",
    "IsolationForest(n_estimators=3)",
    "KMeans(3)",
    "GaussianMixture(2)",
    "KBinsDiscretizer(3, encode='onehot-dense')",
    "make_pipeline(Binarizer(), Normalizer('max'))",
]
WORDS = ["The", "cat", "sat", "on", "a", "mat", "Dogs", "bark,", "don't", "they?", "x_1", "42"]


def fit(expression, x, y):
    from sklearn.utils import all_estimators
    from sklearn.utils.discovery import all_functions

    np.random.seed(0)  # noqa: NPY002, as estimators draw on it
    with warnings.catch_warnings(action="ignore"):
        return eval(expression, dict(all_estimators() + all_functions())).fit(x, y)


def convert(estimator, *arguments, **options):
    from skl2onnx import to_onnx

    with warnings.catch_warnings(action="ignore"):
        return to_onnx(estimator, *arguments, **options).SerializeToString()


def data(dtype=np.float32):
    """Features, and a target that depends on them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6)).astype(dtype)
    return x, x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(0, 0.3, 300).astype(dtype)


def classes(target, *names):
    return np.array(names)[target.argsort().argsort() * len(names) // len(target)]


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert type(got) is type(wanted)
        if isinstance(wanted, list):
            assert [{k: type(v) for k, v in row.items()} for row in got] == [
                {k: type(v) for k, v in row.items()} for row in wanted
            ]
            got, wanted = (np.array([[r[k] for k in sorted(r)] for r in z]) for z in (got, wanted))
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def peer(model):
    """On more threads, it adds a forest's votes in another order, which breaks ties otherwise."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def compare(model, *all_feeds):
    """Returns the steps that did not run on kernels."""
    theirs = peer(model)
    with tenure.InferenceSession(model) as ours:
        assert [(o.name, o.type) for o in ours.get_outputs()] == [
            (o.name, o.type) for o in theirs.get_outputs()
        ]
        for feeds in all_feeds:
            assert_same(ours.run(None, feeds), theirs.run(None, feeds))
        return [step.action for step in ours.plan if step.provider != CPU]


def compare_on(expression, x, y, **options):
    model = convert(fit(expression, x[:200], y[:200]), x[:1], **options)
    return compare(model, {"X": x[200:]}, {"X": x[-1:]})


@pytest.mark.parametrize("names", [(3, 8), ("low", "middle", "high", "top")], ids=["two", "four"])
@pytest.mark.parametrize("expression", CLASSIFIERS)
def test_classifier(expression, names):
    x, target = data()
    compare_on(expression, x, classes(target, *names))


@pytest.mark.parametrize("expression", REGRESSORS)
def test_regressor(expression):
    compare_on(expression, *data())


@pytest.mark.parametrize("expression", REGRESSORS[3:])
def test_doubles(expression):
    compare_on(expression, *data(np.float64))


def test_forest_of_doubles():
    from skl2onnx.common.data_types import FloatTensorType

    compare_on(REGRESSORS[0], *data(np.float64), final_types=[("y", FloatTensorType([None, 1]))])


@pytest.mark.parametrize("expression", OTHERS)
def test_other_estimator(expression):
    compare_on(expression, *data(), target_opset={"": 21, "ai.onnx.ml": 3})


@pytest.mark.parametrize("expression", [CLASSIFIERS[n] for n in (0, 3, 6, 10)])
def test_common_classifiers_run_on_kernels(expression):
    x, target = data()
    assert compare_on(expression, x, classes(target, 0, 1, 2), options={"zipmap": False}) == []


@pytest.mark.parametrize(
    "expression",
    ["RandomForestClassifier(10)", "make_pipeline(SimpleImputer(), LogisticRegression())"],
)
def test_missing_values(expression):
    x, target = data()
    x[np.random.default_rng(1).random(x.shape) < 0.2] = np.nan
    compare_on(expression, x, classes(target, 0, 1, 2))


def test_several_targets():
    x, target = data()
    compare_on("RandomForestRegressor(5)", x, np.stack([target, x[:, 3]], 1))


def test_neighbours_by_cdist():
    x, target = data()
    compare_on("KNeighborsRegressor()", x, target, options={"optim": "cdist"})


def table():
    """A model of numeric and categorical columns, and feeds with an unseen category."""
    from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType

    (x, target), rng = data(), np.random.default_rng(2)
    feeds = {
        "size": x[:, :1].copy(),
        "town": rng.choice(["Oslo", "Lima", "Köln"], (300, 1)),
        "grade": rng.choice(["a", "b"], (300, 1)).astype(object),
        "floor": rng.integers(0, 4, (300, 1)),
    }
    pipeline = """make_pipeline(
        make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), [0]),
            (OneHotEncoder(handle_unknown="ignore"), [1]),
            (OrdinalEncoder(), [2]),
            (OneHotEncoder(), [3]),
        ),
        RandomForestClassifier(10),
    )"""
    columns = np.hstack([feed.astype(object) for feed in feeds.values()])
    types = [FloatTensorType, StringTensorType, StringTensorType, Int64TensorType]
    inputs = [(name, type_([None, 1])) for name, type_ in zip(feeds, types, strict=True)]
    model = convert(fit(pipeline, columns, classes(target, "no", "yes")), initial_types=inputs)
    feeds["town"][0], feeds["size"][1] = "Rome", np.nan
    return model, feeds


def test_column_transformer():
    compare(*table())


def test_in_place_of_onnxruntime(tmp_path):
    model, feeds = table()
    (path := tmp_path / "exchange").write_bytes(pickle.dumps((model, feeds)))
    run_script(
        f"""
        import pathlib, pickle, tenure
        tenure.replace_onnxruntime()
        import onnxruntime

        path = pathlib.Path({str(path)!r})
        model, feeds = pickle.loads(path.read_bytes())
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        assert "forest" in [step.action for step in session.plan]
        path.write_bytes(pickle.dumps(session.run(None, feeds)))
        """
    )
    assert_same(pickle.loads(path.read_bytes()), peer(model).run(None, feeds))


@pytest.mark.parametrize(
    "expression",
    [
        "make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())",
        "make_pipeline(CountVectorizer(stop_words=['on']), MultinomialNB())",
        "make_pipeline(TfidfVectorizer(analyzer='char'), RandomForestClassifier(5))",
    ],
)
def test_text(expression):
    rng = np.random.default_rng(3)
    texts = np.array([" ".join(rng.choice(WORDS, rng.integers(1, 12))) for _ in range(80)], object)
    pipeline = fit(expression, texts[:60], rng.integers(0, 3, 60))
    model = convert(pipeline, texts[:1].astype(str), options={id(pipeline[0]): {"locale": "C"}})
    rows = [texts[[n]] for n in range(60, 80)] + [np.array([""], object)]
    compare(model, *({"X": x} for x in rows + [texts[60:]] * ("stop_words" not in expression)))


def test_dict_vectorizer():
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType

    x, target = data()
    records = [{f"k{n}": float(v) for n, v in enumerate(row) if v > -0.5} for row in x]
    pipeline = fit("make_pipeline(DictVectorizer(sparse=False), Ridge())", records, target)
    inputs = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    compare(
        convert(pipeline, initial_types=inputs), *({"X": r | {"new": 1.0}} for r in records[:9])
    )


def test_feature_hasher():
    from skl2onnx.common.data_types import StringTensorType

    x = np.array(WORDS, object).reshape(-1, 1)
    hasher = fit("FeatureHasher(8, input_type='string')", x, None)
    compare(convert(hasher, initial_types=[("X", StringTensorType([None, 1]))]), {"X": x})
