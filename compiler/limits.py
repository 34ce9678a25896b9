"""The limits of docs/reference/limits.md. Each is checked before it costs anything."""

from tunewell.compiler.errors import Error

MAX_NODES = 200_000
MAX_NESTING = 8  # A loop's body may be imported several times, and so those inside it too.
MAX_CALL_DEPTH = 32
MAX_RANK = 16
MAX_TERMS = 16_384  # In a size's formula, which may triple with each operator.
MAX_TENSOR_BYTES = 2**36
MAX_SPARSE_BYTES = 2**31  # Once dense. Unlike other weights, it has no file to bound its size.


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise Error(f"a tensor of rank {rank} is past the limit of {MAX_RANK}; merge dimensions")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Error(
            f"the model is past the limit of {MAX_NODES:,} nodes; split it, or export what it "
            "repeats as a Loop"
        )
