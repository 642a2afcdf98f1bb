"""Random programs with control flow and mutation, and random stacks of transforms to put on them.

`cases()` draws a `Case`, whose `.result(jit)` uses tidu's control flow and `.expected()` uses Python's. Any backend's
tests can pass their own `jit`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import tidu

WIDTH = 3
MATRIX = np.array([[0.5, -0.3, 0.2], [0.1, 0.7, -0.4], [-0.6, 0.2, 0.3]])
WEIGHTS, DIRECTION = np.array([0.7, -1.1, 0.4]), np.array([0.3, 0.9, -0.5])


class Flow(NamedTuple):
    scan: Callable
    fori_loop: Callable
    while_loop: Callable
    switch: Callable
    cond: Callable
    checkpoint: Callable
    vmap: Callable


def python_scan(f, carry, xs, reverse=False, checkpoint=False):
    ys = [None] * len(xs)
    for i in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, ys[i] = f(carry, xs[i])
    return carry, np.stack(ys) if ys else np.zeros((0, WIDTH))


def python_fori_loop(lower, upper, body, carry):
    for i in range(int(lower), int(upper)):
        carry = body(i, carry)
    return carry


def python_while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


PYTHON = Flow(
    python_scan,
    python_fori_loop,
    python_while_loop,
    lambda index, branches, *operands: branches[min(max(int(index), 0), len(branches) - 1)](*operands),
    lambda pred, yes, no, *operands: (yes if pred else no)(*operands),
    lambda f: f,
    lambda f: lambda rows: np.stack([f(row) for row in rows]),
)
TIDU = Flow(tidu.scan, tidu.fori_loop, tidu.while_loop, tidu.switch, tidu.cond, tidu.checkpoint, tidu.vmap)


# A step maps a vector, a scalar, and a vector that it closes over, to the next vector and scalar. All stay small.


def overwrite(v, s, outer):
    v = v.copy()
    v[0] = np.sin(s * v[1])
    return v, s


def update_through_view(v, s, outer):
    v = np.tanh(v)
    tail = v[1:]
    tail *= np.cos(outer[:2])
    return v, np.sin(s + v[2])


def write_at_largest(v, s, outer):
    v = v.copy()
    v[np.argmax(outer)] = np.sin(s + v[0])
    return v, s


STEPS = {
    "mix": lambda v, s, outer: (np.tanh(MATRIX @ v + s), s),
    "outer": lambda v, s, outer: (np.sin(v * outer + 0.3), 0.5 * s),
    "reduce": lambda v, s, outer: (v, np.cos(np.sum(v * outer) + s)),
    "roll": lambda v, s, outer: (0.6 * np.roll(v, 1) + 0.3 * outer, s),
    "forget": lambda v, s, outer: (np.cos(outer), np.sin(v[1])),
    "constant": lambda v, s, outer: (v, np.float64(0.25)),
    "select": lambda v, s, outer: (np.where(v > 0.1, np.sin(v * s), 0.5 * outer), s),
    "overwrite": overwrite,
    "update_through_view": update_through_view,
    "write_at_largest": write_at_largest,
}


def run(block, flow, v, s, outer):
    for statement in block:
        v, s = STEPS[statement](v, s, outer) if isinstance(statement, str) else statement.run(flow, v, s, outer)
    return v, s


@dataclass(frozen=True)
class Scan:
    body: tuple
    length: int
    reverse: bool
    checkpoint: bool
    uses: str

    def run(self, flow, v, s, outer):
        def step(carry, x):
            new = run(self.body, flow, 0.7 * carry[0] + x, carry[1], v)
            return new, new[0] * carry[1]

        xs = np.sin(np.linspace(0.2, 0.9, self.length)[:, None] * outer)
        (last, s), ys = flow.scan(step, (v, s), xs, reverse=self.reverse, checkpoint=self.checkpoint)
        total = {"carry": last, "ys": np.sum(ys, axis=0), "both": last + np.sum(ys[1::2], axis=0)}[self.uses]
        return np.tanh(total + 0.1 * v), s


@dataclass(frozen=True)
class Fori:
    body: tuple
    traced_bound: bool

    def run(self, flow, v, s, outer):
        def step(i, carry):
            return run(self.body, flow, carry[0], 0.5 * carry[1] + 0.4 * v[i], outer)

        return flow.fori_loop(0, np.sum(v > 0.05) if self.traced_bound else 2, step, (v, s))


@dataclass(frozen=True)
class While:
    body: tuple

    def run(self, flow, v, s, outer):
        def step(carry):
            clock, state = carry
            return clock + 0.45 + 0.3 * np.sin(state[0][0]) ** 2, run(self.body, flow, *state, v)

        clock, (v, s) = flow.while_loop(lambda carry: carry[0] < 0.7, step, (np.sin(3 * outer[0] + s), (v, s)))
        return v, np.sin(s + clock)


@dataclass(frozen=True)
class Switch:
    branches: tuple

    def run(self, flow, v, s, outer):
        branches = [lambda v, s, block=block: run(block, flow, v, s, outer) for block in self.branches]
        return flow.switch(np.sum(v > 0.15) - 1, branches, v, s)


@dataclass(frozen=True)
class Cond:
    """Each branch makes a NaN for the inputs of the other."""

    yes: tuple
    no: tuple

    def run(self, flow, v, s, outer):
        def branch(block, sign):
            return lambda x: run(block, flow, np.tanh(MATRIX @ (v * np.sqrt(sign * x))), s, outer)

        x = np.where(v[0] + s > 0.13, 1.0, -1.0) * (1 + v[1] ** 2)
        return flow.cond(x > 0, branch(self.yes, 1.0), branch(self.no, -1.0), x)


@dataclass(frozen=True)
class Checkpoint:
    body: tuple

    def run(self, flow, v, s, outer):
        return flow.checkpoint(lambda v: run(self.body, flow, v, s, outer))(v)


def blocks(depth):
    """Sequences of statements, with control flow nested up to `depth` deep."""
    steps = st.lists(st.sampled_from(sorted(STEPS)), max_size=2).map(tuple)
    if not depth:
        return steps
    inner, flag = blocks(depth - 1), st.booleans()
    control = st.one_of(
        st.builds(Scan, inner, st.sampled_from([3, 5, 1, 0]), flag, flag, st.sampled_from(["carry", "ys", "both"])),
        st.builds(While, inner),
        st.builds(Cond, inner, steps),
        st.builds(Fori, inner, flag),
        st.builds(Switch, st.tuples(inner, steps) | st.tuples(steps, steps, inner)),
        st.builds(Checkpoint, inner),
    )
    return st.builds(lambda before, statement, after: (*before, statement, *after[:1]), steps, control, steps)


# A transform maps a function from vectors to vectors to another.


def differences(f, x, direction, step=1e-6):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def gradient_by_differences(f):
    return lambda x: np.array([WEIGHTS @ differences(f, x, direction) for direction in np.eye(WIDTH)])


def transposed_linearization(f):
    return lambda x: tidu.linear_transpose(lambda dx: tidu.jvp(f, (x,), (dx,))[1], x)(WEIGHTS)[0]


def transposed_batch_of_linearizations(f):
    def gradient(x):
        def slopes(directions):
            return tidu.vmap(lambda x, dx: tidu.jvp(f, (x,), (dx,))[1])(np.stack([x, -x]), directions)

        return tidu.linear_transpose(slopes, np.zeros((2, WIDTH)))(np.stack([WEIGHTS, DIRECTION]))[0][0]

    return gradient


def mapped(f, flow):
    scales, shifts = np.array([[1.0], [-0.8], [0.4]]), np.array([[0.0], [0.3], [-0.5]])
    return lambda x: np.sum(flow.vmap(f)(scales * x + shifts) * MATRIX, axis=0)


REVERSE = {
    "grad": lambda f: tidu.grad(lambda x: np.sum(f(x) * WEIGHTS)),
    "transpose": transposed_linearization,
    "transpose_batch": transposed_batch_of_linearizations,
}
FORWARD = {
    "jvp": lambda f: lambda x: tidu.jvp(f, (x,), (DIRECTION,))[1],
    "linearize": lambda f: lambda x: tidu.linearize(f, x)[1](DIRECTION),
}
TRANSFORMS = ["grad", "vmap", "jvp", "grad", "vmap", "jit", "linearize", "transpose", "transpose_batch"]


@dataclass(frozen=True)
class Case:
    """`stack` names transforms from the inside out. The input comes from `seed`, so it lies on no branch's edge."""

    program: tuple
    stack: tuple
    seed: int

    @property
    def x(self):
        return np.random.default_rng(self.seed).uniform(-1, 1, WIDTH)

    def function(self, jit):
        """The transformed program, with tidu's control flow."""
        f = self._program(TIDU)
        for name in self.stack:
            f = mapped(f, TIDU) if name == "vmap" else jit(f) if name == "jit" else (REVERSE | FORWARD)[name](f)
        return f

    def result(self, jit):
        return self.function(jit)(self.x)

    def expected(self, by_differences=False):
        """The result with Python's control flow, and if asked, finite differences for the outermost derivative."""
        f, stack = self._program(PYTHON), [name for name in self.stack if name != "jit"]
        for position, name in enumerate(stack):
            is_outermost = by_differences and set(stack[position + 1 :]) <= {"vmap"}
            if name == "vmap":
                f = mapped(f, PYTHON)
            elif name in REVERSE:
                f = gradient_by_differences(f) if is_outermost else REVERSE["grad"](f)
            else:
                f = (lambda x, f=f: differences(f, x, DIRECTION)) if is_outermost else FORWARD["jvp"](f)
        return f(self.x)

    def _program(self, flow):
        def f(x):
            v, s = run(self.program, flow, np.sin(x), np.cos(x[0] * x[1]) - 0.8, x)
            return v + s * WEIGHTS

        return f


def cases(depth=2, transforms=3):
    programs = st.integers(1, depth).flatmap(blocks)
    stacks = st.lists(st.sampled_from(TRANSFORMS), min_size=1, max_size=transforms).map(tuple)
    return st.builds(Case, programs, stacks, st.integers(0, 1000))
