"""The type rules that make an update in place safe."""

import numpy as np
import pytest

from tunewell import Error
from tunewell.compiler.graph.nodes import Constant, Var
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.vm import dialect as vm


def floats(*shape):
    return TensorType(shape, "float32")


STATE, ROWS = Var("state", floats(8, 4)), Var("rows", floats(2, 4))
APPEND = vm.Append(STATE, ROWS, 3, floats(5, 4))


@pytest.mark.parametrize(
    ("state", "rows", "complaint"),
    [
        (Constant(np.zeros((8, 4), "float32")), ROWS, "only a parameter"),
        (STATE, STATE, "must not lie in the buffer"),
        (STATE, APPEND, "must not lie in the buffer"),
        (STATE, Var("rows", floats(2, 3)), "does not go into"),
        (STATE, Var("rows", floats()), "does not go into"),
        (STATE, Var("rows", TensorType((2, 4), "int32")), "does not go into"),
        (STATE, Var("rows", floats(1, 4)), "from row 3 on does not give"),
    ],
)
def test_type_errors(state, rows, complaint):
    with pytest.raises(Error, match=complaint):
        vm.Append(state, rows, 3, floats(5, 4))


def test_a_buffer_is_seen_only_through_its_append():
    vm.Procedure((STATE, ROWS), (vm.ShapeOf(STATE), APPEND), (APPEND,))
    second = vm.Append(STATE, ROWS, 0, floats(2, 4))
    branch = vm.Branch(Constant(np.array(True)), (APPEND,), ())
    for body, result in ((APPEND,), STATE), ((APPEND, second), second), ((branch,), ROWS):
        with pytest.raises(Error, match="its buffer's only use"):
            vm.Procedure((STATE, ROWS), body, (result,))
