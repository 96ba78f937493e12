import json

import pytest


def test_a_provider_is_chosen_by_its_short_or_full_name(cli, adder):
    assert "ReferenceExecutionProvider" not in cli("inspect", adder).out
    for name in ("reference", "ReferenceExecutionProvider"):
        assert "CPUExecutionProvider" not in cli("inspect", adder, "--provider", name).out


@pytest.mark.full
def test_cuda_runs_on_pytorchs_cpu_device(cli, adder):
    assert "Compute on GPU:0" in cli("inspect", adder, "--provider", "cuda,torch_device=cpu").out


def test_the_timed_process_gets_the_provider(cli, adder):
    outcome = cli("bench", adder, "--provider=reference", "--runs=1", "--profile", "--json")
    assert [step["action"] for step in json.loads(outcome.out)["steps"]] == ["Add", "Neg"]


@pytest.mark.parametrize("command", ["run", "check", "inspect"])
def test_a_provider_that_fails_is_not_replaced(cli, adder, command):
    assert "abacus" in cli(command, adder, "--provider", "cpu,vector_unit=abacus").error


@pytest.mark.parametrize(
    ("providers", "message"),
    [
        (["tpu"], "no provider 'tpu', only"),
        (["cpu", "CPU"], "given twice"),
        (["cpu,reference"], "NAME,KEY=VALUE"),
        (["cuda,device_id=255"], "'CUDAExecutionProvider' is not available: "),
        (["cuda,device_id=first"], "device_id"),
    ],
)
def test_a_bad_provider_is_explained(cli, adder, providers, message):
    assert message in cli("run", adder, *(f"--provider={name}" for name in providers)).error
