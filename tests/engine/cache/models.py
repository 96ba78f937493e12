"""Small models whose answers are exact."""

import numpy as np
import onnx

import tenure
from tests.support import model, options, whole

X = {"x": whole(np.random.default_rng(0), 3, 16)}
EXTERNAL = {"save_as_external_data": True, "location": "data", "size_threshold": 0}


def weight(seed):
    return whole(np.random.default_rng(seed), 16, 16)


def layer(seed=1):
    return model(
        "(float[n, 16] x) => (float[n, 16] y) {h = MatMul(x, w) y = Relu(h)}", w=weight(seed)
    )


def right(seed=1):
    return np.maximum(X["x"] @ weight(seed), 0)


def saved(proto, path, **settings):
    onnx.save(proto, path, **settings)
    return path


def cached_session(source, sess_options=None, **keywords):
    """A session that is cached even if its model is in memory."""
    sess_options = sess_options or options()
    sess_options.add_session_config_entry("tenure.cache_in_memory_models", "1")
    return tenure.InferenceSession(source, sess_options, **keywords)


def answer(source, *arguments, feeds=X, **keywords):
    with cached_session(source, *arguments, **keywords) as session:
        return session.run(None, feeds)[0]


def assert_right(source, seed=1):
    np.testing.assert_array_equal(answer(source), right(seed), strict=True)
