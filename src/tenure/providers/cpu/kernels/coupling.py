"""Multiclass probabilities from pairwise ones, in the same steps as `ops/ml/svm.py`."""

from tenure.jit.language import (
    Index,
    Pointer,
    Task,
    Tensor,
    Value,
    Variable,
    kernel,
    loop,
    maximum,
    minimum,
    repeat,
)
from tenure.ops.ml.svm import MAX_SWEEPS, MIN_ODDS, TOLERANCE
from tenure.providers.cpu.kernels.blocks import portion


@kernel
def couple(
    task: Task, out: Tensor, odds: Tensor, scratch: Tensor, height: Index, *, classes: int
) -> None:
    """Turn pairwise `odds` into class probabilities. Scratch holds a vector and a matrix."""
    qp = scratch[task.thread].start
    q = Tensor(qp + classes, (classes, classes), (classes, 1))
    for row in loop(*portion(task.index, height, out.shape[0])):
        for i in loop(classes):
            out[row].start[i], q[i].start[i] = 1 / classes, 0.0
        pair = Variable(0)
        for i in loop(classes):
            for j in loop(i + 1, classes):
                win = minimum(maximum(odds[row, pair.value].item(), MIN_ODDS), 1 - MIN_ODDS)
                loss = 1 - win
                q[i].start[j] = q[j].start[i] = -win * loss
                q[i].start[i] += loss * loss
                q[j].start[j] += win * win
                pair.value += 1
        _solve(out[row].start, q, qp, classes)


def _solve(p: Pointer, q: Tensor, qp: Pointer, classes: int) -> None:
    sweeps = Variable(0)
    with repeat() as leave_if:
        for i in loop(classes):
            qp[i] = _dot(q[i].start, p, classes)
        mean, settled = _dot(p, qp, classes), Variable(True)
        for i in loop(classes):
            settled.value &= abs(qp[i] - mean) < TOLERANCE / classes
        leave_if(settled.value | (sweeps.value == MAX_SWEEPS))
        sweeps.value += 1
        for i in loop(classes):
            step = (_dot(p, qp, classes) - qp[i]) / q[i, i].item()
            p[i] += step
            for j in loop(classes):
                p[j] /= 1 + step
                qp[j] = (qp[j] + step * q[i, j].item()) / (1 + step)


def _dot(a: Pointer, b: Pointer, length: int) -> Value:
    total = Variable(0.0)
    for i in loop(length):
        total.value += a[i] * b[i]
    return total.value
