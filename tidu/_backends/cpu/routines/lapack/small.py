"""Plain loops for real matrices so small that the call of a library would cost more than their arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from tidu._backends.cpu.llvm.builder import I1, I32, I64, Value
from tidu._backends.cpu.routines.lapack.fortran import Fortran
from tidu._backends.cpu.routines.task import Request

MOST_VOLUME = 600  # the product of the three extents of a loop nest


def suits(request: Request, volume: int) -> bool:
    """A symbolic size may turn out large, where these loops would be very slow."""
    a, last = request.inputs[0], request.inputs[-1]
    is_fixed = all(isinstance(n, int) for n in (*a.shape[-2:], last.shape[-1]))
    return a.dtype.char in "fd" and is_fixed and volume <= MOST_VOLUME


def _less_sum(m: Fortran, start: Value, count: Value, term: Callable[[Value], Value]) -> Value:
    rest = m.f.variable(m.element, start)
    with m.f.loop(0, count) as k:
        rest.set(rest.get() - term(k))
    return rest.get()


def cholesky(m: Fortran, entry: Value, a: Value, root: Value, n: Value) -> Value:
    f, start = m.f, entry * n * n
    a, root, positive = m.at(a, start), m.at(root, start), f.variable(I1, 1)
    with f.loop(0, n) as i, f.loop(0, i + 1) as j:
        row, other = m.at(root, i * n), m.at(root, j * n)
        rest = _less_sum(m, m.load(a, i * n + j), j, lambda k: m.load(row, k) * m.load(other, k))
        for is_below in f.either(j < i):
            if is_below:
                m.store(rest / m.load(other, j), row, j)
                m.store(f.constant(m.element, 0.0), other, i)
            else:
                positive.set(positive.get() & ~(rest <= 0.0))
                m.store(f.intrinsic("sqrt", rest), row, j)
    return positive.get()


def cholesky_adjoint(m: Fortran, entry: Value, root: Value, given: Value, bar: Value, n: Value) -> None:
    """The steps of `cholesky` transposed, last first."""
    f, start = m.f, entry * n * n
    root, given, bar = m.at(root, start), m.at(given, start), m.at(bar, start)
    with f.loop(0, n) as i, f.loop(0, n) as j:
        m.store(f.select(j <= i, m.load(given, i * n + j), 0.0), bar, i * n + j)
    with f.loop(0, n) as below, f.loop(below, n) as right:
        i, j = n - 1 - below, n - 1 - right
        pivot = m.load(root, j * n + j)
        rest = m.load(bar, i * n + j) * (f.select(j < i, f.constant(m.element, 1.0), 0.5) / pivot)
        m.store(rest, bar, i * n + j)
        with f.when(j < i):
            m.store(m.load(bar, j * n + j) - rest * m.load(root, i * n + j), bar, j * n + j)
        with f.loop(0, j) as k:
            for row, other in ((i, j), (j, i)):
                m.store(m.load(bar, row * n + k) - rest * m.load(root, other * n + k), bar, row * n + k)


def forward_substitution(m: Fortran, entry: Value, *arguments: Value) -> Value:
    """With the strides of `a` swapped it solves the transposed system, and with all negated, an upper one."""
    f, (a, b, x, n, columns, a_down, a_across, x_down, is_unit) = m.f, arguments
    start, regular = entry * n * columns, f.variable(I1, 1)
    a, b, x = m.at(a, entry * n * n), m.at(b, start), m.at(x, start)
    with f.loop(0, n) as i:
        row = m.at(a, i * a_down)
        pivot = f.select(is_unit.ne(0), 1.0, m.load(row, i * a_across))
        regular.set(regular.get() & pivot.ne(0.0))
        with f.loop(0, columns) as j:
            given = m.load(b, i * x_down + j)
            rest = _less_sum(m, given, i, lambda k: m.load(row, k * a_across) * m.load(x, k * x_down + j))
            m.store(rest / pivot, x, i * x_down + j)
    return regular.get()


def eliminate(m: Fortran, a: Value, pivots: Value, rows: Value, columns: Value, side: Value) -> None:
    """As LAPACK's `getrf`, but in C order and with pivots that count from 0."""
    f = m.f
    with f.loop(0, side) as k:
        best, largest = f.variable(I64, k), f.variable(m.element, -1.0)
        with f.loop(k, rows) as i:
            size = f.intrinsic("fabs", m.load(a, i * columns + k))
            wins = size > largest.get()
            best.set(f.select(wins, i, best.get()))
            largest.set(f.select(wins, size, largest.get()))
        f.store(f.convert("trunc", best.get(), I32), pivots, k)
        top, chosen = m.at(a, k * columns), m.at(a, best.get() * columns)
        with f.loop(0, columns) as j:
            upper, lower = m.load(top, j), m.load(chosen, j)
            m.store(lower, top, j)
            m.store(upper, chosen, j)
        pivot = m.load(top, k)
        with f.when(pivot.ne(0.0)), f.loop(k + 1, rows) as i:
            row = m.at(a, i * columns)
            ratio = m.load(row, k) / pivot
            m.store(ratio, row, k)
            with f.loop(k + 1, columns) as j:
                m.store(m.load(row, j) - ratio * m.load(top, j), row, j)
