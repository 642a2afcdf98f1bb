"""Writes instructions: gives registers their slots, and turns polynomials into operands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from tidu._backends.cpu.program import Let
from tidu._backends.cpu.runtime.arena import ARENA, THREAD
from tidu._backends.cpu.runtime.instructions import OPERAND_WORDS, REGISTERS, Op, Slot
from tidu_rules.sizes import Dim, Monomial, Size, terms_of

Operand: TypeAlias = tuple[int, int, int]

_OPS = {"min": Op.MIN, "max": Op.MAX, "//": Op.DIVIDE, "%": Op.REMAINDER}


def slot_value(slot: int, plus: int = 0) -> Operand:
    return int(slot), 0, plus


def number(value: int) -> Operand:
    return 0, 0, value


class Slots:
    """Numbers the slots of a frame. A register's key is its name; the runtime's own slots have other keys."""

    def __init__(self) -> None:
        named = {ARENA: Slot.ARENA, THREAD: Slot.THREAD, **REGISTERS}
        self.numbers: dict[Hashable, int] = {name: int(slot) for name, slot in named.items()}
        self.count = len(Slot)
        self.most_operands = 3

    def of(self, key: Hashable, width: int = 1) -> int:
        """The first of `width` slots in a row."""
        if key not in self.numbers:
            self.numbers[key] = self.count
            self.count += width
        return self.numbers[key]


class Section:
    """A run of instructions. Polynomials in `fixed` registers alone are computed once, by `prologue`."""

    def __init__(self, slots: Slots, prologue: Section | None = None, fixed: frozenset[str] = frozenset()) -> None:
        self.slots, self.prologue, self.fixed = slots, prologue, fixed
        self.words: list[int] = []
        self.reads: set[int] = set()  # each operand's first word
        self._kept: dict[Size, int] = {}
        self._linear: dict[Size, Operand] = {}
        self._temporaries: dict[Size, Operand] = {}

    def nested(self) -> Section:
        return Section(self.slots, self.prologue, self.fixed)

    def emit(self, op: Op, x: int = 0, y: int = 0, operands: Sequence[Operand] = ()) -> int:
        """Appends an instruction, and gives its position. The operands that were computed for it expire."""
        self._temporaries.clear()
        self.slots.most_operands = max(self.slots.most_operands, len(operands))
        return self._append(op, x, y, operands)

    def _append(self, op: Op, x: int, y: int, operands: Sequence[Operand]) -> int:
        words = self.words
        position = len(words)
        words += (op | len(operands) << 32, x, y)
        for operand in operands:
            words += operand
        self.reads.update(words[position + OPERAND_WORDS :: OPERAND_WORDS])
        return position

    def jump(self) -> int:
        return self.emit(Op.JUMP_IF_LESS, operands=(number(0), number(1)))

    def land(self, jump: int) -> None:
        """Makes the jump at that position come here."""
        self.words[jump + 1] = len(self.words) - jump

    def assign(self, slot: int, a: Operand, plus: Operand = (0, 0, 0)) -> None:
        self.emit(Op.MULTIPLY_ADD, slot, 0, (a, number(1), plus))

    def let(self, step: Let, checked: bool = False) -> None:
        convert = self.checked_operand if checked else self.operand
        slot, a, b = self.slots.of(step.register), convert(step.a), convert(step.b)
        if step.op == "+":
            self.assign(slot, a, b)
        else:
            self.emit(_OPS[step.op], slot, 0, (a, b))

    def operand(self, dim: Dim) -> Operand:
        """`dim`, with no base. Whatever an operand cannot express is computed by instructions that this appends."""
        if not isinstance(dim, Size):
            return 0, 0, (int(dim) + (1 << 63)) % (1 << 64) - (1 << 63)
        if known := self._linear.get(dim):
            return known
        constant = 0 if dim.terms[0][0] else dim.terms[0][1]
        varying = Size(dim.terms[1:]) if constant else dim
        (names, factor), *others = varying.terms
        if not others and len(names) == 1:
            self._linear[dim] = self.slots.of(names[0]) << 32, factor, constant
        elif self.prologue is not None and all(self.fixed.issuperset(names) for names, _ in varying.terms):
            self._linear[dim] = self.prologue.keep(varying) << 32, 1, constant
        else:
            return self.checked_operand(varying)[0], 1, constant
        return self._linear[dim]

    def checked_operand(self, dim: Dim) -> Operand:
        """`dim`, computed so that an overflow stops the run."""
        if not isinstance(dim, Size):
            return number(min(int(dim), (1 << 63) - 1))
        if dim not in self._temporaries:
            slot = self.slots.of(("temporary", len(self._temporaries)))
            self._compute(slot, dim)
            self._temporaries[dim] = slot << 32, 1, 0
        return self._temporaries[dim]

    def keep(self, dim: Size) -> int:
        """A slot that holds `dim` from here on."""
        if dim not in self._kept:
            self._kept[dim] = self.slots.of(("kept", dim))
            self._compute(self._kept[dim], dim)
        return self._kept[dim]

    def _compute(self, slot: int, dim: Size) -> None:
        """Sums `dim` as products of changing registers, each with a coefficient that is fixed."""
        coefficients: dict[Monomial, list[tuple[Monomial, int]]] = defaultdict(list)
        for names, factor in terms_of(dim):
            changing = tuple(name for name in names if name not in self.fixed)
            coefficients[changing].append((tuple(name for name in names if name in self.fixed), factor))
        total = self._coefficient(coefficients.pop((), [((), 0)]))
        if not coefficients:
            self._append(Op.MULTIPLY_ADD, slot, 0, (total, number(1), number(0)))
        for (*others, last), terms in coefficients.items():
            product, partial = self._coefficient(terms), self.slots.of(("product",))
            for name in others:
                self._append(Op.MULTIPLY_ADD, partial, 0, (product, slot_value(self.slots.of(name)), number(0)))
                product = slot_value(partial)
            self._append(Op.MULTIPLY_ADD, slot, 0, (product, slot_value(self.slots.of(last)), total))
            total = slot_value(slot)

    def _coefficient(self, terms: list[tuple[Monomial, int]]) -> Operand:
        if self.prologue is not None and any(names for names, _ in terms):
            return slot_value(self.prologue.keep(Size(tuple(sorted(terms)))))
        return number(terms[0][1])
