"""The vocabulary of the runtime's own native code, in which every number and address is a 64-bit word."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tidu._backends.cpu.llvm.builder import I32, I64, PTR, VOID, Function, Operand, Type, Value

Case = TypeVar("Case", bound=int)
Kept = TypeVar("Kept")


class Words:
    """The array of words at an address. The atomic methods are sequentially consistent."""

    def __init__(self, address: Value) -> None:
        self.function = address.function
        self.pointer = self.function.convert("inttoptr", address, PTR)

    def __getitem__(self, index: Value | int) -> Value:
        return self.function.load(I64, self.pointer, index)

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        self.function.store(self.function.coerce(value, I64), self.pointer, index)

    def address(self, index: Value | int = 0) -> Value:
        return self.function.convert("ptrtoint", self._at(index), I64)

    def after(self, index: Value | int) -> Words:
        return Words(self._at(index))

    def half(self, index: int) -> Value:
        """The unsigned 32-bit number at `index`, counted in halves of a word."""
        return self.function.convert("zext", self.function.load(I32, self.pointer, index), I64)

    def observe(self, index: Value | int) -> Value:
        return self.function.emit(I64, f"load atomic i64, {self._at(index)} seq_cst, align 8")

    def update(self, operation: str, index: Value | int, value: Operand) -> Value:
        """Applies `add`, `xchg` or the like atomically, and gives the word that was there."""
        f = self.function
        return f.emit(I64, f"atomicrmw {operation} {self._at(index)}, {f.coerce(value, I64)} seq_cst")

    def replace(self, index: Value | int, expected: Operand, value: Operand) -> Value:
        """Stores `value` if the word is `expected`, atomically, and tells whether it was."""
        f = self.function
        old, new = f.coerce(expected, I64), f.coerce(value, I64)
        pair = f.emit(I64, f"cmpxchg {self._at(index)}, {old}, {new} seq_cst seq_cst")
        return f.emit(I64, f"extractvalue {{i64, i1}} {pair.text}, 0").eq(old)

    def _at(self, index: Value | int) -> Value:
        return self.function.offset(self.pointer, I64, index)


def call(f: Function, callee: str | Value, *arguments: Value | int, result: Type = I64) -> Value:
    """Calls a C function by name or address. A C `int` that it returns is widened to a word."""
    target = callee if isinstance(callee, str) else f.convert("inttoptr", callee, PTR)
    value = f.call(target, result, *(a if isinstance(a, Value) else f.constant(I64, a) for a in arguments))
    return f.convert("sext", value, I64) if result is I32 else value


def drop(reference: Value) -> None:
    call(reference.function, "Py_DecRef", reference, result=VOID)


def leave(f: Function, status: Value) -> None:
    """Returns a word from a kernel."""
    f.leave(f.convert("trunc", status, I32))


def cases(value: Value, choices: Iterable[Case]) -> Iterator[Case]:
    """A switch: `for choice in cases(value, choices)` writes each branch in turn. Any other value skips them all."""
    f = value.function
    labels, done = {choice: f.fresh("case") for choice in choices}, f.fresh("done")
    branches = " ".join(f"i64 {int(choice)}, label %{label}" for choice, label in labels.items())
    f.emit(VOID, f"switch {value}, label %{done} [{branches}]")
    for choice, label in labels.items():
        f.label(label)
        yield choice
        f.jump(done)
    f.label(done)


def immortal(value: Kept) -> Kept:
    """Keeps `value` even through the interpreter's shutdown, for what native code may use until the process ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
