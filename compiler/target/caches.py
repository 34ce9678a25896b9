"""The caches of a CPU's cores, by LLVM's name for it.

It is a table and not a reading of the system, so that any machine compiles alike for a target.
"""

from typing import NamedTuple

from tunewell.compiler.target.target import Target


class Caches(NamedTuple):
    """The bytes of the data caches that a core has to itself."""

    l1: int
    l2: int


_KIB = {
    "znver1 znver2 znver3": (32, 512),
    "znver4": (32, 1024),
    "znver5": (48, 1024),
    "sandybridge ivybridge haswell broadwell skylake": (32, 256),
    "skylake-avx512 cascadelake cooperlake": (32, 1024),
    "icelake-client rocketlake": (48, 512),
    "icelake-server tigerlake alderlake": (48, 1280),
    "sapphirerapids emeraldrapids graniterapids raptorlake meteorlake": (48, 2048),
    "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2": (64, 1024),
}
_CACHES = {
    name: Caches(l1 << 10, l2 << 10) for names, (l1, l2) in _KIB.items() for name in names.split()
}


def caches_of(target: Target) -> Caches:
    """Of an unknown CPU, the least that most with such vectors have."""
    usual = Caches(32 << 10, (1024 if target.vector_bytes == 64 else 512) << 10)
    return _CACHES.get(target.cpu, usual)
