"""Fourier transforms of lengths with small prime factors, by Stockham's algorithm.

There is one pass for each factor, its *radix*. A pass sees its source as `[radix, groups, run]` and writes
`[groups, radix, run]`: it transforms along the first axis, and multiplies by roots of unity. The next pass has a run
that is `radix` times as long, and the last leaves the entries in order. Axes after the transformed one are part of the
run. A vector holds several complex numbers, with their parts interleaved as they are in memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from tidu._backends.cpu.llvm.builder import F32, F64, I64, PTR, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.radices import RADICES, has_kernel, radices_of, roots_of_unity, scale_of
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu._backends.memory import Address, Array, Buffer
from tidu_rules.costs import NANOSECONDS_A_BUTTERFLY
from tidu_rules.sizes import Shape


class _Transform(NamedTuple):
    """Of `length` entries, each a run of `width` numbers. A "real" signal has half of its spectrum stored."""

    signal: Literal["real", "complex"]
    length: int
    width: int
    inverse: bool
    norm: str
    dtype: np.dtype[Any]  # of the spectrum

    @property
    def is_packed(self) -> bool:
        """Whether pairs of real entries are transformed as if they were complex ones."""
        return self.signal == "real" and self.length % 2 == 0

    @property
    def points(self) -> int:
        return self.length // 2 if self.is_packed else self.length

    @property
    def scale(self) -> float:
        return scale_of(self.length, self.inverse, self.norm)


def fft(request: Request) -> list[Task] | str:
    (source,), (result,), params = request.inputs, request.outputs, request.params
    between = [Array.dense(result.type) for _ in params["axes"][1:]]
    tasks = []
    for axis, given, written in zip(reversed(params["axes"]), (source, *between), (*between, result)):
        found = _along(request, "complex", params["inverse"], source.shape, axis, given, written)
        if isinstance(found, str):
            return found
        tasks += found
    return tasks or "it has no axis to transform"


def rfft(request: Request) -> list[Task] | str:
    (signal,), (spectrum,) = request.inputs, request.outputs
    return _along(request, "real", False, signal.shape, signal.type.ndim - 1, signal, spectrum)


def irfft(request: Request) -> list[Task] | str:
    (spectrum,), (signal,) = request.inputs, request.outputs
    return _along(request, "real", True, signal.shape, signal.type.ndim - 1, spectrum, signal)


def _along(
    request: Request, signal: Any, inverse: bool, shape: Shape, axis: int, source: Array, result: Array
) -> list[Task] | str:
    items, length, width = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if not (isinstance(length, int) and isinstance(width, int) and length * width):
        return "its length, or that of a later axis, is symbolic or zero"
    if not has_kernel(length):
        return f"its length has a prime factor above {RADICES[-1]}"
    dtype = np.result_type(source.dtype, result.dtype)
    transform = _Transform(signal, length, width, inverse, request.params["norm"], dtype)
    roots, entries = _table(transform), transform.points * width
    spaces = [Address(Buffer(entries * dtype.itemsize, private=True)) for _ in range(2)]
    words = [
        math.prod(array.shape[axis:]) * array.dtype.itemsize // (dtype.itemsize // 2) for array in (source, result)
    ]
    arguments = (source.address, result.address, Address(roots[0]), *spaces, *words, BEGIN, END)
    nanoseconds = NANOSECONDS_A_BUTTERFLY * request.typical(items) * entries * math.log2(2 * length)
    kernel = Kernel(f"fft {transform}", functools.partial(_write, transform))
    return [Task(kernel, arguments, items, nanoseconds, constants=(roots,))]


def _passes(points: int) -> Iterator[tuple[int, int]]:
    """The radix of each, and its number of groups."""
    for radix in radices_of(points):
        points //= radix
        yield radix, points


@functools.lru_cache(maxsize=16)
def _table(transform: _Transform) -> tuple[Buffer, np.ndarray]:
    """The roots for each pass, as `[radix - 1, groups]`. Those that unpack a real signal come first."""
    points, inverse = transform.points, transform.inverse
    parts = [roots_of_unity(4 * np.arange(points) + 2 * points, 8 * points, inverse)] if transform.is_packed else []
    for radix, groups in _passes(points):
        parts.append(roots_of_unity(np.outer(np.arange(1, radix), np.arange(groups)).ravel(), radix * groups, inverse))
    table = np.concatenate(parts).astype(transform.dtype)
    return Buffer(table.nbytes), table


def _write(transform: _Transform, f: Function, target: Target) -> None:
    source, result, table, *spaces = (f.load(PTR, f.parameters[0], word) for word in range(5))
    source_step, result_step, begin, end = (f.load(I64, f.parameters[0], word) for word in range(5, 9))
    stages = _Stages(f, transform, max(1, target.vector_bytes // transform.dtype.itemsize), table)
    steps = list(stages.in_order())
    with f.loop(begin, end) as item:
        first, last = (
            f.offset(source, stages.real, item * source_step),
            f.offset(result, stages.real, item * result_step),
        )
        places = [first, *(spaces[i % 2] for i in range(len(steps) - 1)), last]
        for step, given, written in zip(steps, places, places[1:]):
            step(given, written)
    f.finish(0)


class _Stages:
    """Each stage reads one array and writes another. Positions count complex numbers."""

    def __init__(self, f: Function, transform: _Transform, lanes: int, table: Value) -> None:
        self.f, self.transform, self.lanes, self.table = f, transform, lanes, table
        self.real = F64 if transform.dtype == np.complex128 else F32

    def in_order(self) -> Iterator[Callable[[Value, Value], None]]:
        t = self.transform
        if t.signal == "real" and (t.inverse or not t.is_packed):
            yield self.repack if t.is_packed else self.widen
        first_root, run = t.points if t.is_packed else 0, t.width
        for radix, groups in _passes(t.points):
            yield functools.partial(self.radix_pass, radix, groups, run, first_root)
            first_root, run = first_root + (radix - 1) * groups, run * radix
        if t.signal == "real" and not (t.inverse and t.is_packed):
            yield self.repack if t.is_packed else self.narrow

    def load(self, array: Value, position: Value | int, count: int = 1) -> Value:
        return self.f.load(self.real.times(2 * count), array, 2 * position)

    def store(self, numbers: Value, array: Value, position: Value | int) -> None:
        self.f.store(numbers, array, 2 * position)

    @contextmanager
    def blocks(self, start: int, stop: int, size: int) -> Iterator[Value]:
        """The last block overlaps the one before, and writes the same numbers again."""
        with self.f.loop(start, stop, size) as first:
            yield self.f.intrinsic("smin", first, stop - size) if (stop - start) % size else first

    def radix_pass(self, radix: int, groups: int, run: int, first_root: int, source: Value, result: Value) -> None:
        """A vector holds part of one run, or several short runs."""
        together, width = min(max(1, self.lanes // run), groups), min(run, self.lanes)
        with self.blocks(0, groups, together) as group, self.blocks(0, run, width) as column:
            xs = [self.load(source, (group + j * groups) * run + column, together * width) for j in range(radix)]
            ys = _butterfly(xs, self.transform.inverse)
            if groups > 1:
                roots = [self.load(self.table, group + (first_root + j * groups), together) for j in range(radix - 1)]
                ys[1:] = map(_product, ys[1:], roots)
            elif self.transform.scale != 1:
                ys = [y * self.transform.scale for y in ys]
            if together > 1:
                self.store(_interleaved(ys, width), result, group * (radix * run))
            else:
                for j, y in enumerate(ys):
                    self.store(y, result, (group * radix + j) * run + column)

    def repack(self, source: Value, result: Value) -> None:
        """Between half the spectrum of a real signal, and the spectrum of its pairs. Entry `k` mixes with `-k`."""
        f, points, inverse = self.f, self.transform.points, self.transform.inverse
        if count := min(self.lanes, points - 1):
            with self.blocks(1, points, count) as k:
                x, mirror = self.load(source, k, count), self.load(source, points + 1 - count - k, count)
                mirror = _conjugate(_picked(mirror, range(count)[::-1]))
                x, mirror = (x, mirror) if inverse else (x * 0.5, mirror * 0.5)
                self.store(x + mirror + _product(x - mirror, self.load(self.table, k, count)), result, k)
        a, b = f.load(self.real, source), f.load(self.real, source, 2 * points if inverse else 1)
        if inverse:
            self.store(f.pack([a + b, a - b]), result, 0)
        else:
            self.store(f.pack([a + b, f.constant(self.real, 0.0)]), result, 0)
            self.store(f.pack([a - b, f.constant(self.real, 0.0)]), result, points)

    def widen(self, source: Value, result: Value) -> None:
        """A real signal of odd length as a complex one, or the whole of its spectrum."""
        f, length, inverse = self.f, self.transform.length, self.transform.inverse
        with f.loop(0, 1 if inverse else length) as k:
            self.store(f.pack([f.load(self.real, source, k), f.constant(self.real, 0.0)]), result, k)
        if inverse:
            with f.loop(1, length // 2 + 1) as k:
                self.store(self.load(source, k), result, k)
                self.store(_conjugate(self.load(source, k)), result, length - k)

    def narrow(self, source: Value, result: Value) -> None:
        """The inverse of `widen`."""
        f, length = self.f, self.transform.length
        if self.transform.inverse:
            with f.loop(0, length) as k:
                f.store(f.load(self.real, source, 2 * k), result, k)
        else:
            with f.loop(0, length // 2 + 1) as k:
                self.store(self.load(source, k), result, k)
            f.store(f.constant(self.real, 0.0), result, 1)


def _butterfly(xs: Sequence[Value], inverse: bool) -> list[Value]:
    """The transform of a few values, whose number is a prime or a power of two."""
    n, f = len(xs), xs[0].function
    roots = roots_of_unity(np.arange(n), n, inverse).tolist()
    if n % 2 == 0:
        evens, odds = _butterfly(xs[::2], inverse), list(map(_rotated, _butterfly(xs[1::2], inverse), roots))
        return [a + b for a, b in zip(evens, odds)] + [a - b for a, b in zip(evens, odds)]
    # Entries `j` and `-j` meet conjugate roots, so their sum meets a cosine and their difference a sine.
    sums = [xs[j] + xs[-j] for j in range(1, n // 2 + 1)]
    differences = [_rotated(xs[j] - xs[-j], 1j) for j in range(1, n // 2 + 1)]
    ys = [functools.reduce(Value.__add__, sums, xs[0]), *xs[1:]]
    for k in range(1, n // 2 + 1):
        even, odd = xs[0], differences[0] * roots[k].imag
        for j, (total, difference) in enumerate(zip(sums, differences), 1):
            even = f.intrinsic("fmuladd", total, roots[j * k % n].real, even)
            odd = f.intrinsic("fmuladd", difference, roots[j * k % n].imag, odd) if j > 1 else odd
        ys[k], ys[-k] = even + odd, even - odd
    return ys


def _by_parts(x: Value, real: float, imaginary: float) -> Value:
    return x * x.function.constant(x.type, [real, imaginary] * (x.type.lanes // 2))


def _conjugate(x: Value) -> Value:
    return _by_parts(x, 1.0, -1.0)


def _rotated(x: Value, root: complex) -> Value:
    if root == 1:
        return x
    turned = _by_parts(x.function.shuffle(x, x, [lane ^ 1 for lane in range(x.type.lanes)]), -root.imag, root.imag)
    return x.function.intrinsic("fmuladd", x, root.real, turned) if root.real else turned


def _product(x: Value, roots: Value) -> Value:
    """Each of the `roots` multiplies an equal share of the numbers in `x`."""
    f, share = x.function, x.type.lanes // roots.type.lanes
    real, imaginary = (f.shuffle(roots, roots, [i // (2 * share) * 2 + p for i in range(x.type.lanes)]) for p in (0, 1))
    return f.intrinsic("fmuladd", x, real, _rotated(x, 1j) * imaginary)


def _picked(x: Value, positions: Sequence[int]) -> Value:
    return x.function.shuffle(x, x, [2 * position + part for position in positions for part in (0, 1)])


def _interleaved(vectors: Sequence[Value], run: int) -> Value:
    """One vector with the first `run` numbers of each, then the next `run` of each, and so on."""
    f, count, joined = vectors[0].function, vectors[0].type.lanes // 2, list(vectors)
    while len(joined) > 1:
        pairs = zip(joined[::2], [*joined[1::2], joined[-1]])
        joined = [f.shuffle(a, b, range(2 * a.type.lanes)) for a, b in pairs]
    starts = [j * count + first for first in range(0, count, run) for j in range(len(vectors))]
    return _picked(joined[0], [start + i for start in starts for i in range(run)])
