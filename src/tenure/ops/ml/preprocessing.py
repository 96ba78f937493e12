"""Selecting, filling in and scaling numeric features."""

import math
from collections.abc import Sequence

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import FLOAT32, FLOAT64, Array
from tenure.ops.arguments import check_rank
from tenure.ops.ml import DOMAIN
from tenure.ops.ml.tables import Floats, Ints, check_lengths
from tenure.ops.ml.tracing import apply, traceable
from tenure.ops.registry import reference


@traceable("ArrayFeatureExtractor")
def array_feature_extractor(x: Array, indices: Array) -> Array:
    check_rank("its input", x, at_least=1)
    picked = apply("Gather", x, indices.reshape(-1), axis=-1)
    return np.expand_dims(picked, 0) if x.ndim == 1 else picked


@reference("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Array, inputdimensions: Ints = ()) -> Array:
    """Join the inputs' rows, each cut or padded with zeros to its entry of `inputdimensions`."""
    check_lengths(len(inputs), "inputs", inputdimensions=inputdimensions)
    if min(inputdimensions) < 0:
        raise ValueError(f"inputdimensions {list(inputdimensions)} has a negative entry")
    matrices = [x.reshape(len(x), math.prod(x.shape[1:])) for x in map(np.atleast_2d, inputs)]
    if len({len(x) for x in matrices}) > 1:
        raise ValueError("its inputs must have the same number of rows")
    afford(shape := (len(matrices[0]), sum(inputdimensions)), FLOAT32)
    result, start = np.zeros(shape, FLOAT32), 0
    for x, width in zip(matrices, inputdimensions, strict=True):
        result[:, start : start + min(width, x.shape[1])] = x[:, :width]
        start += width
    return result


@traceable("Binarizer")
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return (_as_floats(x) > threshold).astype(x.dtype)


@traceable("Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    is_float = x.dtype.kind == "f"
    fill = imputed_value_floats if is_float else imputed_value_int64s
    replaced = replaced_value_float if is_float else replaced_value_int64
    if not fill:
        raise ValueError(f"it has no imputed values for an input of {x.dtype}")
    x = _fitting(x, fill)
    is_missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(is_missing, np.array(fill, x.dtype), x)


@traceable("Scaler")
def scaler(x: Array, *, offset: Floats = (), scale: Floats = ()) -> Array:
    x = _as_floats(_fitting(_fitting(x, offset), scale))
    result: Array = (x - np.array(offset or 0, x.dtype)) * np.array(scale or 1, x.dtype)
    return result.astype(FLOAT32)


@traceable("Normalizer", choices={"norm": ("MAX", "L1", "L2")})
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    """Divide each row by its norm, unless that is 0. MAX is the largest value, not magnitude."""
    x = x.astype(FLOAT32)
    if norm == "MAX":
        size = np.where(np.isnan(x), -np.inf, x).max(-1, keepdims=True)
    elif norm == "L1":
        size = abs(x).sum(-1, keepdims=True)
    else:
        size = np.sqrt((x * x).sum(-1, keepdims=True))
    result: Array = x / np.where(size == 0, 1, size)
    return result


@traceable("CDist", domain="com.microsoft", choices={"metric": ("sqeuclidean", "euclidean")})
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    """The distances between the rows of `a` and of `b`, by a matrix product as in onnxruntime."""
    products = apply("Gemm", a, b, alpha=-2.0, transB=1)
    squares: Array = np.maximum(products + (a * a).sum(1, keepdims=True) + (b * b).sum(1), 0)
    return np.sqrt(squares) if metric == "euclidean" else squares


def _as_floats(x: Array) -> Array:
    return x if x.dtype == FLOAT64 else x.astype(FLOAT32)


def _fitting(x: Array, parameters: Sequence[object]) -> Array:
    """Return `x`, checked against a list with one entry per feature, or one for all."""
    return apply("tenure::Features", x, count=len(parameters)) if len(parameters) > 1 else x
