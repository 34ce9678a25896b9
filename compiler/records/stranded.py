"""Which stored records no longer apply.

When an operator comes to lower differently, its kernels get new hashes, and no compile asks for
the old ones again. A database cannot tell that from a model that nobody has compiled lately, nor
a lock from a changed model, so each such change is listed here. tests/frozen pins hashes, and
fails on a change that is not.
"""

from tunewell.compiler.records.record import TIMING_VERSION, Record

# A release, and the operators that it lowered otherwise than this one does.
RELOWERED: dict[str, tuple[str, ...]] = {"0.1.0": ("layer_norm", "non_max_suppression")}
# The same, where only some sizes or attributes are affected. Their records count as still applying.
PARTLY_RELOWERED: dict[str, tuple[str, ...]] = {
    "0.1.0": (
        *("cumsum", "scatter", "roi_align", "average_pool", "max_pool", "slice", "dynamic_slice"),
        *("dynamic_range", "resize_nearest", "interpolate", "antialias", "requantize"),
    ),
}
# Operators that it imported otherwise, so that any kernel of their graph may have changed. NARROW
# stands for any call on a constant of 16-bit floats, which it widened.
NARROW = "16-bit weights"
REIMPORTED: dict[str, tuple[str, ...]] = {
    "0.1.0": (
        *("loop", "dynamic_expand", "resize_rounded", "attention", "argsort_first", "recurrent"),
        *(NARROW, "dynamic_quantize", "subtract_zero"),
    )
}


def name_parts(release: str) -> list[str]:
    """A kernel with one of that release's changed operators has one of these in its name."""
    return [f"_{operator}" for operator in RELOWERED.get(release, ())]


def is_stranded(record: Record, kernel_name: str) -> bool:
    relowered = any(part in kernel_name for part in name_parts(record.compiler_version))
    return relowered or record.timing_version != TIMING_VERSION
