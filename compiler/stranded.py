"""Which stored records no longer apply.

When an operator comes to lower differently, its kernels get new hashes, and no compile asks for
the old ones again. A database cannot tell that from a model that nobody has compiled lately, nor
a lock from a changed model, so each such change is listed here. tests/frozen pins hashes, and
fails on a change that is not.
"""

from tunewell.compiler.records import TIMING_VERSION, Record

# A release, and the operators that it lowered otherwise than this one does.
RELOWERED: dict[str, tuple[str, ...]] = {
    "0.1.0": ("layer_norm", "cumsum", "scatter", "roi_align"),
}


def name_parts(release: str) -> list[str]:
    """A kernel with one of that release's changed operators has one of these in its name."""
    return [f"_{operator}" for operator in RELOWERED.get(release, ())]


def is_stranded(record: Record, kernel_name: str) -> bool:
    relowered = any(part in kernel_name for part in name_parts(record.compiler_version))
    return relowered or record.timing_version != TIMING_VERSION
