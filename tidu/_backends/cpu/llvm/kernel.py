"""A native function, described well enough to find it in a cache before writing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tidu._backends.cpu.llvm.builder import I32, PTR, Function, Module
from tidu._backends.cpu.llvm.target import Target


@dataclass(frozen=True)
class Kernel:
    """A function `i32 kernel(i64* arguments)` that returns 0, or 1 for a failure that its caller can name.

    `key` says everything that `write` depends on, other than the target: kernels with equal keys compile once.
    `write` fills in the function and finishes it, and may add internal functions to its module. Most kernels are
    written as they should run. One that `is_optimised` goes through LLVM's passes, which takes longer.
    """

    key: str
    write: Callable[[Function, Target], None] = field(compare=False, repr=False)
    is_optimised: bool = False

    def module(self, name: str, target: Target) -> Module:
        module = Module(self.is_optimised)
        self.write(module.function(name, I32, [PTR]), target)
        return module
