"""What the code generator may assume about a processor."""

import functools
from dataclasses import dataclass

from fusile._base import settings

# What the generator can be held to, so that several x86 machines run the same code.
LEVELS = {"sse2": ("sse2",), "avx2": ("avx2", "avx", "fma", "f16c", "sse4.1")}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # as LLVM writes them: "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    def held_to(self, level: str) -> "Target":
        if not self.is_x86 or not all(map(self.has, LEVELS[level])):
            raise RuntimeError(f"FUSILE_PROCESSOR is {level!r}, which this processor lacks")
        return Target(self.triple, "x86-64", ",".join(f"+{name}" for name in LEVELS[level]))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @functools.cached_property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86

    @property
    def has_cheap_masks(self) -> bool:
        """Whether a masked load or store of any type costs no more than a plain one."""
        return self.has("avx512bw") and self.has("avx512vl")


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not say
        features = ""
    found = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    return found if settings.processor == "native" else found.held_to(settings.processor)
