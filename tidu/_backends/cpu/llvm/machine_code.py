"""Compiles kernels and loads them into this process."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import llvmlite.binding as llvm

from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    """Machine code at `address`, which stays mapped for as long as this object lives."""

    address: int
    owner: object


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


def compile_object(text: str, target: Target) -> bytes:
    """The object file for a module of IR. The generators vectorise, so the one pass is to promote variables."""
    machine, module = _machine(target), llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def load(kernels: Sequence[Kernel], target: Target) -> list[LoadedKernel]:
    loaded = []
    for kernel in kernels:
        code = compile_object(str(kernel.module("kernel", target)), target)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine.__wrapped__(target))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        loaded.append(LoadedKernel(engine.get_function_address("kernel"), engine))
    return loaded
