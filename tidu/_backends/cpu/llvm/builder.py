"""A small typed builder of LLVM IR, so that a kernel reads like its loop nest.

It writes text directly: llvmlite's own builder takes longer to make a kernel than LLVM takes to compile it.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

_BITS = {"double": 64, "float": 32, "half": 16, "ptr": 64, "void": 0}


class Type:
    """A scalar type, or a vector of `lanes` of them. There is one object for each, so `is` compares them."""

    __slots__ = ("_family", "bits", "is_float", "lanes", "suffix", "text")

    def __init__(self, name: str, lanes: int = 1, family: dict[int, Type] | None = None) -> None:
        self.lanes = lanes
        self.text = name if lanes == 1 else f"<{lanes} x {name}>"
        self.bits = _BITS[name] if name in _BITS else int(name[1:])
        self.is_float = name in ("double", "float", "half")
        scalar = "p0" if name == "ptr" else f"{'f' if self.is_float else 'i'}{self.bits}"
        self.suffix = scalar if lanes == 1 else f"v{lanes}{scalar}"  # as the names of intrinsics spell it
        self._family = {1: self} if family is None else family

    @property
    def scalar(self) -> Type:
        return self._family[1]

    def times(self, lanes: int) -> Type:
        """This type's scalar, `lanes` wide. One lane is the scalar itself."""
        family = self._family
        return family.get(lanes) or family.setdefault(lanes, Type(family[1].text, lanes, family))

    def __repr__(self) -> str:
        return self.text


VOID, PTR, F16, F32, F64 = map(Type, ("void", "ptr", "half", "float", "double"))
I1, I8, I16, I32, I64 = map(Type, ("i1", "i8", "i16", "i32", "i64"))
INTEGERS = {t.bits: t for t in (I1, I8, I16, I32, I64, Type("i128"))}


def _arithmetic(integer: str, floating: str, reflected: bool = False) -> Any:
    def method(self: Value, other: Operand) -> Value:
        a, b = (other, self) if reflected else (self, other)
        return self.function.binary(floating if self.type.is_float else integer, a, b)

    return method


def _comparison(integer: str, floating: str) -> Any:
    def method(self: Value, other: Operand) -> Value:
        return self.function.compare(floating if self.type.is_float else integer, self, other)

    return method


class Value:
    """An SSA value. Operators treat integers as signed and floats as strict IEEE; scalars splat to fit vectors."""

    __slots__ = ("function", "text", "type")

    def __init__(self, function: Function, type: Type, text: str) -> None:
        self.function, self.type, self.text = function, type, text

    def __str__(self) -> str:
        return f"{self.type.text} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("the truth of an IR value is not known until it runs; use Function.when")

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", True)
    __floordiv__, __mod__ = _arithmetic("sdiv", ""), _arithmetic("srem", "")  # both round toward zero
    __and__, __or__, __xor__ = _arithmetic("and", ""), _arithmetic("or", ""), _arithmetic("xor", "")
    __lshift__, __rshift__ = _arithmetic("shl", ""), _arithmetic("ashr", "")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    eq, ne = _comparison("eq", "oeq"), _comparison("ne", "une")

    def __neg__(self) -> Value:
        return self.function.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1


Operand: TypeAlias = Value | int | float


class Variable:
    """A mutable local. The compiler promotes it to a register."""

    def __init__(self, function: Function, type: Type) -> None:
        self.function, self.type, self.slot = function, type, function.stack(type)

    def get(self) -> Value:
        return self.function.load(self.type, self.slot)

    def set(self, value: Operand) -> None:
        self.function.store(self.function.coerce(value, self.type), self.slot)


class Module:
    """Functions, and the declarations and globals that they share."""

    def __init__(self, is_optimised: bool = False) -> None:
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}
        self.is_optimised = is_optimised

    def include(self, other: Module) -> None:
        self.functions |= other.functions
        self.globals |= other.globals

    def function(self, name: str, result: Type, parameters: Sequence[Type], linkage: str = "") -> Function:
        self.functions[name] = function = Function(self, name, result, parameters, linkage)
        return function

    def __str__(self) -> str:
        declared = [text for name, text in self.globals.items() if name not in self.functions]
        return "\n".join([*declared, *map(str, self.functions.values())])


class Function:
    """One function under construction. Instructions go to the end of the current block."""

    def __init__(self, module: Module, name: str, result: Type, parameters: Sequence[Type], linkage: str) -> None:
        self.module, self.name, self.result, self.linkage = module, name, result, linkage
        self.parameters = [Value(self, t, f"%p{i}") for i, t in enumerate(parameters)]
        self.attributes = "nounwind"
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._aliasing = ""

    def __str__(self) -> str:
        head = f"define {self.linkage} {self.result} @{self.name}({', '.join(map(str, self.parameters))})"
        return "\n".join([f"{head} {self.attributes} {{", *self._slots, *self._lines, "}"])

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def emit(self, type: Type, instruction: str) -> Value:
        """Appends any instruction, and returns its result."""
        if type is VOID:
            self._lines.append(instruction)
            return Value(self, VOID, "")
        self._names += 1
        self._lines.append(f"%v{self._names} = {instruction}")
        return Value(self, type, f"%v{self._names}")

    # Values

    def constant(self, type: Type, number: Any) -> Value:
        """`number` in every lane, or a sequence with one number a lane."""
        scalar = type.scalar
        if isinstance(number, Sequence):
            lanes = ", ".join(str(self.constant(scalar, n)) for n in number)
            return Value(self, type, f"<{lanes}>") if type.lanes > 1 else self.constant(scalar, number[0])
        if scalar is F16:
            text = f"0xH{struct.pack('>e', number).hex()}"
        elif scalar.is_float:
            rounded = struct.unpack("f", struct.pack("f", number))[0] if scalar is F32 else number
            text = f"0x{struct.pack('>d', rounded).hex()}"
        elif scalar is PTR:
            text = f"inttoptr (i64 {number} to ptr)" if number else "null"
        else:
            half = 1 << scalar.bits - 1
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, type, text if type.lanes == 1 else f"splat ({scalar.text} {text})")

    def coerce(self, operand: Operand, type: Type) -> Value:
        if not isinstance(operand, Value):
            return self.constant(type, operand)
        if operand.type is type:
            return operand
        if operand.type is not type.scalar:
            raise TypeError(f"expected {type}, got {operand.type}")
        return self.splat(operand, type.lanes)

    def _unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        types = [x.type for x in operands if isinstance(x, Value)]
        type = types[0].times(max(lanes, *[t.lanes for t in types]))
        return [self.coerce(x, type) for x in operands]

    def binary(self, opcode: str, a: Operand, b: Operand) -> Value:
        x, y = self._unify(a, b)
        return self.emit(x.type, f"{opcode} {x.type.text} {x.text}, {y.text}")

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        x, y = self._unify(a, b)
        return self.emit(I1.times(x.type.lanes), f"{'f' if x.type.is_float else 'i'}cmp {predicate} {x}, {y.text}")

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        x, y = self._unify(a, b, lanes=condition.type.lanes)
        return self.emit(x.type, f"select {condition}, {x}, {y}")

    def convert(self, opcode: str, value: Value, scalar: Type) -> Value:
        """A lane-by-lane cast such as `sext`, `fptosi` or `bitcast`."""
        type = scalar.times(value.type.lanes)
        return value if type is value.type else self.emit(type, f"{opcode} {value} to {type.text}")

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """A lane-by-lane intrinsic whose operands and result share a type, such as `fmuladd`, `sqrt` or `smin`."""
        values = self._unify(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def call(self, callee: str | Value, result: Type, *arguments: Value) -> Value:
        """Calls a function pointer, a function of this module, or an outside symbol."""
        if isinstance(callee, str) and callee not in self.module.globals:
            parameters = ", ".join(a.type.text for a in arguments)
            self.module.globals[callee] = f"declare {result} @{callee}({parameters})"
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        return self.emit(result, f"call {result.text} {target}({', '.join(map(str, arguments))})")

    # Vectors

    def splat(self, value: Value, lanes: int) -> Value:
        if value.type.lanes == lanes:
            return value
        type = value.type.times(lanes)
        first = self.emit(type, f"insertelement {type.text} poison, {value}, i32 0")
        return self.emit(type, f"shufflevector {first}, {type.text} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, vector: Value, index: int) -> Value:
        return (
            vector if vector.type.lanes == 1 else self.emit(vector.type.scalar, f"extractelement {vector}, i32 {index}")
        )

    def pack(self, scalars: Sequence[Value]) -> Value:
        """The vector of `scalars`."""
        if len(scalars) == 1:
            return scalars[0]
        vector = Value(self, scalars[0].type.times(len(scalars)), "poison")
        for index, scalar in enumerate(scalars):
            vector = self.emit(vector.type, f"insertelement {vector}, {scalar}, i32 {index}")
        return vector

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        """The given lanes of the vectors `a` and `b` laid end to end."""
        if len(lanes) == 1:
            return self.lane((a, b)[lanes[0] // a.type.lanes], lanes[0] % a.type.lanes)
        order = self.constant(I32.times(len(lanes)), list(lanes))
        return self.emit(a.type.times(len(lanes)), f"shufflevector {a}, {b}, {order}")

    # Memory

    def stack(self, type: Type, count: int = 1) -> Value:
        """Room for `count` values in this function's frame."""
        name = self.fresh("%s")
        self._slots.append(f"{name} = alloca {type.text}, i32 {count}")
        return Value(self, PTR, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Instructions go to the start of the function, so that all others can use their results."""
        lines, aliasing, self._lines, self._aliasing = self._lines, self._aliasing, self._slots, ""
        yield
        self._lines, self._aliasing = lines, aliasing

    @contextmanager
    def accessing(self, name: str) -> Iterator[None]:
        """Promises that what is loaded or stored inside is not stored under another name."""
        kind = f'!{{!"{name}", !{{!"blocks"}}, i64 0}}'
        outer, self._aliasing = self._aliasing, f", !tbaa !{{{kind}, {kind}, i64 0}}"
        yield
        self._aliasing = outer

    def variable(self, type: Type, initial: Operand) -> Variable:
        variable = Variable(self, type)
        variable.set(initial)
        return variable

    def offset(self, pointer: Value, type: Type, index: Value | int) -> Value:
        """The address `index` scalars of `type` past `pointer`."""
        if isinstance(index, int) and index == 0:
            return pointer
        return self.emit(PTR, f"getelementptr {type.scalar.text}, {pointer}, {self.coerce(index, I64)}")

    def load(self, type: Type, pointer: Value, index: Value | int = 0) -> Value:
        address = self.offset(pointer, type, index)
        return self.emit(type, f"load {type.text}, {address}, align {max(type.bits // 8, 1)}{self._aliasing}")

    def store(self, value: Value, pointer: Value, index: Value | int = 0) -> None:
        address = self.offset(pointer, value.type, index)
        self.emit(VOID, f"store {value}, {address}, align {max(value.type.bits // 8, 1)}{self._aliasing}")

    # Control

    def label(self, name: str) -> None:
        """Starts a block. The one before must have ended."""
        self._lines.append(f"{name}:")

    def jump(self, label: str) -> None:
        self.emit(VOID, f"br label %{label}")

    def branch(self, condition: Value, taken: str, otherwise: str, unlikely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if unlikely else ""
        self.emit(VOID, f"br {condition}, label %{taken}, label %{otherwise}{weights}")

    def finish(self, value: Operand | None = None) -> None:
        """Returns, as the last instruction of the function."""
        self.emit(VOID, "ret void" if value is None else f"ret {self.coerce(value, self.result)}")

    def leave(self, value: Operand | None = None) -> None:
        """Returns early, from inside a `when` or a loop."""
        self.finish(value)
        self.label(self.fresh("unreached"))

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        then, done = self.fresh("then"), self.fresh("done")
        self.branch(condition, then, done, unlikely)
        self.label(then)
        yield
        self.jump(done)
        self.label(done)

    def either(self, condition: Value) -> Iterator[bool]:
        """An if and its else: `for taken in f.either(c)` writes the two branches in turn."""
        labels, done = {True: self.fresh("then"), False: self.fresh("else")}, self.fresh("done")
        self.branch(condition, labels[True], labels[False])
        for taken, label in labels.items():
            self.label(label)
            yield taken
            self.jump(done)
        self.label(done)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that runs until `break_if` is given the label that this yields."""
        top, done = self.fresh("top"), self.fresh("done")
        self.jump(top)
        self.label(top)
        yield done
        self.jump(top)
        self.label(done)

    def break_if(self, condition: Value, label: str) -> None:
        onward = self.fresh("onward")
        self.branch(condition, label, onward)
        self.label(onward)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, for a positive step."""
        before, body, latch, done = (self.fresh(name) for name in ("before", "body", "latch", "done"))
        first, following = self.coerce(start, I64), self.fresh("%next")
        self.branch(first < stop, before, done)
        self.label(before)
        self.jump(body)
        self.label(body)
        index = self.emit(I64, f"phi i64 [{first.text}, %{before}], [{following}, %{latch}]")
        yield index
        self.jump(latch)
        self.label(latch)
        self.emit(VOID, f"{following} = add nsw {index}, {self.coerce(step, I64).text}")
        self.branch(Value(self, I64, following) < stop, body, done)
        self.label(done)
