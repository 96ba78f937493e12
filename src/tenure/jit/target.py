"""The CPU that code is generated for, and the shape of its vectors."""

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

# Float32 lanes per vector, and vector registers.
VECTOR_UNITS = {"sse": (4, 16), "avx2": (8, 16), "avx512": (16, 32), "neon": (4, 32)}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int
    registers: int

    def shaped_like(self, unit: str) -> "Target":
        """The kernels that another vector unit would get, as code that this CPU can run."""
        lanes, registers = VECTOR_UNITS[unit]
        return replace(self, lanes=lanes, registers=registers)


def describe(triple: str, cpu: str, features: str) -> Target:
    """`features` is in LLVM's notation, such as "+avx2,+fma"."""
    present = features.split(",")
    if triple.startswith(("aarch64", "arm64")):
        unit = "neon"
    elif "+avx512f" in present:
        unit = "avx512"
    else:
        unit = "avx2" if "+avx" in present else "sse"
    return Target(triple, cpu, features, *VECTOR_UNITS[unit])


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
