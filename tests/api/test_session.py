import pickle
import weakref

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import model, options, run_script

SCALE = model(
    """(float[batch, 3] x, int64[?] picks, float[1] gain) => (float[batch, 3] y, z) {
        hidden = Mul(x, gain)  y = Relu(hidden)  z = Gather(y, picks)
    }""",
    gain=np.float32([2]),
)
FEEDS = {"x": np.float32([[1, -2, 3], [4, 5, -6]]), "picks": np.array([1])}
Y = [[2, 0, 6], [8, 10, 0]]


@pytest.fixture(scope="module")
def session():
    with tenure.InferenceSession(SCALE) as opened:
        yield opened


def test_outputs_come_in_the_order_asked(session):
    for names in (None, [], ["y", "z"]):
        assert [r.tolist() for r in session.run(names, FEEDS)] == [Y, Y[1:]]
    assert [r.tolist() for r in session.run(["z", "y", "z"], FEEDS)] == [Y[1:], Y, Y[1:]]


def test_any_value_can_be_fetched(session):
    hidden, gain = session.run(["hidden", "gain"], FEEDS)
    assert (hidden.tolist(), gain.tolist()) == ([[2, -4, 6], [8, 10, -12]], [2])


def test_results_belong_to_the_caller(session):
    names = ["y", "y", "x", "gain"]
    results = [*session.run(names, FEEDS), *session.run(names, FEEDS), FEEDS["x"]]
    for number, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in results[:number])


@pytest.mark.parametrize(
    "x",
    [
        FEEDS["x"].tolist(),
        np.asfortranarray(FEEDS["x"]),
        np.repeat(FEEDS["x"], 2, axis=1)[:, ::2],
        np.frombuffer(b"\0" + FEEDS["x"].tobytes(), np.float32, offset=1).reshape(2, 3),
    ],
    ids=["list", "transposed", "strided", "unaligned and read-only"],
)
def test_feeds_come_in_any_layout(session, x):
    assert session.run(["y"], FEEDS | {"x": x})[0].tolist() == Y


def test_a_weight_that_is_an_input_may_be_fed(session):
    assert session.run(["z"], FEEDS | {"gain": [1]})[0].tolist() == [[4, 5, 0]]
    assert session.run(["z"], FEEDS | {"gain": None})[0].tolist() == Y[1:]


def test_strings_pass_through():
    proto = model("(string[N] s) => (y) { y = Gather(s, last) }", last=[-1])
    with tenure.InferenceSession(proto) as session:
        for feed in (["a", "ü"], np.array(["a", "ü"]), np.array([b"a", "ü".encode()])):
            (y,) = session.run(None, {"s": feed})
            assert (y.dtype, y.tolist()) == (object, ["ü"])
        with pytest.raises(errors.InvalidArgument, match="'s' must hold str"):
            session.run(None, {"s": [None]})


@pytest.mark.parametrize(
    ("names", "changes", "error", "message"),
    [
        (None, {"x": None}, ValueError, r"\['x'\]\) are missing"),
        (None, {"w": [1]}, errors.InvalidArgument, "no input 'w', only .'x', 'picks', 'gain'"),
        (["nope"], {}, errors.InvalidArgument, "no value named 'nope'"),
        ("y", {}, TypeError, "list of names"),
        (None, {"x": np.ones((2, 3))}, errors.InvalidArgument, r"'x' is a tensor\(double\)"),
        (None, {"x": FEEDS["x"].astype(">f4")}, errors.InvalidArgument, "'x' is a tensor of >f4"),
        (None, {"x": FEEDS["x"][0]}, errors.InvalidArgument, r"'x' has shape \(3,\).*2 axes"),
        (None, {"x": FEEDS["x"].T}, errors.InvalidArgument, "fixes its axis 1 at 3"),
        (None, {"x": [[1, 2, 3], [4]]}, errors.InvalidArgument, "'x' is not a tensor"),
        (None, {"picks": [2]}, errors.InvalidArgument, "index 2 in 'picks'"),
    ],
)
def test_a_bad_call_is_explained_and_the_session_lives(session, names, changes, error, message):
    with pytest.raises(error, match=message):
        session.run(names, FEEDS | changes)
    assert session.run(["y"], FEEDS)[0].tolist() == Y


def test_a_numpy_step_that_fails_names_its_node():
    proto = model('(float[N] x, int64[1] k) => (y) { ["best"] y, i = TopK(x, k) }')
    with (
        tenure.InferenceSession(proto) as session,
        pytest.raises(errors.Fail, match=r"'best' \(TopK"),
    ):
        session.run(None, {"x": [1, 2], "k": [3]})


def test_errors_read_like_onnxruntimes_and_pickle():
    error = pickle.loads(pickle.dumps(errors.InvalidArgument("why")))
    assert str(error) == "[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : why"
    assert not isinstance(error, RuntimeError)


def test_descriptions(session):
    def described(arguments):
        return [(argument.name, argument.type, argument.shape) for argument in arguments]

    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["batch", 3]),
        ("picks", "tensor(int64)", [None]),
    ]
    assert described(session.get_outputs())[1] == ("z", "tensor(float)", [None, 3])
    assert described(session.get_overridable_initializers()) == [("gain", "tensor(float)", [1])]
    metadata = session.get_modelmeta()
    assert (metadata.graph_name, metadata.version) == ("test", 2**63 - 1)


def test_options_are_copied():
    given = options(intra_op_num_threads=1)
    with tenure.InferenceSession(SCALE, given) as session:
        given.intra_op_num_threads = 2
        assert session.get_session_options().intra_op_num_threads == 1


def test_a_plan_is_plain_data(session):
    assert str(pickle.loads(pickle.dumps(session.plan))) == str(session.plan)


def test_results_are_the_same_bits_for_any_number_of_threads(monkeypatch):
    output = run_script("""
        import numpy as np, tenure
        from tenure.jit import pool
        from tests.support import model, normal, options

        pool.usable_cores = lambda: 5
        rng = np.random.default_rng(0)
        proto = model('''(float[N, 20, H, W] x) => (y, total) {
            c = Conv(x, w)  n = LayerNormalization(c, one)  t = Transpose<perm = [0, 1, 3, 2]>(n)
            s = MatMul(n, t)  p = Softmax(s)  y = MatMul(p, n)  total = ReduceSum(c)
        }''', w=normal(rng, 40, 20, 3, 3), one=1.0)
        feeds, seen = {"x": normal(rng, 2, 20, 60, 45)}, set()
        for threads in (1, 2, 3, 5):
            with tenure.InferenceSession(proto, options(intra_op_num_threads=threads)) as session:
                for _ in range(5):
                    seen.add(b"".join(result.tobytes() for result in session.run(None, feeds)))
        print(len(seen))
    """)
    assert output == "1\n"


def test_a_benchmark_warms_up_times_and_holds_only_numbers():
    class Counting(tenure.InferenceSession):
        def run(self, names, feeds):
            calls.append(names)
            return super().run(names, feeds)

    calls, counting = [], Counting(SCALE)
    timings = tenure.benchmark(counting, FEEDS, ["hidden"], runs=5)
    assert (calls, len(timings.seconds)) == ([["hidden"]] * 8, 5)
    assert 0 < timings.median <= timings.percentile(95) <= max(timings.seconds)
    gone = weakref.ref(counting)
    del counting
    assert gone() is None


def test_tensors_that_cannot_fit_are_refused_before_they_are_allocated():
    proto = model("(float[N, 1] a, float[M] b) => (y) { y = Mul(a, b) }")
    for limit, length, bound in [(None, 2**21, "machine's memory"), (10**6, 1000, "memory_limit")]:
        with tenure.InferenceSession(proto, memory_limit=limit) as session:
            with pytest.raises(errors.ResourceExhausted, match=bound):
                session.run(None, {"a": np.ones((length, 1), "f4"), "b": np.ones(length, "f4")})
            assert session.run(None, {"a": [[2]], "b": [3]})[0] == 6


def test_importing_tenure_does_not_import_onnx():
    assert (
        run_script("import sys, tenure; print({'onnx', 'onnx_ir'} & set(sys.modules))") == "set()\n"
    )


def test_a_subclass_may_use_the_names_that_onnxruntime_lacks():
    class Mine(tenure.InferenceSession):
        def __init__(self, proto):
            self.plan = "before"
            super().__init__(proto)
            self.weights = self.functions = self.batch_axes = "after"
            self._inputs = self._outputs = self._settings = self._context = self._session = None

    with Mine(model("(float[N] x) => (y) { y = Add(x, w) }", w=1.0)) as session:
        session.update_weights({"w": 2.0})
        assert session.run(None, {"x": [1]})[0].tolist() == [3]
        assert [output.name for output in session.get_outputs()] == ["y"]
        assert (session.plan, session.weights, session.functions) == ("before", "after", "after")
        assert session._providers == [*session._provider_options] == session.get_providers()
