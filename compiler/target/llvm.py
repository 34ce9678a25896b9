"""LLVM assembly text to machine code."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tunewell.compiler.system.forks import no_fork
from tunewell.compiler.target.isa import BASELINES
from tunewell.compiler.target.target import Target


def compile_module(text: str, target: Target, vectorise: bool = False) -> bytes:
    """A position-independent object file. Functions refer to their attributes as `#0`.

    With `vectorise`, LLVM does that to scalar loops. It keeps each element's operations in order.
    """
    with no_fork:  # It also keeps two threads from using one target machine.
        module = _optimized(text, target, vectorise)
        return bytes(_machine(target.arch, target.features).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with no_fork:
        return str(_machine(target.arch, target.features).emit_assembly(_optimized(text, target)))


@cache
def _machine(arch: str, features: tuple[str, ...]) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "-".join((arch, *llvm.get_process_triple().split("-")[1:]))
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=BASELINES[arch],
        features=",".join(f"+{feature}" for feature in features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def _optimized(text: str, target: Target, vectorise: bool = False) -> Any:
    machine = _machine(target.arch, target.features)
    bits = target.vector_bytes * 8
    attributes = (
        f'attributes #0 = {{ nounwind "tune-cpu"="{target.cpu}" '
        f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}'
    )
    header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"'
    module = llvm.parse_assembly(f"{header}\n{text}\n{attributes}\n")
    module.verify()
    if vectorise:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_unrolling = True, False
        options.loop_interleaving = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return module
    # Schedules are explicit, so LLVM's O2 finds nothing more and takes five times as long.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
