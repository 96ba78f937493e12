import numpy as np

import tenure
from tests.support import model

TEXT = """(int64 n, float[M, 64] x) => (y) {
    y = Loop(n, "", x) <body = g (int64 i, bool c, float[] v) => (bool c, float[] next) {
        next = MatMul(v, w)
    }>
}"""


def test_a_step_in_a_loop_counts_every_iteration():
    with tenure.InferenceSession(model(TEXT, w=np.eye(64, dtype=np.float32))) as session:
        feeds = {"n": np.array(3), "x": np.ones((10, 64), np.float32)}
        loop, product = tenure.time_steps(session, feeds, runs=3)
    assert (loop.step.action, loop.flops, loop.share_of_peak) == ("Loop", 0, 0)
    assert (product.step.action, product.flops) == ("matmul", 3 * 2 * 10 * 64 * 64)
    assert 0 < product.seconds < loop.seconds
    assert product.share_of_peak > 0
