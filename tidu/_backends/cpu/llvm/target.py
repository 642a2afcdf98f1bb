"""The machine that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

from tidu._backends.cpu.llvm.interrupts import interrupts_deferred


@dataclass(frozen=True)
class Target:
    """A CPU. Generators read their vector widths and tile sizes from here, and from nowhere else."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    fused_multiply_add: bool


@functools.cache
@interrupts_deferred()
def host_target() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    arm = triple.startswith(("aarch64", "arm64"))
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    registers = 32 if arm or features.get("avx512f") else 16
    fma = arm or bool(features.get("fma"))
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers, fma)
