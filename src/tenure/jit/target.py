"""The CPU that code is generated for, and the shape of its vectors."""

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

# Float32 lanes per vector, and vector registers.
VECTOR_UNITS = {"sse": (4, 16), "avx2": (8, 16), "avx512": (16, 32), "neon": (4, 32)}
_AFTER_AVX2 = ("avx512", "avx10", "avxvnni")  # prefixes of the features that are newer than AVX2


@dataclass(frozen=True)
class Target:
    """A CPU, in LLVM's terms, with the width and number of its vector registers."""

    triple: str
    cpu: str
    features: str
    lanes: int
    registers: int

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def unit(self) -> str:
        shape = self.lanes, self.registers
        return next(unit for unit in VECTOR_UNITS if VECTOR_UNITS[unit] == shape)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def shaped_like(self, unit: str) -> "Target":
        """A target that gets another vector unit's kernels, as code that this CPU can run.

        The older units of x86 also do without the newer one's instructions and registers.
        """
        lanes, registers = VECTOR_UNITS[unit]
        features = (
            f"-{feature[1:]}"
            if unit in ("sse", "avx2") and feature[1:].startswith(_AFTER_AVX2)
            else feature
            for feature in self.features.split(",")
        )
        return replace(self, features=",".join(features), lanes=lanes, registers=registers)


def describe(triple: str, cpu: str, features: str) -> Target:
    """Make the target for a CPU. `features` is in LLVM's notation, such as "+avx2,+fma"."""
    target = Target(triple, cpu, features, *VECTOR_UNITS["neon"])
    if target.is_arm:
        return target
    unit = "avx512" if target.has("avx512f") else "avx2" if target.has("avx") else "sse"
    return Target(triple, cpu, features, *VECTOR_UNITS[unit])


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
