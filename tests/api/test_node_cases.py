"""ONNX's own node cases, through whole sessions in the checked mode."""

import onnx
import pytest

from tests.ops.cases import assert_matches, function_cases, node_cases
from tests.support import checked_session

# The hundreds of expanded attention graphs are much alike, and each compiles a dozen kernels.
CASES = [
    case
    for number, case in enumerate((*node_cases(), *function_cases()))
    if "attention" not in case.name or number % 8 == 0
]


def with_integers_as_weights(case):
    """Axes, shapes and pads are fed in these cases, but constant in real models."""
    (feeds, _), model = case.data_sets[0], onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in case.model.graph.input[1:]:
        if feeds[value.name].dtype == "int64":
            model.graph.input.remove(value)
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(feeds[value.name], value.name)
            )
    return model


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    feeds, expected = case.data_sets[0]
    frozen = with_integers_as_weights(case)
    for model in [case.model] if frozen == case.model else [case.model, frozen]:
        with checked_session(model) as session:
            needed = {value.name: feeds[value.name] for value in session.get_inputs()}
            assert_matches(case, session.run(None, needed), expected)
