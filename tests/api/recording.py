"""A provider that runs Sin and Cos in private steps, and writes down every call that it gets."""

from contextlib import contextmanager

import numpy as np

import tenure
from tests.support import model

WAVE = model(
    "(float[N] x) => (float[N] y) { a = Add(x, w)  s = Sin(a)  c = Cos(s)  y = Neg(c) }", w=1.0
)
FEEDS = {"x": np.linspace(0, 1, 50_000, dtype=np.float32)}
EXPECTED = -np.cos(np.sin(FEEDS["x"] + 1))


def recording_provider(name, record, *, apart=False, **hooks):
    """`hooks` are called just after the call of the same name is recorded.

    It claims its nodes as one set, unless `apart`.
    """

    def note(call):
        record(call)
        hooks.get(call, lambda: None)()

    class Recording(tenure.Provider):
        def __init__(self, options):
            super().__init__(options)
            note("open")

        def refusal(self, node):
            return None if node.op_type in ("Sin", "Cos") else "it is no wave"

        def claim(self, nodes):
            note("claim")
            singles = super().claim(nodes)
            return singles if apart else [[node for (node,) in singles]]

        def lower(self, nodes, draft):
            note("lower")
            names = [node.op_type.lower() for node in nodes]
            draft.add_private(names, nodes[0].inputs, nodes[-1].outputs)

        @contextmanager
        def load(self, step):
            def run(inputs):
                note("run")
                for function in step.payload:
                    inputs = [getattr(np, function)(*inputs)]
                return inputs

            note("load")
            try:
                yield run
            finally:
                note("unload")

        def close(self):
            note("close")

    Recording.name = name
    tenure.register_provider(Recording)
    return name
