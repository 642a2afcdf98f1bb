"""What a routine gives the scheduler: hand-written kernels for one core operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import Word
from tidu._backends.memory import Array, Buffer
from tidu_rules.costs import estimate
from tidu_rules.sizes import Dim, Size, substitute

# A task's arguments name the range of items to do with these two registers.
BEGIN, END = Size.named("%begin"), Size.named("%end")


@dataclass(frozen=True)
class Task:
    """A kernel over `items` independent pieces of work, which the scheduler may divide among threads in ranges.

    Workspace is a new `Buffer` among the arguments; a private one if each thread needs its own.
    """

    kernel: Kernel
    arguments: tuple[Word, ...]
    items: Dim = 1
    nanoseconds: float = 0.0  # a guess at the time for all items on one core
    failure: tuple[type[Exception], str] | None = None  # what to raise if the kernel returns nonzero
    constants: tuple[tuple[Buffer, np.ndarray], ...] = ()  # tables among the arguments, with their contents


@dataclass(frozen=True)
class Request:
    """One node to serve. The outputs are dense; so are the inputs, unless the routine takes strides."""

    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    params: Mapping[str, Any]
    target: Target
    threads: int
    typical_sizes: Mapping[str, int] = field(default_factory=dict)  # where something better than the default is known

    def typical(self, dim: Dim) -> int:
        """A likely value of `dim`, for choices that affect only speed."""
        return estimate(substitute(dim, self.typical_sizes))


# Returns tasks to run one after another, or declines with the reason.
Routine: TypeAlias = Callable[[Request], "list[Task] | str"]
