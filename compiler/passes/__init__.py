"""The passes that run before fusion. Each gives back its argument if it has nothing to change.

No pass looks at the values of a tensor, only at those of a scalar. So a model's kernels, and the
schedules stored for them, outlive any change to its weights. There are three exceptions. A
quantised model's kernels depend on which zero points are 0 or can be taken off their weights, and
on which scales are equal. A decoder's depend on whether its weights fit 16 bits. And a huge scale
is not folded into weights.
"""

from collections.abc import Callable

from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.passes.attention import recognise_attention
from tunewell.compiler.passes.casts import canonicalise_casts
from tunewell.compiler.passes.channels_last import put_channels_last
from tunewell.compiler.passes.common import merge_common
from tunewell.compiler.passes.dead_code import remove_dead_code
from tunewell.compiler.passes.epilogues import gather_epilogues
from tunewell.compiler.passes.fold import fold_constants
from tunewell.compiler.passes.narrow import find_narrow_weights, keep_weights_narrow
from tunewell.compiler.passes.parallel import combine_parallel
from tunewell.compiler.passes.quantised import use_integers
from tunewell.compiler.passes.recognise import recognise
from tunewell.compiler.passes.simplify import simplify
from tunewell.compiler.passes.weights import fold_into_weights
from tunewell.compiler.passes.wide import split_wide_concats

PASSES: tuple[tuple[str, Callable[[Function], Function]], ...] = (
    ("find narrow weights", find_narrow_weights),
    ("keep weights narrow", keep_weights_narrow),
    ("use integers", use_integers),
    ("fold constants", fold_constants),
    ("remove dead code", remove_dead_code),
    ("simplify", simplify),
    ("merge common subexpressions", merge_common),
    ("put channels last", put_channels_last),
    ("simplify layout changes", simplify),
    ("merge layout changes", merge_common),
    ("recognise layer norm and GELU", recognise),
    ("gather epilogues", gather_epilogues),
    ("simplify views", simplify),
    ("fold scales into weights", fold_into_weights),
    ("combine parallel branches", combine_parallel),
    ("recognise attention", recognise_attention),
    ("split wide concats", split_wide_concats),
    ("canonicalise casts", canonicalise_casts),
)
