"""Opens a session on a model's file, and warms it up."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

import tenure
from tenure.serve.settings import Providers, Split
from tenure.serve.signature import Signature
from tenure.serve.tensors import DTYPES

Shapes: TypeAlias = Mapping[str, Sequence[int]]

_WARM_UP_S = 5.0
_MAX_WARM_UP_ELEMENTS = 1 << 25


class LoadRequest(NamedTuple):
    """The arguments of a load, as plain data that can be sent to a child process."""

    path: Path
    threads: int
    providers: Providers
    memory_limit: int | None
    shapes: Shapes  # the input shapes of the model's latest request, if any


def load(
    request: LoadRequest, cluster: tenure.Cluster | None = None, split: Split | None = None
) -> tuple[tenure.InferenceSession, Signature]:
    options = tenure.SessionOptions()
    options.intra_op_num_threads = request.threads
    providers = [(name, dict(settings)) for name, settings in request.providers] or None
    session = tenure.InferenceSession(
        request.path,
        options,
        providers,
        context=cluster,
        split=split,
        memory_limit=request.memory_limit,
        enable_fallback=False,
    )
    try:
        signature = Signature.of(session)
        _warm_up(session, signature, request.shapes)
    except BaseException:
        session.close(cancel=True)
        raise
    return session, signature


def _warm_up(session: tenure.InferenceSession, signature: Signature, shapes: Shapes) -> None:
    """Page in the weights, and build the plan that such shapes need.

    A sound model may well refuse made-up inputs, so a failure says nothing about it.
    """
    ports = signature.inputs
    shapes = {name: shapes.get(name, [*map(abs, port.shape)]) for name, port in ports.items()}
    if sum(math.prod(filter(None, shape)) for shape in shapes.values()) > _MAX_WARM_UP_ELEMENTS:
        return
    with suppress(tenure.errors.Error, MemoryError):
        feeds = {
            name: np.full(
                shapes[name], "1" if port.datatype == "BYTES" else 1, DTYPES[port.datatype]
            )
            for name, port in ports.items()
        }
        session.run(None, feeds, timeout=_WARM_UP_S)
