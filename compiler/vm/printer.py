"""The dialect as text, one instruction a line."""

from tunewell.compiler.graph.nodes import Constant
from tunewell.compiler.lowering.lower import kernel_name
from tunewell.compiler.vm import dialect as vm


def format_procedure(procedure: vm.Procedure) -> str:
    names: dict[vm.Value, str] = {param: param.name for param in procedure.params}
    lines = [f"def main({', '.join(f'{p.name}: {p.type}' for p in procedure.params)}):"]

    def spell(*values: vm.Value) -> str:
        return ", ".join(
            f"constant({value.type})" if isinstance(value, Constant) else names[value]
            for value in values
        )

    def call(each: vm.Instruction) -> str:
        match each:
            case vm.Sizes(dims):
                return f"sizes{list(dims)}"
            case vm.ShapeOf(tensor):
                return f"shape_of({spell(tensor)})"
            case vm.AllocStorage(shape):
                return f"alloc_storage({spell(shape)})"
            case vm.AllocTensor(storage, shape):
                return f"alloc_tensor({spell(storage, shape)})"
            case vm.ReshapeTensor(tensor, shape):
                return f"reshape_tensor({spell(tensor, shape)})"
            case vm.Append(state, rows, start):
                return f"append({spell(state, rows)}, {start})"
            case vm.ShapeFunc(function, inputs, outputs):
                return f"shape_func({function.name}, [{spell(*inputs)}], [{spell(*outputs)}])"
            case vm.InvokeOp(kernel, inputs, outputs):
                return f"invoke_op({kernel_name(kernel)}, [{spell(*inputs)}], [{spell(*outputs)}])"
            case vm.Bind(symbols, shape):
                return f"[{', '.join(s.name if s else '_' for s in symbols)}] = {spell(shape)}"
            case vm.Require(requirement):
                return f"require({requirement.kind!r}, {list(requirement.sizes)})"
            case vm.Variable():
                return "variable"
            case vm.Assign(variable, value, row):
                return f"{spell(variable)}[{'...' if row is None else row}] = {spell(value)}"
            case vm.Branch(condition):
                return f"if {spell(condition)}:"
            case vm.Repeat(trips, step, count, go_on):
                return f"for {trips.name}, {spell(step)} below {spell(count)} while {spell(go_on)}:"

    def write(code: vm.Code, indent: str) -> None:
        for each in code:
            if each.type == vm.NOTHING:
                lines.append(indent + call(each))
            else:
                names[each] = f"%{len(names) - len(procedure.params)}"
                lines.append(f"{indent}{names[each]}: {each.type} = {call(each)}")
            for name in vm.NESTED:
                if hasattr(each, name):
                    lines.extend([f"{indent}else:"] * (name == "otherwise"))
                    write(getattr(each, name), indent + "    ")

    write(procedure.body, "    ")
    return "\n".join([*lines, f"    return {spell(*procedure.results)}", ""])
