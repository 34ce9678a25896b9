"""What code is generated for, and where it is measured."""

import hashlib
import re
from dataclasses import dataclass, field

from tunewell.compiler.dtypes import ITEMSIZE

_VNNI = ("uint8", "int8"), ("int16", "int16")
_DOT_INSTRUCTIONS = {
    "avx512vnni": _VNNI,
    "avxvnni": _VNNI,
    "avx512bf16": (("bfloat16", "bfloat16"),),
    "dotprod": (("int8", "int8"), ("uint8", "uint8")),
}
# Only these count in a target's id, and the list must never change. A feature that is added to
# `isa.py` is used all the same, and the CPU keeps its id and its records.
_IDENTIFYING = frozenset(
    (
        *("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "f16c", "fma", "avx2"),
        *("avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl", "avx512vnni", "avx512bf16"),
        *("bmi", "bmi2", "avxvnni", "dotprod"),
    )
)
MAX_THREADS = 1024


@dataclass(frozen=True, slots=True)
class Target:
    """An instruction set, the CPU model that timings come from, and a thread count.

    Code uses only `features` (LLVM's names, sorted) beyond the baseline of `arch`. `cpu` is the
    LLVM name of the processor that instructions are chosen and ordered for. Targets with one id are
    equal.
    """

    arch: str
    cpu: str
    features: tuple[str, ...] = field(compare=False)
    cpu_model: str
    threads: int
    _identifying: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        known = (feature for feature in self.features if feature in _IDENTIFYING)
        object.__setattr__(self, "_identifying", ",".join(known))

    @property
    def machine(self) -> str:
        """The id without the thread count. Records never apply outside their machine."""
        exact = "\n".join((self.arch, self.cpu, self._identifying, self.cpu_model))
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

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or self.arch == "aarch64"

    @property
    def has_spare_adders(self) -> bool:
        """Whether it adds floats on other units than it multiplies them, and has the registers to
        keep both busy."""
        return self.cpu.startswith("znver") and self.vector_registers == 32

    @property
    def has_whole_vectors(self) -> bool:
        """Zen 4 takes an AVX-512 vector in two halves."""
        return self.cpu != "znver4"

    def has_dot(self, left: str, right: str) -> bool:
        """Whether one instruction sums several products of these types into each lane."""
        return any((left, right) in _DOT_INSTRUCTIONS.get(each, ()) for each in self.features)

    @property
    def sums_pairs(self) -> bool:
        """Whether its best way to multiply bytes is the instruction that sums pairs in 16 bits."""
        needed = {16: "ssse3", 32: "avx2", 64: "avx512bw"}[self.vector_bytes]
        return needed in self.features and not self.has_dot("uint8", "int8")

    def rereads_weights(self, left: str, right: str, in_pairs: bool) -> bool:
        """Whether each row of a tile loads a dot product's weights anew. One that takes several
        instructions is bound by their count, to which an operand in memory adds nothing."""
        return self.sums_pairs and (in_pairs or left == right == "int16")

    def lanes(self, dtype: str) -> int:
        """Elements in a vector. Narrow types go with float32, which they are mixed with."""
        return self.vector_bytes // max(ITEMSIZE[dtype], 4)
