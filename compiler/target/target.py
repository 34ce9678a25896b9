"""What code is generated for, and where it is measured."""

import hashlib
import re
from dataclasses import dataclass

from tunewell.compiler.dtypes import ITEMSIZE

_VNNI = ("uint8", "int8"), ("int16", "int16")
_DOT_INSTRUCTIONS = {
    "avx512vnni": _VNNI,
    "avxvnni": _VNNI,
    "avx512bf16": (("bfloat16", "bfloat16"),),
    "dotprod": (("int8", "int8"), ("uint8", "uint8")),
}


@dataclass(frozen=True, slots=True)
class Target:
    """An instruction set, the CPU model that timings come from, and a thread count.

    Code uses only `features` (LLVM's names, sorted) beyond the baseline of `arch`. `cpu` is the
    LLVM name of the processor that instructions are chosen and ordered for.
    """

    arch: str
    cpu: str
    features: tuple[str, ...]
    cpu_model: str
    threads: int

    @property
    def machine(self) -> str:
        """The id without the thread count. Records never apply outside their machine."""
        exact = "\n".join((self.arch, self.cpu, ",".join(self.features), self.cpu_model))
        model = "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\(\w+\)", "", self.cpu_model.lower())))
        return f"{self.cpu}.{model[:40]}.{hashlib.sha256(exact.encode()).hexdigest()[:8]}"

    @property
    def id(self) -> str:
        return f"{self.machine}.t{self.threads}"

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or self.arch == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.arch == "aarch64"

    def has_dot(self, left: str, right: str) -> bool:
        """Whether one instruction sums several products of these types into each lane."""
        return any((left, right) in _DOT_INSTRUCTIONS.get(each, ()) for each in self.features)

    def lanes(self, dtype: str) -> int:
        """Elements in a vector. Narrow types go with float32, which they are mixed with."""
        return self.vector_bytes // max(ITEMSIZE[dtype], 4)
