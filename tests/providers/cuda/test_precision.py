"""Products get the session's precision, and the application keeps its own."""

import threading
from contextlib import suppress

import numpy as np
import pytest

import tenure
from tests.support import CUDA, model

pytestmark = pytest.mark.usefixtures("torch_device")

# Ways in which an application may have set PyTorch up.
APPLICATIONS = [
    "pass",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'ieee'",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.fp32_precision = 'ieee'",
]
GETTERS = [
    "torch.backends.cuda.matmul.fp32_precision",
    "torch.backends.mkldnn.matmul.fp32_precision",
    "torch.backends.cudnn.conv.fp32_precision",
    "torch.backends.cuda.matmul.allow_tf32",
    "torch.backends.cudnn.allow_tf32",
    "torch.get_float32_matmul_precision()",
]


@pytest.fixture
def torch():
    import torch

    yield torch
    torch.set_float32_matmul_precision("highest")
    for switch in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        switch.fp32_precision = "none"


def readable(torch):
    """The value of each getter that does not raise."""
    found = {}
    for getter in GETTERS:
        with suppress(RuntimeError):
            found[getter] = eval(getter, {"torch": torch})
    return found


def inherited(torch):
    """What the getters give as the application changes the setting that others may inherit."""
    own, found = torch.backends.fp32_precision, []
    for setting in ("tf32", "ieee", own):
        torch.backends.fp32_precision = setting
        found.append(readable(torch))
    return found


def during_a_product(monkeypatch, torch, look, dtype="float", **options):
    """What `look` gives at the moment when a run queues its product."""
    proto = model(f"({dtype}[2, 2] x) => (y) {{ y = MatMul(x, x) }}")
    seen = []
    with tenure.InferenceSession(proto, providers=[(CUDA, options)]) as session:
        monkeypatch.setattr(
            torch.Tensor, "__matmul__", lambda a, b: seen.append(look()) or torch.matmul(a, b)
        )
        assert session.run(None, {"x": [[1, 2], [3, 4]]})[0].tolist() == [[7, 10], [15, 22]]
    (only,) = seen
    return only


@pytest.mark.parametrize("use_tf32", [False, True])
@pytest.mark.parametrize("application", APPLICATIONS)
def test_tf32_is_the_sessions_choice_alone(monkeypatch, torch, application, use_tf32):
    exec(application, {"torch": torch})
    before = inherited(torch)
    during = during_a_product(monkeypatch, torch, lambda: readable(torch), use_tf32=use_tf32)
    assert (during[GETTERS[0]] == "tf32") == use_tf32
    assert during.keys() >= before[-1].keys()
    assert inherited(torch) == before


@pytest.mark.parametrize(("dtype", "short"), [("float16", "fp16"), ("bfloat16", "bf16")])
def test_narrow_products_are_summed_in_float32(monkeypatch, torch, dtype, short):
    def look():
        return getattr(torch.backends.cuda.matmul, f"allow_{short}_reduced_precision_reduction")

    assert during_a_product(monkeypatch, torch, look, dtype) is False
    assert look() is True


def test_a_step_that_waits_for_its_gpu_holds_up_no_other_session(monkeypatch):
    from tenure.providers.cuda.operations import indexing

    gather = model("(float[2, 2] x, int64[1] i) => (y) { p = MatMul(x, x)  y = Gather(p, i) }")
    square = model("(float[2, 2] x) => (y) { y = MatMul(x, x) }")
    x, finished, checked = np.eye(2, dtype=np.float32), [], indexing._checked

    def while_waiting(*given):
        thread = threading.Thread(target=other.run, args=(None, {"x": x}))
        thread.start()
        thread.join(30)
        finished.append(not thread.is_alive())
        return checked(*given)

    monkeypatch.setattr(indexing, "_checked", while_waiting)
    with (
        tenure.InferenceSession(gather, providers=[CUDA]) as session,
        tenure.InferenceSession(square, providers=[CUDA]) as other,
    ):
        session.run(None, {"x": x, "i": [0]})
    assert finished == [True]
