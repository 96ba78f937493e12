"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from tenure.core.sizes import Shape
from tenure.graph.facts import about, shape
from tenure.providers.cuda.dtypes import FLOATS, widened
from tenure.providers.cuda.gpu import Gpu
from tenure.providers.cuda.operations.table import operation

Slides = Sequence[Any]  # each a `Slide`, whose sizes are plain by now


def _unless_few_axes(node: ir.Node) -> str | None:
    return None if 1 <= len(about(node).geometry.slides) <= 3 else "it has over three spatial axes"


def _of_rank(name: str, slides: Slides) -> Any:
    return getattr(functional, f"{name}{len(slides)}d")


def _field(slides: Slides, name: str) -> list[int]:
    return [getattr(slide, name) for slide in slides]


def _reach(slide: Any) -> int:
    """The distance from the start of the first window to the end of the last."""
    return int((slide.windows - 1) * slide.stride + (slide.taps - 1) * slide.dilation + 1)


def _is_even(x: Tensor, slides: Slides) -> bool:
    """Whether PyTorch, which pads both ends alike, would find the same windows."""
    return all(
        length and 0 <= length + 2 * slide.before - _reach(slide) < slide.stride
        for length, slide in zip(x.shape[2:], slides, strict=True)
    )


def _padded(x: Tensor, slides: Slides, fill: float) -> Tensor:
    """Pad `x` so that every window lies inside it."""
    ends = [
        (slide.before, max(_reach(slide) - slide.before - length, 0))
        for length, slide in zip(x.shape[2:], slides, strict=True)
    ]
    return functional.pad(x, [width for pair in reversed(ends) for width in pair], value=fill)


def _padded_size(x: Tensor, slides: Slides) -> int:
    axes = zip(x.shape[2:], slides, strict=True)
    return math.prod((*x.shape[:2], *(max(_reach(s), s.before + length) for length, s in axes)))


def _is_one_for_each_filter(convolution: ir.Node, bias: Shape) -> bool:
    result = shape(convolution.outputs[0])
    each = result[1], *[1] * (len(result) - 2)
    return len(convolution.inputs) == 2 and bias == each


@operation(
    "Conv", on=FLOATS, refusal=_unless_few_axes, absorbs=["Add"], takes=_is_one_for_each_filter
)
def convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    slides: Slides,
    group: int,
    shape: tuple[int, ...],
    gpu: Gpu,
) -> Tensor:
    """Convolve by gathering each image's windows for a product, or with a depthwise kernel.

    cuDNN is used only on request. It may choose Winograd's algorithm or an FFT, which let values
    leak out of their window, and PyTorch has no way to rule those out.
    """
    if not weights.numel():  # there are no channels to sum
        zeros = x.new_zeros(shape)
        return zeros if bias is None else zeros + bias.reshape(-1, *[1] * len(slides))
    even = _is_even(x, slides)
    options = gpu.options
    # The windows of one image, a padded and a row-major input, and the groups' separate results.
    is_depthwise = 1 < group == x.shape[1]
    windows = 0 if is_depthwise else math.prod((*weights.shape[1:], *shape[2:]))
    copies = x.numel() + (0 if even else _padded_size(x, slides)) + math.prod(shape)
    with gpu.reserving((windows + copies) * x.itemsize), gpu.precision(x.dtype):
        # Unlike `conv2d`, this takes cuDNN's settings for one call, and not from the process.
        return torch._convolution(  # noqa: SLF001
            x if even else _padded(x, slides, 0),
            weights,
            None if bias is None else bias.flatten(),
            stride=_field(slides, "stride"),
            padding=_field(slides, "before") if even else [0] * len(slides),
            dilation=_field(slides, "dilation"),
            transposed=False,
            output_padding=[0] * len(slides),
            groups=group,
            benchmark=False,
            deterministic=False,
            cudnn_enabled=options.use_cudnn,
            allow_tf32=options.use_tf32,
        )


@operation("MaxPool", on=FLOATS, refusal=_unless_few_axes, temporaries=3)
def max_pool(x: Tensor, *, slides: Slides) -> Tensor:
    native = _is_even(x, slides) and all(slide.before <= slide.taps // 2 for slide in slides)
    return _of_rank("max_pool", slides)(
        x if native else _padded(x, slides, -math.inf),
        _field(slides, "taps"),
        _field(slides, "stride"),
        _field(slides, "before") if native else 0,
        _field(slides, "dilation"),
    )


def _average_refusal(node: ir.Node) -> str | None:
    dilated = any(slide.dilation > 1 for slide in about(node).geometry.slides)
    return "PyTorch does not average over dilated windows" if dilated else _unless_few_axes(node)


@operation("AveragePool", on=FLOATS, refusal=_average_refusal, temporaries=5)
def average_pool(x: Tensor, *, slides: Slides, count_include_pad: int) -> Tensor:
    def means(tensor: Tensor, slides: Slides) -> Tensor:
        pool = _of_rank("avg_pool", slides)
        return pool(_padded(tensor, slides, 0), _field(slides, "taps"), _field(slides, "stride"))

    wide = widened(x)
    if count_include_pad:  # but not what `ceil_mode` puts past the padding
        lengths = (n + s.before + s.after for n, s in zip(x.shape[2:], slides, strict=True))
        counted = means(wide.new_ones(1, 1, *lengths), [s._replace(before=0) for s in slides])
    else:
        counted = means(wide.new_ones(1, 1, *x.shape[2:]), slides)
    return (means(wide, slides) / counted).to(x.dtype)
