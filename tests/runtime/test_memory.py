import signal
import subprocess
import sys

import numpy as np
import pytest

import tenure
from tenure.runtime import memory
from tenure.runtime.plan import Temporary
from tests.support import model


@pytest.mark.parametrize(("offset", "status"), [(99, 0), (100, -signal.SIGSEGV)])
def test_a_fenced_buffer_ends_at_a_guard_page(offset, status):
    script = f"""
import ctypes
from tenure.runtime.memory import fenced
buffer = fenced(100)
assert ctypes.string_at(buffer.ctypes.data + {offset}, 1) == b"\\xff"
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == status


def test_a_block_grows_at_once_and_shrinks_after_a_while():
    block = memory.Block()
    assert block.carve([100, 64 << 20])[1].ctypes.data % memory.ALIGNMENT == 0
    assert block.carve([100])[0].base.size > 64 << 20
    assert [block.wants_to_shrink() for _ in range(17)] == [False] * 16 + [True]
    assert block.carve([100])[0].base.size < 4096


def test_a_long_chain_needs_two_slots():
    layers = " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(10))
    proto = model(f"(float[N, 4] v0) => (v10) {{ {layers} }}", w=np.eye(4, dtype=np.float32))
    with tenure.InferenceSession(proto) as session:
        assert len({b.slot for b in session.plan.buffers if isinstance(b, Temporary)}) == 2
