"""Reading .npz headers while other code parses Python."""

import ast
import gc

import numpy as np

import tenure
from tests.support import model


def test_a_header_is_read_though_a_collection_parses_python_in_its_midst(tmp_path, monkeypatch):
    np.savez(tmp_path / "new.npz", w=np.full(3, 2, np.float32))
    proto = model("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=np.ones(3, np.float32))
    evaluate, headers, thresholds = ast.literal_eval, [], gc.get_threshold()

    def parse(*_):
        ast.parse("0")

    def disturbed_every_other_time(header):
        headers.append(header)
        if len(headers) % 2 == 0:
            return evaluate(header)
        gc.callbacks.append(parse)
        gc.set_threshold(1)
        try:
            return evaluate(header)
        finally:
            gc.set_threshold(*thresholds)
            gc.callbacks.remove(parse)

    with tenure.InferenceSession(proto.SerializeToString()) as session:
        monkeypatch.setattr(ast, "literal_eval", disturbed_every_other_time)
        session.update_weights(tmp_path / "new.npz")
        assert headers
        assert session.run(None, {"x": np.ones(3, np.float32)})[0].tolist() == [2, 2, 2]
