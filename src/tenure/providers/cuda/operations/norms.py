"""Softmax and normalisation. PyTorch's kernels sum float16 and bfloat16 in float32.

In float32, all of ONNX's norms become `Normalize`. In the narrow types they stay as they are.
"""

from functools import partial

import onnx_ir as ir
from torch import Tensor
from torch.nn import functional

from tenure.core.sizes import Shape
from tenure.graph.facts import about, dtype, operands, shape
from tenure.providers.cuda.dtypes import FLOATS, wide_type, widened
from tenure.providers.cuda.operations.table import operation


@operation("Softmax", on=FLOATS, temporaries=1)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis)


@operation("LogSoftmax", on=FLOATS, temporaries=3)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    """Compute LogSoftmax without summing the peak's 1, which loses PyTorch the digits near 0."""
    peaks, places = widened(x).max(axis, keepdim=True)
    shifted = x - peaks
    others = shifted.exp().scatter(axis, places, 0).sum(axis, keepdim=True)
    return (shifted - others.log1p() + 0 * peaks).to(x.dtype)  # NaN if the peak is infinite


def _is_one_for_each_element(norm: ir.Node, parameter: Shape) -> bool:
    return parameter == shape(norm.outputs[0])[about(norm).geometry.axis :]


@operation(
    "tenure::Normalize",
    on=FLOATS,
    absorbs=["Mul", "Add"],
    takes=_is_one_for_each_element,
    temporaries=3,
)
def normalize(
    x: Tensor,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    centre: int,
) -> Tensor:
    if centre:
        return functional.layer_norm(x, x.shape[axis:], gain, bias, epsilon)
    result = functional.rms_norm(x, x.shape[axis:], gain, epsilon)
    return result if bias is None else result + bias


def _affine(x: Tensor, parameters: list[Tensor], axis: int, epsilon: float, centre: int) -> Tensor:
    """Normalise, scale and shift, with parameters of any shape that broadcasts."""
    norm = partial(normalize, axis=axis, epsilon=epsilon, centre=centre)
    if all((p.shape, p.dtype) == (x.shape[axis:], x.dtype) for p in parameters):
        return norm(x, *parameters)
    gain, *biases = parameters
    return sum(biases, norm(widened(x)) * gain).to(x.dtype)


@operation("LayerNormalization", on=FLOATS, temporaries=3)
def layer_normalization(
    x: Tensor, gain: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float
) -> Tensor:
    return _affine(x, [gain] if bias is None else [gain, bias], axis, epsilon, centre=1)


def _unless_alike(node: ir.Node) -> str | None:
    x, gain = operands(node)
    return None if dtype(x) == dtype(gain) else "its input and its scale differ in type"


@operation("RMSNormalization", on=FLOATS, refusal=_unless_alike, temporaries=3)
def rms_normalization(x: Tensor, gain: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return _affine(x, [gain], axis, epsilon, centre=0)


def _unless_spatial(node: ir.Node) -> str | None:
    return None if len(shape(node.outputs[0])) > 2 else "it has no spatial axis"


@operation("InstanceNormalization", on=FLOATS, refusal=_unless_spatial, temporaries=3)
def instance_normalization(x: Tensor, gain: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    per_channel = [parameter.reshape(-1, *[1] * (x.ndim - 2)) for parameter in (gain, bias)]
    return _affine(x, per_channel, 2, epsilon, centre=1)


@operation("GroupNormalization", on=FLOATS, temporaries=3)
def group_normalization(
    x: Tensor, gain: Tensor, bias: Tensor, *, num_groups: int, epsilon: float
) -> Tensor:
    """Normalise groups of channels. The parameters are per group before opset 21."""
    groups = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, -1)
    parameters = [parameter.reshape(num_groups, -1, 1) for parameter in (gain, bias)]
    return _affine(groups, parameters, 2, epsilon, centre=1).reshape(x.shape)


def _unless_inferring(node: ir.Node) -> str | None:
    return "it is set to train" if about(node).attributes.get("training_mode") else None


@operation("BatchNormalization", on=FLOATS, refusal=_unless_inferring)
def batch_normalization(x: Tensor, *parameters: Tensor, epsilon: float) -> Tensor:
    gain, bias, mean, variance = (p.to(wide_type(x.dtype)) for p in parameters)
    return functional.batch_norm(x, mean, variance, gain, bias, eps=epsilon)
