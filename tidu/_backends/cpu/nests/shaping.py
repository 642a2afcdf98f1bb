"""Chooses the loop that runs along vectors, how wide they are, and guesses what a nest will cost."""

from __future__ import annotations

from collections.abc import Sequence

from tidu._backends.cpu.llvm.target import Target
from tidu._backends.loops.expressions import Expr, cost_of, in_order
from tidu._backends.loops.listing import Line, Loop, coalesced_loops
from tidu._backends.loops.nest import Nest, Write
from tidu_rules import costs
from tidu_rules.costs import estimate
from tidu_rules.sizes import Dim

_OUT_OF_ORDER = 1.3  # leaving the order of memory costs this many times what the instructions show
_STORE_IN_LOADS = 1.5  # a store that is not dense must also read its cache line
_MOST_SHUFFLED_STRIDE = 4  # with a longer one, lanes are accessed one by one
# A body with no more instructions takes two registers at a time, to hide the latency of its reductions.
_SHORT_BODY = 48


def native_lanes(expressions: Sequence[Expr | Line], target: Target) -> int:
    """How many of the nest's widest data fit a register. Positions and masks do not count."""
    sizes = [e.dtype.itemsize // (2 if e.dtype.kind == "c" else 1) for e in expressions if e.dtype.kind in "fc"]
    return max(target.vector_bytes // max(sizes or [max(4, *[e.dtype.itemsize for e in expressions])]), 1)


def body_cost(expressions: Sequence[Expr]) -> int:
    return sum(cost_of(expr.op) for expr in expressions if expr.op != "constant")


def vector_lanes(nest: Nest, expressions: Sequence[Expr], target: Target) -> int:
    lanes, reductions = native_lanes(expressions, target), sum(s.kind is Write.REDUCE for s in nest.statements)
    if any(expr.op == "guard" or (expr.op == "load" and expr.args) for expr in expressions):
        return lanes
    return 2 * lanes if body_cost(expressions) <= _SHORT_BODY and reductions <= 3 else lanes


def ordered_loops(nest: Nest, expressions: Sequence[Expr], target: Target) -> list[Loop]:
    """The nest's loops, with the one that is cheapest to vectorise innermost."""
    loops = coalesced_loops(nest, expressions)
    if len(loops) < 2 or any(statement.dynamic for statement in nest.statements):
        return loops
    lanes, arithmetic = native_lanes(expressions, target), body_cost(expressions)

    def access_cost(stride: Dim) -> float:
        step = abs(estimate(stride))
        if step > _MOST_SHUFFLED_STRIDE:
            return costs.SCALAR_ACCESS_INSTRUCTIONS * lanes
        return step if step <= 1 else 2 * step  # a load and a shuffle for each vector that is spanned

    def load_cost(load: Expr, variable: int) -> float:
        is_gather = any(expr.affine and expr.affine.strides[variable] != 0 for expr in in_order(load.args))
        gathering = (costs.SCALAR_ACCESS_INSTRUCTIONS + 1) * lanes  # each position is also taken out of a vector
        return gathering if is_gather else access_cost(load.affine.strides[variable])

    def cost_per_point(loop: Loop) -> float:
        extent = estimate(loop.extent)
        cost = arithmetic + sum(load_cost(e, loop.variable) for e in expressions if e.op == "load")
        cost += sum(_STORE_IN_LOADS * access_cost(s.target.strides[loop.variable]) for s in nest.statements)
        total = cost * -(-extent // lanes) + costs.LOOP_ENTRY_INSTRUCTIONS
        return total / extent * (1 if loop is loops[-1] else _OUT_OF_ORDER)

    best = min(loops, key=cost_per_point)
    return [*(loop for loop in loops if loop is not best), best]


def nanoseconds_per_point(nest: Nest, expressions: Sequence[Expr], target: Target) -> float:
    lanes = native_lanes(expressions, target) if nest.extents else 1
    moved = sum(e.dtype.itemsize for e in expressions if e.op == "load" and any(s != 0 for s in e.affine.strides[-1:]))
    moved += sum(s.value.dtype.itemsize for s in nest.statements if s.kind is not Write.REDUCE)
    scalar = sum(e.op == "load" and bool(e.args) for e in expressions) + 2 * sum(
        bool(s.dynamic) for s in nest.statements
    )
    instructions = (body_cost(expressions) + costs.LOOP_STEP_INSTRUCTIONS) / lanes
    instructions += costs.SCALAR_ACCESS_INSTRUCTIONS * scalar
    return instructions * costs.NANOSECONDS_AN_INSTRUCTION + moved * costs.NANOSECONDS_A_CACHED_BYTE
