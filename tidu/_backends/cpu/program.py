"""A `Program`: the schedule of one plan, as data. The runtime executes it without returning to Python.

Every integer in a program is a `Dim`: a polynomial whose names are *registers*. The named sizes of the arguments are
registers, and so is whatever a step binds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.memory import Address, Array, Buffer
from tidu_rules.sizes import Dim
from tidu_rules.types import ArrayType

Word: TypeAlias = Dim | Address


@dataclass(frozen=True, slots=True)
class KernelCall:
    """Runs a kernel on 64-bit words. If it returns nonzero, the program stops and raises `failure()`.

    A kernel that has a list of `failures` takes one more word first, and returns that plus its position in the list.
    It may also return a `Status`. It `keeps` alive the objects whose addresses it is given.
    """

    kernel: Kernel
    arguments: tuple[Word, ...]
    failure: Callable[[], Exception] | None = None
    failures: tuple[Callable[[], BaseException], ...] | None = None
    keeps: tuple[object, ...] = ()


@dataclass(frozen=True, slots=True)
class HostCall:
    """Returns to Python: `function(arrays, registers)` gives arrays, which are copied to `outputs`.

    The arrays are read-only copies. What it raises ends the program, and reaches the caller.

    One that `shares` gets read-only views, and gives fresh arrays, which may become the program's results as they are.
    """

    function: Callable[[Sequence[np.ndarray], Mapping[str, int]], Sequence[Any]]
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    shares: bool = False


@dataclass(frozen=True, slots=True)
class Copy:
    """Copies bytes between regions that do not overlap."""

    target: Address
    source: Address
    nbytes: Dim


@dataclass(frozen=True, slots=True)
class Let:
    """Sets a register to `a op b`. The operands of `//` and `%` are not negative, and `b` is not zero."""

    register: str
    a: Dim
    op: Literal["+", "min", "max", "//", "%"] = "+"
    b: Dim = 0


@dataclass(frozen=True, slots=True)
class Read:
    """Sets a register to the boolean or signed integer in memory."""

    register: str
    address: Address
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class For:
    """Runs `body` with `register` taking each value of `range(start, stop, step)`, for a positive step."""

    register: str
    start: Dim
    stop: Dim
    step: Dim
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class While:
    """Runs `test`; then, unless that left `register` zero, runs `body` and starts again."""

    test: tuple[Step, ...]
    register: str
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Switch:
    """Runs the branch at `index`, clamped into range."""

    index: Dim
    branches: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True, slots=True)
class Parallel:
    """Runs `body` once for each `register` in `range(parts)`, in any order, on any threads.

    Each thread has its own registers and private buffers. The body holds no `HostCall`, `Region` or `Parallel`.
    """

    register: str
    parts: Dim
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Region:
    """Runs `body`. Buffers that appear only in it are allocated on entry, so their sizes may use any register."""

    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Timed:
    """Runs `body`. A profiled run adds the time that it takes to the counter for `label`."""

    label: int
    body: tuple[Step, ...]


Step: TypeAlias = KernelCall | HostCall | Copy | Let | Read | For | While | Switch | Parallel | Region | Timed


@dataclass(frozen=True)
class Program:
    """Steps over buffers. Arguments, results and constants are C-ordered; every other buffer is a temporary.

    A temporary lives from the first step that mentions it to the last. One that is mentioned both inside and outside
    a loop lives through the whole loop; one that is mentioned only inside does not survive from a trip to the next.
    All that a `Parallel` mentions lives through the whole of it.
    """

    arguments: tuple[tuple[Buffer, ArrayType], ...]
    results: tuple[tuple[Buffer, ArrayType], ...]  # distinct buffers, each fresh on every call or an argument's
    constants: tuple[tuple[Buffer, np.ndarray], ...]
    steps: tuple[Step, ...]
    nanoseconds: float = 0.0  # a guess at the run time; infinite if it depends on sizes or data
    lower_bounds: Mapping[str, int] = field(default_factory=dict)
    typical_sizes: Mapping[str, int] = field(default_factory=dict)  # for choices that need a number
