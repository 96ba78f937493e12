"""Providers claim nodes in priority order."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.api.recording import EXPECTED, FEEDS, WAVE, recording_provider
from tests.support import CPU, REFERENCE, model


def placement(providers, proto=WAVE):
    with tenure.InferenceSession(proto, providers=providers) as session:
        np.testing.assert_allclose(session.run(None, FEEDS)[0], EXPECTED, rtol=1e-6)
        return [(step.provider, step.nodes) for step in session.plan]


def claiming(*sets):
    """A provider that asks for these sets of nodes, and runs them on the reference operators."""

    class Claiming(tenure.Provider):
        name = f"Claiming{sets}"

        def refusal(self, node):
            return None

        def claim(self, nodes):
            graph = {node.name: node for node in nodes[0].graph}
            return [[graph[name] for name in names] for names in sets]

        def lower(self, nodes, draft):
            for node in nodes:
                draft.add_host(node)

    tenure.register_provider(Claiming)
    return Claiming.name


def test_what_no_provider_claims_falls_back_with_a_reason():
    proto = model("(float[2, 2] x) => (y) { a = Neg(x)  y = Det(a) }")
    with tenure.InferenceSession(proto) as session:
        assert session.get_providers() == [CPU]
        assert [(step.provider, step.reason) for step in session.plan][:2] == [
            (CPU, ""),
            (REFERENCE, "there is no kernel for this operator"),
        ]
        assert {step.device for step in session.plan} == {
            "/job:localhost/replica:0/task:0/device:CPU:0"
        }


def test_a_set_becomes_one_step():
    name = recording_provider("R", [].append)
    assert placement([name]) == [(CPU, ("a",)), (name, ("s", "c")), (CPU, ("y",))]


def test_an_earlier_provider_wins():
    name = recording_provider("R", [].append)
    assert {provider for provider, _ in placement([REFERENCE, name])} == {REFERENCE}


def test_a_set_with_a_held_node_is_refused_whole():
    first, second = claiming("s"), claiming("as", "y")
    assert [provider for provider, _ in placement([first, second])] == [CPU, first, CPU, second]


def test_an_operator_is_replaced_by_its_definition_only_if_nobody_claims_it():
    class Whole(tenure.Provider):
        name = "Whole"

        def refusal(self, node):
            return None

        def lower(self, nodes, draft):
            draft.add_private(None, nodes[0].inputs, nodes[0].outputs)

        def load(self, step):
            return nullcontext(lambda inputs: inputs)

    tenure.register_provider(Whole)
    proto = model("(float[2] x) => (y) { y = Shrink<bias = 1.0>(x) }")
    for providers, expected in [(None, [1, 5]), (["Whole"], [2, 6])]:
        with tenure.InferenceSession(proto, providers=providers) as session:
            np.testing.assert_allclose(session.run(None, {"x": [2, 6]})[0], expected)


def test_a_set_that_cannot_be_ordered_is_refused():
    with pytest.raises(errors.Fail, match="depends on its own results"):
        placement([claiming("ay")])


def test_a_compile_error_fails_the_load_instead_of_passing_the_nodes_on():
    with pytest.raises(errors.Fail, match=r"R could not compile node 's' \(Sin\): division"):
        placement([recording_provider("R", [].append, lower=lambda: 1 / 0)])


def test_an_output_of_the_wrong_shape_never_reaches_a_kernel(monkeypatch):
    monkeypatch.setattr(np, "cos", lambda x: x[:1])
    with pytest.raises(errors.Internal, match=r"shape \(1,\), not float32 of \(50000,\)"):
        placement([recording_provider("R", [].append)])


def test_unavailable_and_repeated_names_only_warn():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider|twice") as warnings:
        session = tenure.InferenceSession(WAVE, providers=["CUDAExecutionProvider", CPU, CPU])
    assert len(warnings) == 2
    assert session.get_providers() == [CPU]


def test_options_come_as_pairs_or_as_a_list_and_become_text():
    as_pair = tenure.InferenceSession(WAVE, providers=[(REFERENCE, {"depth": 1})])
    as_list = tenure.InferenceSession(WAVE, None, [REFERENCE], [{"depth": 1}])
    for session in (as_pair, as_list):
        assert session.get_provider_options() == {REFERENCE: {"depth": "1"}, CPU: {}}


@pytest.mark.parametrize(
    ("arguments", "message"), [(([CPU], [{}, {}]), "one dict for each"), (([3],), "a name or a")]
)
def test_a_malformed_list_falls_back_unless_told_not_to(arguments, message):
    with pytest.warns(RuntimeWarning, match=f"falling back.*{message}"):
        assert tenure.InferenceSession(WAVE, None, *arguments).get_providers() == [CPU]
    with pytest.raises(ValueError, match=message):
        tenure.InferenceSession(WAVE, None, *arguments, enable_fallback=0)


def test_a_name_is_registered_once():
    recording_provider("R", [].append)
    assert tenure.get_available_providers() == ["R", CPU, REFERENCE]
    with pytest.raises(errors.InvalidArgument, match="already called 'R'"):
        recording_provider("R", [].append)


def raising(error):
    def hook():
        raise error

    return hook


def test_a_provider_that_cannot_start_gives_way_to_the_cpu():
    name = recording_provider("R", [].append, open=raising(RuntimeError("no device")))
    with pytest.warns(RuntimeWarning, match="no device"):
        assert {provider for provider, _ in placement([name])} == {CPU}


def test_a_provider_that_fails_in_a_run_gives_way_unless_told_not_to():
    name = recording_provider("R", [].append, run=raising(errors.EPFail("unplugged")))
    with tenure.InferenceSession(WAVE, providers=[name]) as session:
        session.disable_fallback()
        with pytest.raises(errors.EPFail, match="unplugged"):
            session.run(None, FEEDS)
        session.enable_fallback()
        with pytest.warns(RuntimeWarning, match="unplugged"):
            np.testing.assert_allclose(session.run(None, FEEDS)[0], EXPECTED, rtol=1e-6)
        assert session.get_providers() == [CPU]


def test_options_may_list_the_providers():
    given = tenure.SessionOptions()
    given.add_provider(REFERENCE, {})
    assert given.has_providers()
    assert tenure.InferenceSession(WAVE, given).get_providers() == [REFERENCE, CPU]


def test_providers_change_under_load_and_keep_updated_weights():
    proto = model("(float[2] x) => (y) { y = Add(x, w) }", w=1.0)
    with tenure.InferenceSession(proto) as session, ThreadPoolExecutor(2) as threads:
        session.update_weights({"w": np.float32(5)})
        runs = [threads.submit(session.run, None, {"x": [1, 2]}) for _ in range(200)]
        for name in (REFERENCE, CPU, REFERENCE):
            session.set_providers([name])
            assert (
                {step.provider for step in session.plan} == {session.get_providers()[0]} == {name}
            )
        runs.append(threads.submit(session.run, None, {"x": [1, 2]}))
        assert {tuple(run.result()[0]) for run in runs} == {(6, 7)}


@pytest.mark.parametrize("call", ["open", "lower", "load"])
def test_a_failed_change_of_providers_changes_nothing(call):
    name = recording_provider("R", [].append, **{call: raising(errors.Fail("broken"))})
    with tenure.InferenceSession(WAVE) as session:
        plan = session.plan
        with pytest.raises(errors.Fail, match="broken"):
            session.set_providers([name])
        assert (session.get_providers(), session.plan) == ([CPU], plan)
        np.testing.assert_allclose(session.run(None, FEEDS)[0], EXPECTED, rtol=1e-6)


@pytest.mark.parametrize("enable_fallback", [True, False])
def test_a_pickle_falls_back_as_its_session_would(enable_fallback):
    failures = []

    def start():
        if failures:
            raise errors.EPFail("the device is busy")

    name = recording_provider(f"Busy{enable_fallback}", lambda _: None, open=start)
    with tenure.InferenceSession(WAVE, None, [name], enable_fallback=enable_fallback) as session:
        stored = pickle.dumps(session)
    failures.append(True)
    if enable_fallback:
        with pytest.warns(RuntimeWarning, match="the device is busy"):
            assert pickle.loads(stored).get_providers() == [CPU]
    else:
        with pytest.raises(errors.EPFail, match="the device is busy"):
            pickle.loads(stored)


@pytest.mark.parametrize("providers", [["Unknown"], [CPU, CPU], [3]])
def test_a_warning_about_providers_points_at_the_callers_line(providers):
    with pytest.warns(Warning, match="provider") as caught:
        tenure.InferenceSession(WAVE, providers=providers).close()
    assert {warning.filename for warning in caught} == {__file__}
