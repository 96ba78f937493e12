"""Scripts, which describe a GPU region as plain data, and their interpreter."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import torch

from tenure.core.dtypes import Array, DType
from tenure.core.errors import Error
from tenure.core.sizes import Expr, Shape
from tenure.plan.steps import Origin
from tenure.providers.cuda import queue
from tenure.providers.cuda.dtypes import to_torch
from tenure.providers.cuda.gpu import Gpu, GpuArray
from tenure.providers.cuda.operations import OPERATIONS

_REMEMBERED_SIZES = 16


class Instruction(NamedTuple):
    """An operation on numbered registers. Sizes in `shapes` and `keywords` may be symbolic."""

    origin: Origin
    operation: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    dtype: DType
    shapes: tuple[Shape, ...]
    keywords: Mapping[str, Any]
    spent: tuple[int, ...] = ()  # registers that nothing reads afterwards


class Script(NamedTuple):
    """A region's instructions. Input 0 holds the `sizes`, and the rest fill the first registers."""

    sizes: tuple[Expr, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]


def map_sizes(plain: Any, replace: Callable[[Expr], Any]) -> Any:
    """Copy plain data, replacing every symbolic size at any depth."""
    match plain:
        case Expr():
            return replace(plain)
        case dict():
            return {name: map_sizes(item, replace) for name, item in plain.items()}
        case tuple() | list():
            return getattr(plain, "_make", tuple)(map_sizes(item, replace) for item in plain)
    return plain


class Interpreter:
    """A callable that runs a script on a GPU. Any number of threads may call it at once."""

    def __init__(self, script: Script, gpu: Gpu) -> None:
        self._script, self._gpu = script, gpu
        self._bind = lru_cache(_REMEMBERED_SIZES)(partial(_bind, script, gpu))

    def __call__(self, inputs: Sequence[Any]) -> list[GpuArray]:
        sizes: Array = inputs[0]
        calls, peak_bytes = self._bind(*sizes.tolist())
        registers = dict(enumerate(array.tensor for array in inputs[1:]))
        try:
            with self._gpu.working(peak_bytes):
                for instruction, call in zip(self._script.instructions, calls, strict=True):
                    _execute(instruction, call, registers)
                return [self._gpu.adopt(registers[number]) for number in self._script.outputs]
        finally:
            registers.clear()  # now, even if a traceback keeps this frame


def _execute(
    instruction: Instruction, call: Callable[..., Any], registers: dict[int, torch.Tensor]
) -> None:
    try:
        results = call(*(None if n is None else registers[n] for n in instruction.inputs))
    except Error as error:
        raise type(error)(f"{instruction.origin}: {error.detail}") from None
    except RuntimeError as error:
        traceback.clear_frames(error.__traceback__)  # the frames hold tensors
        raise queue.device_error(error, f"on the GPU, {instruction.origin}") from error
    several = isinstance(results, tuple | list)
    registers.update(zip(instruction.outputs, results if several else [results], strict=True))
    for number in instruction.spent:
        del registers[number]


def _bind(script: Script, gpu: Gpu, *sizes: int) -> tuple[list[Callable[..., Any]], int]:
    """Bind a call for each instruction, and count the most bytes that are alive at once."""
    known = dict(zip(script.sizes, sizes, strict=True))
    calls: list[Callable[..., Any]] = []
    alive: dict[int, int] = {}
    peak_bytes = 0
    for symbolic in script.instructions:
        shapes, keywords = map_sizes((symbolic.shapes, symbolic.keywords), known.__getitem__)
        operation, dtype = OPERATIONS[symbolic.operation], to_torch(symbolic.dtype)
        if all(0 in shape for shape in shapes):  # many of PyTorch's kernels refuse empty tensors
            call = partial(_empty, shapes, dtype, gpu.place)
        else:
            call = operation.bind(keywords, gpu=gpu, shape=shapes[0], shapes=shapes, dtype=dtype)
            if operation.temporaries and gpu.options.memory_limit is not None:
                call = partial(_with_temporaries, call, operation.temporaries, shapes[0], gpu)
        calls.append(call)
        for number, shape in zip(symbolic.outputs, shapes, strict=True):
            alive[number] = prod(shape) * dtype.itemsize
        peak_bytes = max(peak_bytes, sum(alive.values()))
        for number in symbolic.spent:
            alive.pop(number, None)
    return calls, peak_bytes


def _with_temporaries(
    call: Callable[..., Any],
    count: int,
    shape: tuple[int, ...],
    gpu: Gpu,
    *inputs: torch.Tensor | None,
) -> Any:
    tensors = [x for x in inputs if x is not None]
    elements = max([prod(shape), *(x.numel() for x in tensors)])
    itemsize = max([torch.float32.itemsize, *(x.itemsize for x in tensors)])
    with gpu.reserving(count * elements * itemsize):
        return call(*inputs)


def _empty(
    shapes: Sequence[tuple[int, ...]], dtype: torch.dtype, place: torch.device, *_: object
) -> list[torch.Tensor]:
    return [torch.empty(shape, dtype=dtype, device=place) for shape in shapes]
