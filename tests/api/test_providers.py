"""Providers claim nodes in priority order."""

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
    with tenure.InferenceSession(WAVE) as session:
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
    assert [provider for provider, _ in placement([first, second])] == [
        CPU,
        first,
        REFERENCE,
        second,
    ]


def test_an_operator_is_replaced_by_its_definition_only_if_nobody_claims_it():
    class Whole(tenure.Provider):
        name = "Whole"

        def refusal(self, node):
            return None

        def lower(self, nodes, draft):
            draft.define(nodes[0].outputs[0], draft.operand(nodes[0].inputs[0]))

    tenure.register_provider(Whole)
    proto = model("(float[2] x) => (y) { y = MeanVarianceNormalization<axes = [0]>(x) }")
    for providers, expected in [(None, [-1, 1]), (["Whole"], [2, 6])]:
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
