"""Lays a program's temporaries out in one block, by liveness."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tidu._backends.cuda.schedule import Program
from tidu._backends.cuda.steps import HostCall, Repeat, Step, While, addresses_in, steps_inside
from tidu._backends.memory import Buffer
from tidu._backends.offsets import Interval, assign_offsets

ALIGNMENT = 256  # what cuBLAS wants for its fastest kernels


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    nbytes: int
    live_bytes: dict[int, int]  # by label


def plan_arena(program: Program) -> Arena:
    outside = {*program.arguments, *program.results, *program.constants}
    spans: dict[Buffer, list[int]] = {}
    loops: list[tuple[int, int, set[Buffer]]] = []
    times: dict[int, int] = {}
    clock = itertools.count()

    def visit(steps: Sequence[Step]) -> set[Buffer]:
        used = set()
        for step in steps:
            time, own = next(clock), [a.buffer for a in addresses_in(step) if a.buffer not in outside]
            for buffer in own:
                spans.setdefault(buffer, [time, time])[1] = time
            if (label := getattr(step, "label", None)) is not None:
                times.update(dict.fromkeys(range(label, label + (3 if isinstance(step, HostCall) else 1)), time))
            inner = visit(steps_inside(step))
            if isinstance(step, Repeat | While):
                loops.append((time, next(clock), inner))
            used |= {*own, *inner}
        return used

    visit(program.steps)
    # What is used both inside and outside a loop must last through all of its trips.
    for start, end, buffers in loops:
        for span in (spans[buffer] for buffer in buffers):
            if span[0] <= start or span[1] > end:
                span[:] = min(span[0], start), max(span[1], end)
    intervals = [Interval(*span, -(-int(b.nbytes) // ALIGNMENT) * ALIGNMENT) for b, span in spans.items()]  # type: ignore[call-arg]
    offsets, total = assign_offsets(intervals)
    changes = [0] * (next(clock) + 1)
    for first, last, size in intervals:
        changes[first] += size
        changes[last + 1] -= size
    live = list(itertools.accumulate(changes))
    return Arena(dict(zip(spans, offsets)), total, {label: live[time] for label, time in times.items()})
