"""Writes MLIR in its generic form, which changes least between versions."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu_rules.errors import located
from tidu_rules.source import Source
from tidu_rules.types import ArrayType

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)


class NoCounterpart(Exception):
    """StableHLO cannot say this. The translator adds the operation and its line."""


def type_text(type: ArrayType) -> str:
    bits = 8 * type.dtype.itemsize
    if bits > (128 if type.dtype.kind == "c" else 64):
        raise NoCounterpart
    entries = {"b": "i1", "i": f"i{bits}", "u": f"ui{bits}", "f": f"f{bits}", "c": f"complex<f{bits // 2}>"}
    return f"tensor<{''.join(f'{n}x' for n in type.shape)}{entries[type.dtype.kind]}>"


def integers(values: Iterable[Any]) -> str:
    listed = ", ".join(map(str, values))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def pairs(values: Sequence[Sequence[Any]]) -> str:
    return f"dense<{[list(pair) for pair in values]}> : tensor<{len(values)}x2xi64>"


def _attribute(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value} : i64" if isinstance(value, int) else integers(value)


def _quoted(text: str) -> str:
    """A string literal in which no character of a user's name can be read as syntax."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data) + '"'


def _literal(value: np.ndarray) -> str:
    if not value.size:
        return ""
    if value.ndim == 0 and value.dtype.kind in "biu":
        return str(value.item()).lower()
    if value.ndim == 0 and value.dtype.kind == "f" and np.isfinite(value):
        return np.format_float_scientific(float(value), trim="0")
    return f'"0x{value.astype(value.dtype.newbyteorder("<")).tobytes().hex().upper()}"'


def _arithmetic(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return (lambda a, b: entrywise(name, a, b)), (lambda a, b: entrywise(name, b, a))


def _comparison(direction: str) -> Callable[..., Tensor]:
    attribute = f"#stablehlo<comparison_direction {direction}>"
    return lambda a, b: entrywise("compare", a, b, dtype=BOOL, comparison_direction=attribute)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the module. Its operators are StableHLO's own, with broadcasting and Python numbers added."""

    writer: Writer
    name: str
    type: ArrayType

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("subtract")
    __mul__, __rmul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__ = _arithmetic("divide")
    __and__, __or__, __xor__ = _arithmetic("and")[0], _arithmetic("or")[0], _arithmetic("xor")[0]
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    equals, differs = _comparison("EQ"), _comparison("NE")

    def __neg__(self) -> Tensor:
        return entrywise("negate", self)

    def __invert__(self) -> Tensor:
        return entrywise("not", self)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    def derive(self, name: str, shape: Iterable[Any], *others: Tensor, **attributes: Any) -> Tensor:
        """The result, of this dtype, of an operation whose first operand this is."""
        return self.writer.emit(name, [self, *others], [self.type.with_shape(shape)], **attributes)[0]

    def full(self, value: Any, shape: Sequence[Any] | None = None) -> Tensor:
        return self.writer.constant(value, self.dtype).broadcast(self.shape if shape is None else shape)

    def broadcast(self, shape: Sequence[Any], axes: Iterable[int] | None = None) -> Tensor:
        """`axes` are where this one's axes go: by default last, as in NumPy."""
        if tuple(shape) == self.shape:
            return self
        axes = range(len(shape) - self.ndim, len(shape)) if axes is None else axes
        return self.derive("broadcast_in_dim", shape, broadcast_dimensions=axes)

    def reshape(self, shape: Sequence[Any]) -> Tensor:
        return self if tuple(shape) == self.shape else self.derive("reshape", shape)

    def permute(self, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return self
        return self.derive("transpose", [self.shape[axis] for axis in axes], permutation=axes)

    def move_axis(self, source: int, destination: int) -> Tensor:
        axes = [axis for axis in range(self.ndim) if axis != source]
        return self.permute([*axes[:destination], source, *axes[destination:]])

    def flip(self, axes: Sequence[int]) -> Tensor:
        return self.derive("reverse", self.shape, dimensions=axes) if axes else self

    def convert(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else entrywise("convert", self, dtype=dtype)


def entrywise(name: str, *operands: Any, dtype: Any = None, **attributes: Any) -> Tensor:
    """Operands are broadcast, and a Python number takes the dtype of the last tensor, as by default does the result."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    like, shape = tensors[-1], np.broadcast_shapes(*[x.shape for x in tensors])
    filled = [x.broadcast(shape) if isinstance(x, Tensor) else like.full(x, shape) for x in operands]
    return like.writer.emit(name, filled, [ArrayType(shape, like.dtype if dtype is None else dtype)], **attributes)[0]


def select(condition: Tensor, yes: Any, no: Any) -> Tensor:
    return entrywise("select", condition, yes, no)


class Writer:
    """If `checked`, `status` is 0 or else one more than the position in `failures` of the first check that failed."""

    def __init__(self, checked: bool) -> None:
        self.lines: list[str] = []
        self.source: Source | None = None
        self.failures: list[tuple[type[Exception], str]] = []
        self._numbers = itertools.count()
        self.status = [self.constant(0, np.int32)] if checked else []

    def new(self, type: ArrayType) -> Tensor:
        return Tensor(self, f"%v{next(self._numbers)}", type)

    def emit(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Sequence[ArrayType],
        regions: Sequence[list[str]] = (),
        **attributes: Any,
    ) -> list[Tensor]:
        results = [self.new(type) for type in types]
        line = f"{', '.join(x.name for x in results)} = " if results else ""
        line += f'"{name if "." in name else f"stablehlo.{name}"}"({", ".join(x.name for x in operands)})'
        for position, region in enumerate(regions):
            self.lines += [line + (", {" if position else " ({"), *region]
            line = "})" if position == len(regions) - 1 else "}"
        if attributes:
            line += " {" + ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items()) + "}"
        line += f" : ({', '.join(type_text(x.type) for x in operands)}) -> ({', '.join(map(type_text, types))})"
        self.lines.append(line + (f" loc({_quoted(str(self.source))})" if self.source else ""))
        return results

    def region(self, types: Sequence[ArrayType], body: Callable[..., Sequence[Tensor]]) -> list[str]:
        with self._aside():
            arguments = [self.new(type) for type in types]
            self.emit("return", body(*arguments), [])
            heading = [f"^entry({parameters_text(arguments)}):"] if arguments else []
            return heading + [f"  {line}" for line in self.lines]

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        outer, self.lines = (self.lines, self.status, self.source), []
        yield
        self.lines, self.status, self.source = outer

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(value, dtype)
        stored = array[(*[slice(None if stride else 1) for stride in array.strides], ...)]
        if stored.shape != array.shape and array.size:
            return self.constant(stored).broadcast(array.shape)
        if array.dtype == BOOL and array.ndim:  # versions of MLIR differ in how they pack booleans
            return self.constant(array.astype(np.uint8)).differs(0)
        type = ArrayType(array.shape, array.dtype)
        return self.emit("constant", [], [type], value=f"dense<{_literal(array)}> : {type_text(type)}")[0]

    def iota(self, shape: Sequence[Any], axis: int) -> Tensor:
        return self.emit("iota", [], [ArrayType(shape, INDEX)], iota_dimension=axis)[0]

    def check(self, is_wrong: Callable[[], Tensor], error: type[Exception], message: str) -> None:
        """Has the host raise `error` if any entry of `is_wrong()` is true."""
        if self.status:
            self.failures.append((error, located(message, self.source)))
            (status,) = self.status
            self.status = [select(any_of(is_wrong()) & status.equals(0), len(self.failures), status)]

    def loop(
        self, test: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], start: Sequence[Tensor]
    ) -> list[Tensor]:
        """A failed check ends the loop, as an exception would. `test` must make no check."""
        count = len(start)

        def goes_on(*carry: Tensor) -> list[Tensor]:
            return [test(*carry[:count]) & carry[count].equals(0) if carry[count:] else test(*carry)]

        def step(*carry: Tensor) -> list[Tensor]:
            self.status = list(carry[count:])
            results = body(*carry[:count])
            return [*results, *self.status]

        types = [x.type for x in (*start, *self.status)]
        regions = [self.region(types, goes_on), self.region(types, step)]
        results = self.emit("while", [*start, *self.status], types, regions)
        self.status = results[count:]
        return results[:count]


def parameters_text(arguments: Sequence[Tensor]) -> str:
    return ", ".join(f"{x.name}: {type_text(x.type)}" for x in arguments)


def combiner(x: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> list[list[str]]:
    """The regions of an operation that merges entries of `x` two at a time."""
    return [x.writer.region([x.type.with_shape(())] * 2, lambda a, b: [combine(a, b)])]


def fold(x: Tensor, axes: Sequence[int], combine: Callable[[Tensor, Tensor], Tensor], identity: Any) -> Tensor:
    shape = [n for axis, n in enumerate(x.shape) if axis not in axes]
    return x.derive("reduce", shape, x.full(identity, ()), regions=combiner(x, combine), dimensions=axes) if axes else x


def any_of(x: Tensor) -> Tensor:
    return fold(x, range(x.ndim), lambda a, b: a | b, False)
