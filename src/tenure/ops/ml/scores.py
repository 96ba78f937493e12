"""Turning a model's raw scores, which are (rows, columns), into labels and final scores."""

import math

import numpy as np

from tenure.core.dtypes import FLOAT32, INT64, Array
from tenure.ops.ml.tables import Floats, check_lengths
from tenure.ops.ml.tracing import apply

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in TreeEnsemble's order
TRANSFORM_CHOICES = {"post_transform": TRANSFORMS}


def plus(scores: Array, columns: int, **named: Floats | Array) -> Array:
    """Add an attribute that has an entry for each column, or none."""
    (offsets,) = named.values()
    if len(offsets):
        check_lengths(columns, "scores", **named)
        scores = scores + np.array(offsets, scores.dtype)
    return scores


def transformed(scores: Array, transform: str, columns: int) -> Array:
    """Apply a `post_transform`. As in onnxruntime, only PROBIT changes a single column."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or columns == 1:
        return scores
    if transform == "LOGISTIC":
        return apply("Sigmoid", scores)
    if transform == "SOFTMAX_ZERO":
        scores = np.where(abs(scores) > 1e-7, scores, -np.inf)
    return apply("Softmax", scores, axis=1)


def both_classes(score: Array, transform: str, *, is_share: bool) -> Array:
    """The final scores of two classes, from the second's: a probability, or else a margin."""
    total = 1 if is_share and transform != "LOGISTIC" else 0
    scores = score * np.array([-1, 1], score.dtype) + np.array([total, 0], score.dtype)
    return scores if transform.startswith("SOFTMAX") else transformed(scores, transform, 2)


def best_label(labels: Array, scores: Array) -> Array:
    """The label of each row's highest score. The first of equal scores wins."""
    return apply("Gather", labels, apply("ArgMax", scores, axis=1, keepdims=0))


def either_label(labels: Array, is_second: Array) -> Array:
    if labels.dtype == INT64:
        return np.where(is_second, labels[1:], labels[:1]).reshape(-1)
    return apply("Gather", labels, is_second.astype(INT64).reshape(-1))


def _probit(p: Array) -> Array:
    """The probit function by Winitzki's approximation, good to 0.2%, as in onnxruntime."""
    x, a = 2 * p.astype(FLOAT32) - 1, 0.147
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    result: Array = np.sign(x) * np.sqrt(2 * (np.sqrt(middle * middle - log / a) - middle))
    return result.astype(p.dtype)
