"""onnxruntime's `IOBinding`: inputs and outputs that stay bound from one run to the next."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tenure.api.options import RunOptions
from tenure.api.statuses import BindingFailed
from tenure.api.values import OrtValue, at_address, check_device
from tenure.core.errors import Closed, Error

if TYPE_CHECKING:
    from tenure.api.session import InferenceSession


class IOBinding:
    """It keeps its session and its values alive. Each run reads the inputs afresh."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        ports = *session.get_inputs(), *session.get_overridable_initializers()
        self._input_names = [port.name for port in ports]
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}  # None where each run allocates
        self._results: dict[str, OrtValue] = {}  # what the last run allocated

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise BindingFailed(f"the model has no input {name!r}, only {self._input_names}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, at_address(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run allocates the output anew."""
        check_device(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, at_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not ortvalue.numpy().flags.writeable:
            raise BindingFailed(f"output {name!r} cannot be bound to a read-only array")
        self._bind_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order of binding. One that no run has allocated yet holds no value."""
        return [
            target or self._results.get(name) or OrtValue()
            for name, target in self._targets.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        if pending := [n for n, t in self._targets.items() if not (t or n in self._results)]:
            raise BindingFailed(f"no run has computed the outputs {pending} yet")
        return [copy.deepcopy(value._content) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._results = {}, {}

    def synchronize_inputs(self) -> None:
        """The CPU's memory needs no waiting for."""

    def synchronize_outputs(self) -> None:
        """A run returns only once its outputs are complete."""

    def _bind_output(self, name: str, target: OrtValue | None) -> None:
        self._targets[name] = target
        self._results.pop(name, None)

    def _run(self, run_options: RunOptions | None) -> None:
        """No output changes unless all of them can."""
        targets = dict(self._targets)
        if not targets:
            raise BindingFailed("no output is bound")
        try:
            values = self._session.run_with_ort_values([*targets], {**self._inputs}, run_options)
        except Closed:
            raise
        except Error as error:
            raise BindingFailed(f"Error in execution: {error}") from error
        results = dict(zip(targets, values, strict=True))
        copies = [(n, t.numpy(), results.pop(n).numpy()) for n, t in targets.items() if t]
        for name, target, result in copies:
            if (target.dtype, target.shape) != (result.dtype, result.shape):
                raise BindingFailed(
                    f"output {name!r} is {result.dtype} of shape {result.shape}, "
                    f"but is bound to {target.dtype} of shape {target.shape}"
                )
        for _, target, result in copies:
            np.copyto(target, result)
        self._results = results
