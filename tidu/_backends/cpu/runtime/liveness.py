"""When each buffer of a program is in use, and which registers never change."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidu._backends.cpu.program import (
    Copy,
    For,
    HostCall,
    KernelCall,
    Let,
    Parallel,
    Program,
    Read,
    Region,
    Step,
    Switch,
    Timed,
    While,
)
from tidu._backends.memory import Address, Buffer
from tidu_rules.sizes import names_in, substitute


class Lifetime(NamedTuple):
    """The first and last steps that need a buffer, and the innermost `Region` that holds them all."""

    first: int
    last: int
    region: Region | None


@dataclass(frozen=True)
class Liveness:
    """`fixed` registers hold one value for a whole run: the named sizes, and what `fixed_lets` derive from them."""

    temporaries: dict[Buffer, Lifetime]
    fixed: frozenset[str]
    fixed_lets: tuple[Let, ...]


@dataclass(slots=True)
class _Scope:
    step: Step | None
    parent: _Scope | None
    first: int
    is_parallel: bool
    last: int = 0


def analyse(program: Program) -> Liveness:
    walk = _Walk()
    walk.nest(None, None, program.steps)
    given = {buffer for buffer, _ in (*program.arguments, *program.results, *program.constants)}
    temporaries = {b: _lifetime(*first, *walk.last[b]) for b, first in walk.first.items() if b not in given}
    sizes = {name for _, type in program.arguments for n in type.shape for name in names_in(n)}
    if changed := sizes & walk.writes.keys():
        raise ValueError(f"a program may not change the named size {min(changed)}")
    fixed, fixed_lets = sizes, []
    for let in walk.lets:
        if walk.writes[let.register] == 1 and names_in(let.a) | names_in(let.b) <= fixed:
            fixed.add(let.register)
            fixed_lets.append(let)
    return Liveness(temporaries, frozenset(fixed), tuple(fixed_lets))


def live_bytes_by_label(program: Program, threads: int) -> dict[int, int]:
    """The bytes of temporaries that are in use when each `Timed` step starts, at the program's typical sizes."""
    walk = _Walk()
    walk.nest(None, None, program.steps)
    changes = [0] * (walk.time + 2)
    for buffer, (first, last, _) in analyse(program).temporaries.items():
        nbytes = substitute(
            buffer.nbytes, {name: program.typical_sizes.get(name, 0) for name in names_in(buffer.nbytes)}
        )
        changes[first] += nbytes * (threads if buffer.private else 1)
        changes[last + 1] -= nbytes * (threads if buffer.private else 1)
    live = list(itertools.accumulate(changes))
    return {label: live[time] for label, time in walk.labels.items()}


def _lifetime(first: int, first_scope: _Scope, last: int, last_scope: _Scope) -> Lifetime:
    """Widens the first and last mentions over the loops that hold only one of them, and over any `Parallel`."""
    start, stop, region = first, last, None
    scope = last_scope
    while scope.parent is not None and scope.first > first:
        if isinstance(scope.step, For | While | Parallel):
            stop = scope.last
        scope = scope.parent
    scope = first_scope
    while scope.parent is not None:
        holds_all = scope.last >= last
        if isinstance(scope.step, Parallel) or (not holds_all and isinstance(scope.step, For | While)):
            start, stop = scope.first, max(stop, scope.last)
        elif holds_all and region is None and isinstance(scope.step, Region):
            region = scope.step
        scope = scope.parent
    return Lifetime(start, stop, region)


class _Walk:
    """Numbers the steps in order, and notes what each mentions."""

    def __init__(self) -> None:
        self.time = 0
        self.first: dict[Buffer, tuple[int, _Scope]] = {}
        self.last: dict[Buffer, tuple[int, _Scope]] = {}
        self.writes: Counter[str] = Counter()
        self.lets: list[Let] = []
        self.labels: dict[int, int] = {}

    def nest(self, owner: Step | None, parent: _Scope | None, *bodies: Sequence[Step]) -> None:
        is_parallel = isinstance(owner, Parallel) or (parent is not None and parent.is_parallel)
        scope = _Scope(owner, parent, self.time + 1, is_parallel)
        for body in bodies:
            for step in body:
                self._visit(step, scope)
        scope.last = self.time

    def _visit(self, step: Step, scope: _Scope) -> None:
        if scope.is_parallel and isinstance(step, HostCall | Region | Parallel):
            raise ValueError(f"a Parallel may not hold a {type(step).__name__}")
        match step:
            case KernelCall():
                self._mention(step.arguments, scope)
            case Copy():
                self._mention((step.target, step.source), scope)
            case HostCall():
                self._mention([array.address for array in (*step.inputs, *step.outputs)], scope)
            case Let():
                self.writes[step.register] += 1
                self.lets.append(step)
            case Read():
                self.writes[step.register] += 1
                self._mention((step.address,), scope)
            case For() | Parallel():
                self.writes[step.register] += 1
                self.nest(step, scope, step.body)
            case While():
                self.nest(step, scope, step.test, step.body)
            case Switch():
                self.nest(step, scope, *step.branches)
            case Timed():
                self.labels.setdefault(step.label, self.time + 1)
                self.nest(step, scope, step.body)
            case Region():
                self.nest(step, scope, step.body)

    def _mention(self, words: Iterable[object], scope: _Scope) -> None:
        self.time += 1
        now = self.time, scope
        for word in words:
            if type(word) is Address:
                self.first.setdefault(word.buffer, now)
                self.last[word.buffer] = now
