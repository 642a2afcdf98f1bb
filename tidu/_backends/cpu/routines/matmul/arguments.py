"""Names for a kernel's arguments, shared by the code that passes them and the code that reads them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

from tidu._backends.cpu.llvm.builder import I64, PTR, Function, Value
from tidu._backends.cpu.program import Word

# An `Address` or a `Dim` on the caller's side, and a `Value` on the kernel's.
Pointer: TypeAlias = Any
Integer: TypeAlias = Any


@dataclass(frozen=True)
class Arguments:
    """A record of 64-bit words. Strides count elements, and a flag is 0 or 1."""

    def words(self) -> tuple[Word, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def read(cls, f: Function, at: Value) -> Self:
        return cls(*(f.load(PTR if field.type == "Pointer" else I64, at, i) for i, field in enumerate(fields(cls))))

    @classmethod
    def after(cls, f: Function, at: Value, count: Value | int = 1) -> Value:
        """The address that follows `count` of these records."""
        return f.offset(at, I64, count * len(fields(cls)))
