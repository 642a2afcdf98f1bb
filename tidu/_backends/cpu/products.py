"""Wraps a routine's tasks as work. Of a product it also tells which rows each item keeps to, for tiling."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tidu._backends.cpu.program import Timed
from tidu._backends.cpu.routines.task import Request, Task
from tidu._backends.cpu.work import Access, TaskWork, Work
from tidu._backends.loops.nest import Opaque, View
from tidu_rules.costs import NANOSECONDS_A_PACKED_BYTE
from tidu_rules.primitives import convolution, products

if TYPE_CHECKING:
    from tidu._backends.cpu.schedule import GraphScheduler


def product_work(
    scheduler: GraphScheduler, label: int, item: Opaque, request: Request, tasks: list[Task]
) -> list[Work]:
    primitive, source = item.node.operation.primitive, item.node.source
    shares, cut_cost = [1] * (len(item.inputs) + len(item.outputs)), 0.0
    if primitive is products.matmul and tasks:
        from tidu._backends.cpu.routines.matmul import matmul, pack_right, row_items

        (a, b), (c,), packed = item.inputs, item.outputs, None
        if b.slot in scheduler.invariant:
            packing, packed = pack_right(request)
            scheduler.preamble += [Timed(label, tuple(TaskWork(label, task, source, []).whole())) for task in packing]
            tasks = matmul(request, packed)  # type: ignore[assignment]
        rows, items = row_items(request, packed), tasks[0].items
        is_shared = all(stride == 0 for stride in b.strides[:-2])
        if rows and type(items) is int and rows * items * c.type.shape[-1] == c.type.size:
            batch = b.type.ndim - 2
            shares = [math.gcd(items, n) for n in (_shares(a, batch + 1), _shares(b, batch), _shares(c, batch + 1))]
        if rows and is_shared and not packed and not b.type.symbolic:
            # Each further part has to pack the operand that all parts share.
            cut_cost = NANOSECONDS_A_PACKED_BYTE * math.prod(b.type.shape[-2:]) * b.type.dtype.itemsize
        elif not rows:
            cut_cost = tasks[0].nanoseconds  # its items are already few, and best kept together
    elif (
        primitive in (convolution.convolve, convolution.convolve_input_gradient)
        and len(tasks) == 1
        and tasks[0].items == item.outputs[0].type.shape[0]
        and request.typical(tasks[0].items) >= 4 * request.threads  # then the items are whole images
    ):
        shares = [_shares(item.inputs[0], 1), 1, _shares(item.outputs[0], 1)]
    views = [*[(view, False) for view in item.inputs], *[(view, True) for view in item.outputs]]
    accesses = [Access(view.slot, writes, count) for (view, writes), count in zip(views, shares)]
    if len(tasks) > 1:  # they share workspace that no access shows, so each must conflict with the next
        accesses = [Access(access.slot, access.writes) for access in accesses]
    points = sum(view.type.size for view, _ in views)
    return [TaskWork(label, task, source, accesses, points, cut_cost) for task in tasks]


def _shares(view: View, axes: int) -> int:
    """Into how many parts the first `axes` of `view`, taken in order, cut its slot."""
    shape, strides = view.type.shape, view.strides
    if (
        view.type.symbolic
        or view.slot.type.symbolic
        or not all(type(n) is int and n >= 0 for n in (*strides, view.offset))
    ):
        return 1
    count, part = 1, view.slot.type.size
    for axis, (n, stride) in enumerate(zip(shape[:axes], strides)):
        reach = view.offset + sum((m - 1) * s for m, s in zip(shape[axis + 1 :], strides[axis + 1 :]))
        if n != 1 and (n * stride != part or reach >= stride):
            break
        count, part = count * n, part // n
    return count
