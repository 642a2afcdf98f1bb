"""Cuts a fused nest into passes that each suit one grid. Threads of different blocks meet only between passes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tidu._backends.loops.expressions import INT64, Affine, Expressions
from tidu._backends.loops.nest import Nest, Slot, Statement, Write
from tidu_rules.primitives import arithmetic, logic
from tidu_rules.strides import dense_strides
from tidu_rules.types import ArrayType

THREADS = 256  # in a block
_FULL_GRID = 1 << 17  # about the threads that a large card runs at once
_TERMS_PER_LANE = 4  # of a row, before another lane is worth its shuffle
_TERMS_PER_SPLIT = 32  # for each thread, before a second pass is worth its launch


class Pass(NamedTuple):
    """Each result of a reduction is shared among `splits` groups of `lanes` neighbouring threads.

    A group writes its own partial result, as many elements past the target as its number.
    """

    nest: Nest
    lanes: int = 1
    splits: int = 1


def passes(nest: Nest) -> Iterator[Pass]:
    first = nest.statements[0]
    if nest.extents and first.kind is Write.SCATTER and first.combine is None and _may_collide(nest):
        yield from map(Pass, _ordered_writes(nest))
        return
    reductions: dict[tuple[bool, ...], list[Statement]] = defaultdict(list)
    others = []
    for statement in nest.statements:
        folded = tuple(stride == 0 for stride in statement.target.strides)
        if statement.kind is Write.REDUCE and any(folded):
            reductions[folded].append(statement)
        else:
            others.append(statement._replace(kind=Write.ASSIGN) if statement.kind is Write.REDUCE else statement)
    if not reductions:
        yield Pass(Nest(nest.extents, others, nest.nodes))
    # Assignments go with the last, since they may overwrite what the passes read.
    for count, (folded, statements) in enumerate(reductions.items(), 1):
        yield from _reduction(nest, folded, statements, others if count == len(reductions) else [])


def _reduction(nest: Nest, folded: tuple[bool, ...], sums: list[Statement], others: list[Statement]) -> Iterator[Pass]:
    extents: Any = nest.extents
    kept = [loop for loop, is_folded in enumerate(folded) if not is_folded]
    results = math.prod(extents[loop] for loop in kept)
    terms = math.prod(extents) // results
    # Neighbouring threads walk the innermost loop: along a row if that is folded, and otherwise across columns.
    lanes = _lanes(terms) if folded[-1] else 1
    splits = min(_FULL_GRID // (results * lanes), terms // (lanes * _TERMS_PER_SPLIT))
    if splits <= 1:
        yield Pass(Nest(extents, sums + others, nest.nodes), lanes)
        return
    shape = (*[extents[loop] for loop in kept], splits)
    strides = dense_strides(shape)
    target = Affine(0, tuple(strides[kept.index(loop)] if loop in kept else 0 for loop in range(len(extents))))
    partial, final = [], []
    for statement in sums:
        dtype, (offset, own) = statement.slot.type.dtype, statement.target
        slot = Slot(ArrayType(shape, dtype))
        partial.append(statement._replace(slot=slot, target=target))
        value = Expressions().make("load", dtype, (), slot, Affine(0, strides))
        final.append(statement._replace(target=Affine(offset, (*[own[loop] for loop in kept], 0)), value=value))
    yield Pass(Nest(extents, partial + others, nest.nodes), lanes, splits)
    yield Pass(Nest(shape, final, nest.nodes), _lanes(splits))


def _lanes(terms: int) -> int:
    """Up to a warp every term gets a lane, so that loads are adjacent."""
    wanted = max(min(terms, 32), terms // _TERMS_PER_LANE)
    return min(THREADS, 1 << (wanted - 1).bit_length())


def _may_collide(nest: Nest) -> bool:
    return not nest.nodes[0].operation.params["unique"]


def _ordered_writes(nest: Nest) -> list[Nest]:
    """Finds the last point that writes to each place, and lets only that one write."""
    make = Expressions()
    winners = Slot(nest.statements[0].slot.type.with_dtype(INT64))
    turn = make.position(Affine(0, dense_strides(nest.extents)))

    def if_last(statement: Statement) -> Statement:
        winner = make.make("load", INT64, (statement.dynamic,) if statement.dynamic else (), winners, statement.target)
        is_last = make.make(logic.equal, np.dtype(bool), (winner, turn))
        return statement._replace(value=make.make("provided", statement.value.dtype, (statement.value, is_last)))

    cleared = [s._replace(slot=winners, value=make.constant(np.int64(0))) for s in nest.statements]
    claimed = [s._replace(slot=winners, value=turn, combine=arithmetic.maximum) for s in nest.statements]
    return [Nest(nest.extents, each, nest.nodes) for each in (cleared, claimed, list(map(if_last, nest.statements)))]
