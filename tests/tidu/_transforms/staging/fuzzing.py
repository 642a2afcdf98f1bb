"""Writes random Python with loops, branches, exits, aliases and writes, and holds the transforms to what it computes.

python -m tests.tidu._transforms.staging.fuzzing FIRST COUNT
"""

import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import tidu

N = 12
HEADER = f"""
import math
import numpy as np

N = {N}
TABLE = np.linspace(0.5, 1.5, N)
STARTS = np.array([0, 2, 2, 3, 6, 7, 7, 9, 10, 10, 11, 12, 12])

class State:
    def __init__(self, level):
        self.level, self.cells, self.count = level, np.zeros(N), 0

    def feed(self, amount, place):
        self.count += 1
        self.cells[place] = 0.5 * self.cells[place] + amount
        if amount > 0:
            self.level = 0.9 * self.level + amount

    @property
    def total(self):
        return math.tanh(self.level + self.cells.sum())

def relax(array, place, amount):
    array[place] = 0.5 * (array[place - 1] + amount)

def limited(value):
    if value > 0.7:
        return 0.7 + 0.1 * value
    if value < -0.7:
        return -0.7
    return value

def f(x):
    a, b, c = x[0], 0.25, x[1] * x[2]
    k, order = 0, np.argsort(x)
    u, v, m = x.copy(), np.zeros(N), np.outer(x, TABLE)
    part, state, log, table = u[2:8], State(x[3]), [], dict(gain=0.5)

    def bump(amount):
        nonlocal c
        c = 0.5 * c + amount

"""
FOOTER = """
    total = a + 2 * b + 3 * c + 0.1 * k + u @ TABLE - v @ TABLE**2 + part.sum() + np.sin(m).sum() + table["gain"]
    return total + state.total + 0.01 * state.count + (np.cos(np.array(log)).sum() if log else 0)
"""


class Writer:
    """Every value stays small and every index in range, so that programs differ only by what staging does to them."""

    def __init__(self, seed):
        self.random, self.lines, self.indices = random.Random(seed), [], []
        self.loops, self.is_certain, self.may_refuse = 0, True, False
        self.block(1, self.random.randint(2, 4))

    def pick(self, *options):
        return self.random.choice(options)

    def index(self):
        i = self.pick(*self.indices) if self.indices and self.random.random() < 0.85 else self.random.randrange(N)
        return self.pick(f"{i}", f"{i}", f"{i} - 1", f"N - 1 - {i}", f"({i} + k) % N", f"order[{i}]")

    def atom(self):
        i, j = self.index(), self.index()
        last = self.pick(*self.indices) if self.indices else 3
        common = ("a", "b", "c", f"x[{i}]", f"u[{i}]", f"v[{i}]", f"m[{i}, {j}]", f"TABLE[{i}]", "0.3")
        rare = (f"m[{i}][{j}]", f"m.T[{i}, 2]", "state.total", "part[1]", f"0.1 * {last}", "table['gain']", "u.mean()")
        slices = (f"u[:{last}] @ x[:{last}]", f"m[{i}, {last} + 1 :].sum()", f"np.sum(m[{i}] * v)")
        return self.pick(*self.pick(common, common, common, rare, rare, slices))

    def scalar(self, depth=2):
        if not depth:
            return self.atom()
        p, q = self.scalar(depth - 1), self.atom()
        return self.pick(
            *(f"math.sin({p}) * {q}", f"np.tanh({p} + {q})", f"0.5 * ({p} - {q})", f"limited({p})", self.atom()),
            *(f"min({p}, {q} + 0.01)", f"max({p}, 0.11)", f"({p} if {self.test(0)} else 0)", f"math.cos({p} * {q})"),
        )

    def bounded(self):
        return (
            f"math.sin({self.scalar()})" if self.random.random() < 0.7 else self.pick("0.2", "1", f"x[{self.index()}]")
        )

    def test(self, depth=1):
        simple = f"{self.atom()} {self.pick('<', '>')} {self.pick(-0.3117, 0.0123, 0.4171)}"
        on_index = f"{self.pick(*self.indices)} % {self.pick(2, 3)} == 0" if self.indices else "k > 1"
        if not depth:
            return self.pick(simple, simple, on_index)
        other = self.test(0)
        joined = (f"{simple} and {other}", f"{other} or {simple}", f"not {other}", f"-0.513 < {self.atom()} < 0.513")
        return self.pick(simple, simple, on_index, *joined)

    def emit(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def simple(self, depth):
        i, j, e, name = self.index(), self.index(), self.bounded(), self.pick("a", "b", "c")
        last = self.pick(*self.indices) if self.indices else 5
        options = [
            *(f"{name} = {e}", f"{name} = 0.5 * {name} + {e}", f"{name} += 0.01 * {e}", "a, b = b, a", "k += 1"),
            *(f"u[{i}] = {e}", f"v[{i}] += 0.1 * {e}", f"m[{i}, {j}] = {e}", f"m[{i}][{j}] *= 0.9", f"part[2] = {e}"),
            *(f"relax({self.pick('u', 'v')}, {i}, {e})", f"state.feed({e}, {i})", f"bump({e})", f"table['gain'] = {e}"),
            *(f"v[:{last}] = 0.5 * u[:{last}]", f"m[{i}, 1:-1] += 0.01 * u[2:]", "v[1:] = 0.5 * (v[:-1] + u[1:])"),
            *(f"v = np.tanh(v + {e})", f"u *= 0.99 + 0.01 * {e}", f"m[:, {i}] = np.sin(m[{j}])", f"assert {e} < 2"),
        ]
        if self.is_certain and not any("return" in line for line in self.lines):
            options += [f"log.append({e})", "u, v = v, u"]
        elif self.random.random() < 0.02:
            self.may_refuse, options = True, [f"log.append({e})", "u, v = v, u", "v = u"]
        self.emit(depth, self.pick(*options))

    def block(self, depth, count):
        for _ in range(count):
            kinds = [self.simple] * 3 + [self.branch] * (depth < 5) + [self.loop] * (3 - self.loops) * (depth < 5)
            self.pick(*kinds)(depth)

    def uncertain(self, write):
        was_certain, self.is_certain = self.is_certain, False
        write()
        self.is_certain = was_certain

    def branch(self, depth):
        def sides():
            self.emit(depth, f"if {self.test()}:")
            self.block(depth + 1, self.random.randint(1, 2))
            if self.may_exit and self.random.random() < 0.5:
                self.emit(depth + 1, self.pick("break", "continue", "continue", "return a + u.sum()"))
            elif self.random.random() < 0.03:
                self.emit(depth + 1, "if x[4] > 0.9:", "    raise OverflowError(a)")
            for word in self.pick([], ["else"], [f"elif {self.test()}", "else"]):
                self.emit(depth, f"{word}:")
                self.block(depth + 1, 1)

        self.uncertain(sides)

    may_exit = False

    def loop(self, depth):
        i, outer = f"i{depth}", self.pick(*self.indices) if self.indices else "order[0]"
        fixed = (
            *(f"for {i} in range(N):", f"for {i} in range(N - 1, 0, -2):", f"for {i} in reversed(range(1, N)):"),
            *(f"for {i}, a in enumerate(x):", f"for {i}, b in zip(order, TABLE):", f"for {i} in range(3):"),
        )
        varying = (
            *(f"for {i} in range({outer}):", f"for {i} in range({outer} + 1, N):"),
            *(f"for {i} in range(STARTS[{outer}], STARTS[{outer} + 1]):", "while"),
        )
        header = self.pick(*fixed, *varying)
        is_long = header in fixed and not self.loops and self.random.random() < 0.3
        could_exit, self.may_exit = self.may_exit, self.random.random() < 0.3

        def body():
            if header == "while":
                self.emit(depth, f"{i} = -1", f"while {i} < N - 2 and ({self.test()} or {i} < 2):", f"    {i} += 1")
            else:
                self.emit(depth, *([f"for t{depth} in range(40):", f"    {i} = t{depth} % N"] if is_long else [header]))
            self.indices.append(i)
            self.loops += 1
            self.block(depth + 1, self.random.randint(1, 3))
            self.loops -= 1
            self.indices.pop()
            if self.may_exit and self.random.random() < 0.4:
                self.emit(depth, "else:", "    b = 0.5 * b + 0.1")

        body() if header in fixed and not self.may_exit else self.uncertain(body)
        self.may_exit = could_exit

    @property
    def source(self):
        return HEADER + "\n".join(self.lines) + FOOTER


def loaded(source, folder, name="program"):
    path, namespace = Path(folder, f"{name}.py"), {"__name__": name}
    path.write_text(source)
    exec(compile(source, str(path), "exec"), namespace)
    return namespace["f"]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except OverflowError:
        return None


def agrees(seed, folder):
    """Raises if the transforms disagree with Python. False if they refuse a program whose aliases are not certain."""
    writer = Writer(seed)
    f, points = loaded(writer.source, folder, f"program{seed}"), np.random.default_rng(seed).uniform(-1, 1, (2, N))
    values, eager = [outcome(f, x.copy()) for x in points], [outcome(tidu.value_and_grad(f), x) for x in points]
    compiled = tidu.jit(tidu.value_and_grad(f))
    try:
        staged, batch = [outcome(compiled, x) for x in points], outcome(tidu.jit(tidu.vmap(f)), points)
    except tidu.TraceError as error:
        if writer.may_refuse or "this array, since one of the two" in str(error) or "under another name" in str(error):
            return False
        raise
    for x, value, first, second in zip(points, values, eager, staged):
        assert (value is None) == (first is None) == (second is None)
        if value is not None:
            np.testing.assert_allclose([first[0], second[0]], value, rtol=1e-8, atol=1e-10)
            np.testing.assert_allclose(second[1], first[1], rtol=1e-6, atol=1e-8 * (1 + np.abs(first[1]).max()))
            direction, size = np.cos(np.arange(N)), 1 + np.abs(first[1]).max()
            slopes = [
                ((outcome(f, x + h * direction) or 0) - (outcome(f, x - h * direction) or 0)) / (2 * h)
                for h in (1e-6, 1e-8)
            ]
            assert np.isclose(slopes, first[1] @ direction, rtol=1e-4, atol=1e-4 * size).any()
    assert (batch is None) == (None in values)
    if batch is not None:
        np.testing.assert_allclose(batch, values, rtol=1e-8, atol=1e-10)
    return True


def main(first, count):
    warnings.simplefilter("ignore")
    refused, failed = 0, []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            try:
                refused += not agrees(seed, folder)
            except Exception as error:
                failed.append(seed)
                print(f"{seed}: {type(error).__name__}: {' '.join(str(error).split())[:250]}", flush=True)
    print(f"{count - len(failed) - refused} agree, {refused} are refused, {len(failed)} fail")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
