"""Lowering of ExtendCache, which appends to a decoder's key-value cache."""

import onnx_ir as ir

from tenure.core.errors import InvalidArgument
from tenure.core.sizes import minimum
from tenure.graph.facts import about
from tenure.plan.steps import FAULT_VALUE, Fault
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.kernels.caches import extend_cache
from tenure.providers.cpu.lowering.launcher import Launcher, as_bits
from tenure.providers.cpu.lowering.table import lowers


@lowers("tenure::ExtendCache")
def lower_extend_cache(node: ir.Node, launcher: Launcher) -> None:
    past, new, lasts = (launcher.view(node, position) for position in range(3))
    out = launcher.output()
    most = minimum(about(node).geometry.length, past.shape[2] + new.shape[2]) - 1
    block, tasks = cut(out.shape)
    subject = f"{about(node).origins[-1]}: seqlens_k holds "
    fault = Fault(InvalidArgument, (subject, FAULT_VALUE, ", but must lie in [0, ", most, "]"))
    launch = extend_cache(as_bits(out), as_bits(past), as_bits(new), lasts, most, block)
    launcher.launch(launch, tasks, fault)
