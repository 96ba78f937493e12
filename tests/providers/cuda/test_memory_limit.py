"""`gpu_mem_limit` covers what an operation holds while it computes."""

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.providers.cuda.test_attention import attention
from tests.providers.cuda.test_operators import NARROW_CASES
from tests.support import CUDA, model, normal

pytestmark = pytest.mark.usefixtures("torch_device")

BODIES = [
    *NARROW_CASES.values(),
    "y = LogSoftmax(x)",
    "y = PRelu(x, row)",
    "y = HardSigmoid(x)",
    "y = Sum(x, x, x)",
    "y = Max(x, row, half)",
    "y = Pow(x, one)",
    "y = ReduceL2(x, last)",
    "y = MaxPool<kernel_shape = [2], pads = [0, 1]>(x)",
    "t = Unsqueeze(x, second)  k = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(t, k)",
    "i = Cast<to = 6>(x)  j = Abs(i)  n = Cast<to = 6>(last)  d = Sub(j, n)  y = Div(i, d)",
]


def limited(proto, nbytes):
    return tenure.InferenceSession(proto, providers=[(CUDA, {"gpu_mem_limit": nbytes})])


def peak_bytes(session, feeds):
    """The most that PyTorch's operators held at once in a run, by the storage of their results."""
    from torch import Tensor
    from torch.multiprocessing.reductions import StorageWeakRef
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    made, totals = {}, []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _, args, kwargs):
            results = operator(*args, **kwargs)
            if not operator.is_view:
                for x in (x for x in tree_leaves(results) if isinstance(x, Tensor)):
                    made[StorageWeakRef(x.untyped_storage())] = x.untyped_storage().nbytes()
                totals.append(sum(size for key, size in made.items() if not key.expired()))
            return results

    with Counting():
        session.run(None, feeds)
    return max(totals)


@pytest.mark.parametrize("body", BODIES)
def test_a_limit_below_a_runs_peak_refuses_it(body):
    rng = np.random.default_rng(0)
    arrays = {"row": normal(rng, 64), "each": normal(rng, 4), "filters": normal(rng, 4, 4, 3)}
    arrays |= {"root2": np.array(2**0.5), "unit": np.array(1), "half": np.array(0.5)}
    weights = {name: array.astype(np.float16) for name, array in arrays.items()}
    text = f"(float16[N, 4, 64] x) => (y) {{ {body} }}"
    proto = model(text, 23, one=1, last=[-1], second=[1], **weights)
    feeds = {"x": normal(rng, 32, 4, 64).astype(np.float16)}
    with limited(proto, 2**30) as session:
        peak = peak_bytes(session, feeds)
    with limited(proto, peak * 9 // 10) as session, pytest.raises(errors.ResourceExhausted):
        session.run(None, feeds)
    with limited(proto, peak * 4) as session:
        session.run(None, feeds)


def test_the_scores_of_attention_count_only_if_it_is_not_fused():
    proto, feeds = attention(q=(8, 1024, 8), k=(8, 8, 1024), v=(8, 1024, 8), mask=(1024,))
    with limited(proto, 4 << 20) as session:
        assert peak_bytes(session, feeds) < 4 << 20
        feeds["mask"][:] = -np.inf
        with pytest.raises(errors.ResourceExhausted, match="gpu_mem_limit"):
            session.run(None, feeds)


def test_the_windows_of_a_convolution_count():
    proto = model("(float[1, 1, N] x) => (y) { y = Conv(x, w) }", w=np.ones((1, 1, 1000), "f"))
    with limited(proto, 1 << 20) as session, pytest.raises(errors.ResourceExhausted):
        session.run(None, {"x": np.ones((1, 1, 2000), np.float32)})
