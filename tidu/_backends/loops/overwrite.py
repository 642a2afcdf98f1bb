"""Lets a value take the memory of one that is dead, so that a small update does not copy its whole array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tidu._backends.loops.expressions import Expr, in_order
from tidu._backends.loops.nest import Item, Nest, Slot, Write
from tidu._backends.loops.stages import Stages
from tidu_rules.costs import estimate
from tidu_rules.sizes import element_count

_LEAST_POINTS_TO_BORROW = 1 << 15


def loads_of(nest: Nest) -> list[Expr]:
    return [expr for expr in in_order([root for s in nest.statements for root in s.roots]) if expr.op == "load"]


def _written(item: Item) -> list[Slot]:
    return [s.slot for s in item.statements] if isinstance(item, Nest) else [view.slot for view in item.outputs]


class Overwriter:
    """Merges the slots of `stages`. `finish` gives the items that are left, each with its loads."""

    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self.loads = [loads_of(item) if isinstance(item, Nest) else [] for item in stages.items]
        self.last_read: dict[Slot, int] = defaultdict(lambda: -1)
        self.first_write: dict[Slot, int] = {}
        for time, (item, loads) in enumerate(zip(stages.items, self.loads)):
            for slot in [load.data for load in loads] if isinstance(item, Nest) else [v.slot for v in item.inputs]:
                self.last_read[slot] = time
            for slot in _written(item):
                self.first_write.setdefault(slot, time)
        # Backwards, so that a whole chain of updates ends up in the home of its last.
        for time, item in reversed(list(enumerate(stages.items))):
            if (
                isinstance(item, Nest)
                and (source := item.copies)
                and not source.pinned
                and self.last_read[source] == time
            ):
                source.home = item.statements[0].slot.home
                self.first_write[source.home] = self.first_write.get(source, time)

    def share(self, input: int, output: int) -> bool:
        """Puts an output in the memory of an input, as a loop would like for its carry, if that is safe."""
        old, new = self.stages.inputs[input], self.stages.outputs[output]
        time = self.first_write.get(new, len(self.loads))
        if self.last_read[old] > time or (
            self.last_read[old] == time and not self._reads_where_it_writes(time, old, new)
        ):
            return False
        old.home = new
        return True

    def _reads_where_it_writes(self, time: int, old: Slot, new: Slot) -> bool:
        item = self.stages.items[time]
        if not isinstance(item, Nest) or any(s.kind is not Write.ASSIGN for s in item.statements):
            return False
        targets = {s.target for s in item.statements if s.slot.home is new}
        return not item.extents or all(not e.args and e.affine in targets for e in self.loads[time] if e.data is old)

    def finish(self) -> list[tuple[Item, list[Expr]]]:
        def is_idle(item: Item) -> bool:
            return (
                isinstance(item, Nest) and item.copies is not None and item.copies.home is item.statements[0].slot.home
            )

        return [(item, loads) for item, loads in zip(self.stages.items, self.loads) if not is_idle(item)]


def borrow_outputs(items: Sequence[Item]) -> None:
    """After fusion, keeps a large temporary in the output that is computed from it entry by entry."""
    last_use: dict[Slot, int] = {}
    first_use: dict[Slot, int] = {}
    members: dict[Slot, set[Slot]] = defaultdict(set)
    for time, item in enumerate(items):
        read = [load.data for load in loads_of(item)] if isinstance(item, Nest) else [v.slot for v in item.inputs]
        for slot in (*read, *_written(item)):
            last_use[slot.home] = time
            first_use.setdefault(slot.home, time)
            members[slot.home].update((slot, slot.home))
    for time, item in enumerate(items):
        if not isinstance(item, Nest) or estimate(element_count(item.extents)) < _LEAST_POINTS_TO_BORROW:
            continue
        loads, written = loads_of(item), _written(item)
        for statement in item.statements:
            output, target = statement.slot, statement.target
            is_new = first_use[output] == time and all(load.data.home is not output for load in loads)
            if not (statement.kind is Write.ASSIGN and output.pinned and is_new and written.count(output) == 1):
                continue
            for old in dict.fromkeys(load.data for load in loads):
                is_alike = (old.type.dtype, old.type.size) == (output.type.dtype, output.type.size)
                is_free = old.home is old and not old.pinned and last_use[old] == time and old not in written
                if is_alike and is_free and all(not e.args and e.affine == target for e in loads if e.data is old):
                    for slot in members[old]:
                        slot.home = output
                    break
