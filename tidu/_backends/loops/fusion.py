"""Merges loop nests that run over the same points, so that values pass between them in registers.

Each nest joins the latest group that it may, or starts one. Reordering within the data dependencies is free; nothing
here moves an opaque item past another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tidu._backends.loops.expressions import Affine, Expr, Expressions, in_order
from tidu._backends.loops.nest import Item, Nest, Opaque, Slot, Statement, Write
from tidu._backends.loops.overwrite import loads_of
from tidu_rules.costs import estimate
from tidu_rules.facts import facts_of
from tidu_rules.primitives import shapes
from tidu_rules.sizes import Dim, Shape, element_count, exact_quotient

_MOST_LOOP_ACCESSES = 96
_MOST_SCALAR_ACCESSES = 600
# Short kernels recur exactly in a long unrolled program, and so compile once.
_MOST_ACCESSES_IN_LONG_PROGRAMS = 48
_LONG_PROGRAM = 1500
_GROUPS_TO_CONSIDER = 12
_SMALL = 4096  # a nest of so few points runs as early as it can, so as not to keep larger ones apart

# An access, in a form that is equal for any two ways of cutting the same walk into loops. None if it depends on data.
Walk = tuple[Any, ...] | None


@dataclass(eq=False)
class _Group:
    position: tuple[int, ...]
    extents: Shape | None  # None if nothing may join
    items: list[Any] = field(default_factory=list)
    reads: dict[Slot, set[Walk]] = field(default_factory=lambda: defaultdict(set))
    writes: dict[Slot, set[Walk]] = field(default_factory=lambda: defaultdict(set))
    writers: dict[Slot, Any] = field(default_factory=dict)
    accesses: int = 0
    is_at_home: bool = True


def fuse(items: Sequence[tuple[Item, list[Expr]]], keeps_writes_after_checks: bool = False) -> list[Item]:
    """`items`, each given with its loads, merged and with the stores that nothing reads dropped.

    If asked, no output is written before the earlier items that may fail have finished.
    """
    groups = _grouped(items, keeps_writes_after_checks)
    merged = [group.items[0] if _stands_alone(group) else _merge(group) for group in groups]
    return _without_dead_stores(merged)


def _stands_alone(group: _Group) -> bool:
    """Whether the group is one item, in which no slot need be replaced by its home."""
    return isinstance(group.items[0], Opaque) or (len(group.items) == 1 and group.is_at_home)


def _walk(affine: Affine, extents: Shape) -> Walk:
    if len(extents) < 2:
        return affine.offset, *zip(extents, affine.strides)
    runs: list[tuple[Dim, Dim]] = []
    for extent, stride in zip(extents, affine.strides):
        if runs and runs[-1][1] == extent * stride:
            extent = runs.pop()[0] * extent
        runs.append((extent, stride))
    return affine.offset, *runs


def common_loops(a: Shape, b: Shape) -> Shape | None:
    """The fewest loops that both `a` and `b` are groupings of."""
    if a == b:
        return a
    left, right, loops = list(a), list(b), []
    while left and right:
        x, y = left.pop(), right.pop()
        if x != y:
            if (rest := exact_quotient(x, y)) is not None:
                left.append(rest)
                x = y
            elif (rest := exact_quotient(y, x)) is not None:
                right.append(rest)
            else:
                return None
        loops.append(x)
    return None if left or right else tuple(reversed(loops))


def _describe(item: Item, loads: list[Expr], position: tuple[int, ...]) -> _Group:
    if isinstance(item, Opaque):
        group = _Group(position, None, [item])
        group.reads.update({view.slot.home: {None} for view in item.inputs})
        group.writes.update({view.slot.home: {None} for view in item.outputs})
        return group
    extents = item.extents
    group = _Group(position, extents, [item], accesses=len(loads) + len(item.statements))
    for load in loads:
        group.is_at_home &= load.data.home is load.data
        group.reads[load.data.home].add(None if load.args else _walk(load.affine, extents))
    for statement in item.statements:
        home = statement.slot.home
        group.is_at_home &= home is statement.slot
        group.writes[home].add(_walk(statement.target, extents) if statement.kind is Write.ASSIGN else None)
        # The pieces of a concatenation do not overlap.
        group.writers[home] = (
            item.nodes[0] if item.nodes and item.nodes[0].operation.primitive is shapes.concatenate else item
        )
        if statement.kind is Write.SCATTER and extents:
            group.extents = None
    return group


def _may_join(group: _Group, new: _Group, most: tuple[int, int]) -> bool:
    if group.extents is None or new.extents is None or group.accesses + new.accesses > most[bool(new.extents)]:
        return False
    if common_loops(group.extents, new.extents) is None:
        return False
    for slot, walks in new.reads.items():
        if written := group.writes.get(slot):
            # Without loops, a load either matches a store or misses it, provided that both places are numbers.
            is_decided = not new.extents and all(w is not None and type(w[0]) is int for w in walks | written)
            if not is_decided and (None in walks or None in written or not walks <= written):
                return False
    for slot, walks in new.writes.items() if new.extents else ():
        if slot in group.writes and group.writers[slot] is not new.writers[slot]:
            return False
        if slot in group.reads and (None in walks or not group.reads[slot] <= walks):
            return False
    return True


def may_fail(item: Item) -> bool:
    if isinstance(item, Opaque):
        return facts_of(item.node).may_fail
    return any(expr.op == "checked" for expr in in_order([root for s in item.statements for root in s.roots]))


def _grouped(items: Sequence[tuple[Item, list[Expr]]], keeps_writes_after_checks: bool) -> list[_Group]:
    is_long = len(items) > _LONG_PROGRAM
    most = (_MOST_ACCESSES_IN_LONG_PROGRAMS,) * 2 if is_long else (_MOST_SCALAR_ACCESSES, _MOST_LOOP_ACCESSES)
    groups: list[_Group] = []
    start = last_check = _Group((-1,), None)
    last_write: dict[Slot, _Group] = {}
    last_use: dict[Slot, _Group] = {}
    for time, (item, loads) in enumerate(items):
        new = _describe(item, loads, (time,))
        after = [last_write.get(slot, start) for slot in new.reads] + [last_use.get(slot, start) for slot in new.writes]
        waits = any(slot.pinned for slot in new.writes)
        floor = max([*after, last_check] if waits else after, key=lambda group: group.position, default=start)
        later = [g for g in groups[-1 if is_long else -_GROUPS_TO_CONSIDER :] if g.position > floor.position]
        is_small = new.extents is not None and estimate(element_count(new.extents)) <= _SMALL
        # A sibling is worth joining if it reads the same memory, or if a kernel less is all there is to gain.
        siblings = [g for g in reversed(later) if is_small or not g.reads.keys().isdisjoint(new.reads)]
        choices = [*siblings, floor] if is_long else [floor, *siblings]
        choices = [group for group in choices if not (waits and new.extents and group is last_check)]
        group = next((group for group in choices if _may_join(group, new, most)), None)
        if group is None:
            group = new
            groups.append(new)
            if is_small and not is_long and floor is not start and len(floor.position) < 8:
                new.position = (*floor.position, time)
        else:
            _absorb(group, new)
        if keeps_writes_after_checks and may_fail(item) and last_check.position < group.position:
            last_check = group
        last_write.update(dict.fromkeys(new.writes, group))
        for slot in (*new.reads, *new.writes):
            if last_use.get(slot, start).position < group.position:
                last_use[slot] = group
    return sorted(groups, key=lambda group: group.position)


def _absorb(group: _Group, new: _Group) -> None:
    group.extents = common_loops(group.extents, new.extents)  # type: ignore[arg-type]
    group.items += new.items
    group.accesses += new.accesses
    group.writers.update(new.writers)
    for mine, theirs in ((group.reads, new.reads), (group.writes, new.writes)):
        for slot, walks in theirs.items():
            mine[slot] |= walks


def _merge(group: _Group) -> Nest:
    """One nest for the group, in which a load of what it has just stored is that value."""
    extents = group.items[0].extents if group.extents is None else group.extents
    expressions, statements = Expressions(), []
    stored: dict[tuple[Slot, Affine], Expr] = {}
    rebuilt: dict[Shape, dict[Expr, Expr]] = defaultdict(dict)
    for nest in group.items:
        done, refine = rebuilt[nest.extents], _Refinement(nest.extents, extents)
        for expr in in_order([root for s in nest.statements for root in s.roots], done):
            op, data, found = expr.op, expr.data, None
            args, affine = tuple(map(done.__getitem__, expr.args)), expr.affine and refine(expr.affine)
            if op == "load":
                data = data.home
                found = None if args else stored.get((data, affine))
            done[expr] = found or expressions.make(op, expr.dtype, args, data, affine)
        for s in nest.statements:
            home, target, value = s.slot.home, refine(s.target), done[s.value]
            statements.append(Statement(s.kind, home, target, value, s.combine, s.dynamic and done[s.dynamic]))
            if s.kind is Write.ASSIGN:
                stored[home, target] = value
    # Of the assignments to one place only the last matters, unless a scatter reads it in between.
    scattered = {s.slot for s in statements if s.kind is not Write.ASSIGN}
    last = {(s.slot, s.target): s for s in statements}
    statements = [s for s in statements if s.slot in scattered or last[s.slot, s.target] is s]
    return Nest(extents, statements, [node for nest in group.items for node in nest.nodes])


class _Refinement:
    """Rewrites an index over the loops `coarse` as one over the loops `fine` that they are groupings of."""

    def __init__(self, coarse: Shape, fine: Shape) -> None:
        self.scales: list[tuple[int, Dim]] | None = None if coarse == fine else []
        loop, scale = len(coarse) - 1, 1
        for extent in reversed(fine) if self.scales is not None else ():
            if scale == coarse[loop]:
                loop, scale = loop - 1, 1
            self.scales.insert(0, (loop, scale))  # type: ignore[union-attr]
            scale = scale * extent

    def __call__(self, affine: Affine) -> Affine:
        if self.scales is None:
            return affine
        return Affine(affine.offset, tuple(affine.strides[loop] * scale for loop, scale in self.scales))


def _without_dead_stores(items: list[Item]) -> list[Item]:
    needed: set[Slot] = set()
    kept = []
    for item in reversed(items):
        if isinstance(item, Opaque):
            needed.update(view.slot.home for view in item.inputs)
        else:
            item.statements = [s for s in item.statements if s.slot.pinned or s.slot in needed]
            needed.update(load.data for load in loads_of(item))
        if isinstance(item, Opaque) or item.statements:
            kept.append(item)
    return kept[::-1]
