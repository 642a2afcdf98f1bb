"""Divides work among threads. Neighbouring kernels that keep to the same rows run together, a tile at a time.

A value that only such a group uses is then never whole: each thread holds one tile of it, in its own cache.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tidu._backends.cpu.program import KernelCall, Let, Parallel, Step, Timed
from tidu._backends.cpu.work import Access, Part, Work
from tidu._backends.loops.nest import Slot
from tidu._backends.memory import Address, Buffer
from tidu_rules.costs import estimate
from tidu_rules.sizes import Dim, Size, exact_quotient, terms_of

LEAST_NANOSECONDS = 10_000  # below this, waking a thread costs more than it gains
LEAST_NANOSECONDS_IN_LOOPS = 2_500  # there the threads are already awake
TILE_BYTES = 192 << 10
PARTS_A_THREAD = 4
LEAST_PART_NANOSECONDS = 10_000
_LEAST_MEMBER_NANOSECONDS = 300
_MOST_TILE_NANOSECONDS = 400_000  # a tile that takes longer has outgrown the cache
_MOST_CUT_OVERHEAD = 0.04
_MOST_IMBALANCE = 1.15
_CHEAP_CUT = 24  # nanoseconds: a part leaves at most a few numbers to be added up

_registers = itertools.count()


def new_register(name: str) -> str:
    return f"%{name}{next(_registers)}"


@dataclass
class TileGroup:
    """Kernels that can all be cut into `units` equal ranges, with no range depending on another."""

    units: Dim
    members: list[Work] = field(default_factory=list)
    accesses: dict[Slot, list[Access]] = field(default_factory=dict)

    @property
    def nanoseconds(self) -> float:
        return sum(work.nanoseconds for work in self.members)

    def conflicts(self, work: Work) -> list[Access]:
        """Both sides of each dependency between the group and `work`."""
        pairs = [(mine, theirs) for theirs in work.accesses for mine in self.accesses.get(theirs.slot.home, ())]
        return [access for pair in pairs if pair[0].writes or pair[1].writes for access in pair]

    def units_with(self, work: Work) -> Any:
        counts = [self.units, work.items, *(access.shares for access in self.conflicts(work))]
        # Symbolic counts have a common divisor if they are multiples of one product of names.
        terms = [terms_of(count) for count in counts]
        if any(len(each) != 1 for each in terms) or len({each[0][0] for each in terms}) != 1:
            return 1
        return math.prod(map(Size.named, terms[0][0][0]), start=math.gcd(*(each[0][1] for each in terms)))

    def add(self, work: Work, units: Dim) -> None:
        self.units = units
        self.members.append(work)
        for access in work.accesses:
            self.accesses.setdefault(access.slot.home, []).append(access)


class Tiler:
    """Turns one graph's works, and the steps between them, into steps. It notes the labels that it `threaded`."""

    def __init__(self, threads: int, in_loop: bool, threaded: set[int]) -> None:
        self.threads, self.threaded = threads, threaded
        self.least = LEAST_NANOSECONDS_IN_LOOPS if in_loop else LEAST_NANOSECONDS

    def steps(self, sequence: Sequence[Work | list[Step]], outside: set[Buffer]) -> list[Step]:
        """`outside` holds the buffers that the ready-made steps use."""
        groups = self._groups(sequence)
        users = Counter(slot for group in groups if isinstance(group, TileGroup) for slot in group.accesses)
        steps: list[Step] = []
        for group in groups:
            if isinstance(group, TileGroup):
                own = [slot for slot in group.accesses if users[slot] == 1 and not slot.pinned]
                steps += self._run(group, [slot for slot in own if slot.address.buffer not in outside])
            else:
                steps += group
        return steps

    def _shares_evenly(self, units: int) -> bool:
        return units > 1 and -(-units // self.threads) * self.threads <= _MOST_IMBALANCE * units

    def _groups(self, sequence: Sequence[Work | list[Step]]) -> list[TileGroup | list[Step]]:
        groups: list[Any] = []
        for work in sequence:
            last = groups[-1] if groups and isinstance(groups[-1], TileGroup) and groups[-1].units != 1 else None
            if not isinstance(work, Work):
                groups.append(work)
                continue
            if last and work.nanoseconds + last.nanoseconds >= _LEAST_MEMBER_NANOSECONDS:
                units = last.units_with(work)
                # Joining must not leave tiles much larger than the cache, where there was a finer cut.
                coarsest = min(estimate(last.units), estimate(work.items), last.nanoseconds // _MOST_TILE_NANOSECONDS)
                if self._shares_evenly(estimate(units)) and estimate(units) >= coarsest:
                    last.add(work, units)
                    continue
            group = TileGroup(work.items)
            group.add(work, work.items)
            is_aside = last is not None and work.nanoseconds < self.least and not last.conflicts(work)
            groups.insert(len(groups) - is_aside, group)
        return groups

    def _part_count(self, group: TileGroup, units: int) -> int:
        nanoseconds, threads = group.nanoseconds, self.threads
        shared = sum(estimate(slot.type.nbytes) for slot, accesses in group.accesses.items() if len(accesses) > 1)
        for_cache = -(-shared // TILE_BYTES) if len(group.members) > 1 else 1
        needed = max(for_cache, *(work.least_parts for work in group.members))
        if nanoseconds < self.least or (threads == 1 and needed <= 1):
            return 1
        for_balance = min(PARTS_A_THREAD * threads, nanoseconds // LEAST_PART_NANOSECONDS) if threads > 1 else 1
        affordable = _MOST_CUT_OVERHEAD * nanoseconds / (1 + sum(work.cut_cost for work in group.members))
        rounds = max(1, -(-int(min(max(needed, for_balance), affordable)) // threads))
        return min(rounds * threads, units, *(work.most_parts for work in group.members))

    def _run(self, group: TileGroup, own: list[Slot]) -> list[Step]:
        if type(group.units) is not int or any(type(work.points) is not int for work in group.members):
            if (
                type(group.units) is Size
                and len(group.members) > 1
                and all(w.cut_cost <= _CHEAP_CUT for w in group.members)
            ):
                return self._run_symbolic_tiles(group, own)
            return [step for work in group.members for step in self._run_symbolic(work)]
        # Units are bundled so that cuts fall between whole vectors, if there are enough of them.
        bundle = math.lcm(
            *(
                work.granule // math.gcd(work.granule, estimate(work.items) // max(group.units, 1))
                for work in group.members
            )
        )
        bundle = bundle if group.units >= 8 * bundle * self.threads else 1
        bundles = -(-group.units // bundle)
        count = self._part_count(group, bundles)
        if count <= 1:
            return self._serial(group)
        index, begin, end, cuts = _cuts(count, bundles, bundle, group.units)
        largest = -(-bundles // count) * bundle
        return self._in_parts(group, own, Part(index, count, count, begin, end, bundle), largest, cuts)

    def _in_parts(self, group: TileGroup, own: list[Slot], part: Part, largest: int, cuts: list[Step]) -> list[Step]:
        """`part` counts the group's units, of which no part has more than `largest`."""
        tiles = {
            slot.address.buffer: _tile(slot, group.units, largest, part.begin)
            for slot in own
            if all(exact_quotient(access.shares, group.units) for access in group.accesses[slot])
        }
        body, after = cuts, []
        for work in group.members:
            scale = work.items // group.units
            scaled = replace(part, begin=part.begin * scale, end=part.end * scale, multiple=part.multiple * scale)
            inside, following = work.part(scaled)
            body.append(Timed(work.label, tuple(_relocated(call, tiles) for call in inside)))
            after += [Timed(work.label, tuple(following))] if following else []
            if self.threads > 1:
                self.threaded.add(work.label)
        return [Parallel(str(part.index), part.count, tuple(body)), *after]

    def _run_symbolic_tiles(self, group: TileGroup, own: list[Slot]) -> list[Step]:
        """Tiles have a fixed number of units, and each call works out how many tiles there are."""
        typical, bundle = estimate(group.units), math.lcm(*(work.granule for work in group.members))
        shared = sum(estimate(slot.type.nbytes) for slot, accesses in group.accesses.items() if len(accesses) > 1)
        share = min(TILE_BYTES / max(shared, 1), 2 * LEAST_PART_NANOSECONDS / max(group.nanoseconds, 1))
        size = max(int(share * typical) // bundle, 1) * bundle
        index, count, end = (Size.named(new_register(name)) for name in ("part", "parts", "last"))
        part = Part(index, count, group.units, index * size, end, size)
        steps = self._in_parts(group, own, part, size, [Let(str(end), (index + 1) * size, "min", group.units)])
        return [Let(str(count), group.units + size - 1, "//", size), *steps]

    def _serial(self, group: TileGroup) -> list[Step]:
        return [Timed(work.label, tuple(work.whole())) for work in group.members]

    def _run_symbolic(self, work: Work) -> list[Step]:
        """The number of parts is worked out on each call, from the sizes."""
        if self.threads == 1 or work.items == 1:
            return [Timed(work.label, tuple(work.whole()))]
        most = self.threads * (PARTS_A_THREAD if work.cut_cost < _MOST_CUT_OVERHEAD * LEAST_PART_NANOSECONDS else 1)
        points_a_part = max(1, int(estimate(work.points) * self.least / 2 / max(work.nanoseconds, 1)))
        count, bundles = (Size.named(new_register(name)) for name in ("parts", "bundles"))
        steps: list[Step] = [
            Let(str(bundles), work.items + work.granule - 1, "//", work.granule),
            Let(str(count), work.points, "//", points_a_part),
            *(Let(str(count), count, op, bound) for op, bound in (("min", most), ("max", 1), ("min", bundles))),  # type: ignore[arg-type]
        ]
        index, begin, end, cuts = _cuts(count, bundles, work.granule, work.items)
        inside, after = work.part(Part(index, count, most, begin, end, work.granule))
        self.threaded.add(work.label)
        return [
            *steps,
            Parallel(str(index), count, (*cuts, Timed(work.label, tuple(inside)))),
            Timed(work.label, tuple(after)),
        ]


def _cuts(count: Dim, bundles: Dim, bundle: int, units: Dim) -> tuple[Size, Dim, Dim, list[Step]]:
    """A register for the part, the range of units that it covers, and the steps that work that range out."""
    index, first, last = (Size.named(new_register(name)) for name in ("part", "first", "last"))
    if type(count) is int and type(units) is int and units % (count * bundle) == 0:
        return index, index * (units // count), (index + 1) * (units // count), []
    steps: list[Step] = [
        Let(str(first), index * bundles, "//", count),
        Let(str(last), (index + 1) * bundles, "//", count),
    ]
    return index, first * bundle, last, [*steps, Let(str(last), last * bundle, "min", units)]


def _tile(slot: Slot, units: Dim, largest: int, begin: Dim) -> Address:
    """Where `slot` would start, for the tile from `begin` to lie in a thread's own buffer."""
    unit_bytes = slot.type.nbytes // units
    return Address(Buffer(unit_bytes * largest, private=True), -unit_bytes * begin)


def _relocated(call: Any, tiles: dict[Buffer, Address]) -> KernelCall:
    def moved(word: Any) -> Any:
        tile = tiles.get(word.buffer) if type(word) is Address else None
        return word if tile is None else Address(tile.buffer, tile.offset + word.offset)

    return replace(call, arguments=tuple(map(moved, call.arguments))) if tiles else call
