"""Random programs over the core operations, and the comparison of the CPU backend with the reference.

    python -m tests.tidu._backends.fuzzing FIRST_SEED COUNT

A value is `exact` while both backends must give it the same bits. Only exact values meet a discontinuous operation, so
a difference beyond rounding is always a fault.
"""

import ctypes
import mmap
import random
import sys
import traceback
import warnings
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tidu
import tidu.numpy as tnp
from tests.tidu._backends.cpu.routines.guarded_memory import forbid
from tests.tidu._backends.rounding import tolerances

LENGTHS = [1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 33, 64, 100]
DTYPES = ["f8"] * 6 + ["f4"] * 3 + ["i8", "i4", "i1", "u1", "u4", "?", "c16", "c8"]
MOST_ENTRIES = 150_000


class Value(NamedTuple):
    array: object
    exact: bool


def random_shape(rng):
    kind = rng.random()
    if kind < 0.03:
        return (rng.choice(LENGTHS), 0)[:: rng.choice([1, -1])]
    if kind < 0.2:
        return rng.choice([(rng.randint(2000, 70_000),), (rng.randint(60, 300), rng.randint(60, 300)), (16, 12, 300)])
    return tuple(
        rng.choice(LENGTHS[: 18 if axis < 2 else 9]) for axis in range(rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))
    )


def random_array(rng, shape, dtype):
    numbers, dtype = np.random.default_rng(rng.getrandbits(32)), np.dtype(dtype)
    eighths = [numbers.integers(-16, 17, shape) for _ in range(2)]
    if dtype.kind in "fc":
        return np.asarray((eighths[0] + 1j * eighths[1] if dtype.kind == "c" else eighths[0]) / 8, dtype)
    return np.asarray(eighths[0] > 0 if dtype.kind == "b" else eighths[0]).astype(dtype)


def guarded(array, at_end):
    """A copy of `array` between two pages that cannot be touched, right up against one of them."""
    page = mmap.PAGESIZE
    end = (array.nbytes // page + 2) * page
    pages = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
    for guard in (0, end):
        forbid(ctypes.c_void_p(pages.ctypes.data + guard))
    copy = np.ndarray(array.shape, array.dtype, pages, end - array.nbytes if at_end else page)
    copy[...] = array
    return copy


def laid_out(rng, array):
    """`array` against a guard page, or in an unusual layout."""
    layout = rng.choice(["start", "end", "end", "fortran", "strided", "swapped"])
    if layout == "fortran" or (layout == "strided" and array.ndim):
        return np.array(array, order="F") if layout == "fortran" else np.repeat(array, 2, -1)[..., ::2]
    return array.astype(array.dtype.newbyteorder()) if layout == "swapped" else guarded(array, at_end=layout == "end")


class Program:
    """Applies seeded operations to a pool of values. The same seed and input types give the same program."""

    def __init__(self, seed, arrays, depth=0):
        self.rng, self.depth = random.Random(seed), depth
        self.pool = [Value(array, exact) for array, exact in arrays]

    def pick(self, test=lambda x: True, exact=False):
        choices = [value for value in self.pool if test(value.array) and (value.exact or not exact)]
        return self.rng.choice(choices[-3:] if self.rng.random() < 0.7 else choices) if choices else None

    def like(self, shape, dtype=None, exact=False):
        """A value that broadcasts to `shape`."""

        def fits(x):
            agrees = x.ndim <= len(shape) and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1]))
            return agrees and (dtype is None or np.can_cast(x.dtype, dtype, "same_kind"))

        if self.rng.random() < 0.8 and (found := self.pick(fits, exact)):
            return found
        narrow = tuple(n if self.rng.random() < 0.7 else 1 for n in shape[self.rng.randint(0, len(shape)) :])
        return Value(tnp.asarray(random_array(self.rng, narrow, dtype or "f4")), True)

    def basic_index(self, shape):
        def entry(n):
            kind, edge = self.rng.random(), self.rng.randint(0, 2)
            if kind < 0.15 and n:
                return self.rng.randrange(-n, n)
            if kind < 0.6:
                return slice(edge, n - self.rng.randint(0, 1)) if kind < 0.4 else slice(None)
            return slice(
                self.rng.randint(-n, n), self.rng.choice([None, n // 2]), self.rng.choice([1, 1, 2, 3, -1, -2])
            )

        return tuple(map(entry, shape))

    def positions(self, n, shape):
        source = self.pick(lambda x: x.dtype.kind == "i" and x.size < 500, exact=True)
        if source and self.rng.random() < 0.5:
            return source.array.astype(np.int64) % (2 * n) - n
        return np.random.default_rng(self.rng.getrandbits(32)).integers(-n, n, shape)

    def run(self, steps):
        operations = [getattr(self, name) for name in sorted(vars(Program)) if name.startswith("op_")]
        for operation in self.rng.choices(operations + [self.op_arithmetic] * 4 + [self.op_reduce], k=steps):
            x = self.pick()
            if (result := operation(x.array, x.exact)) is not None and result[0].size <= MOST_ENTRIES:
                self.pool.append(Value(*result))
        return self.pool

    def op_arithmetic(self, x, exact):
        other = self.like(x.shape)
        ufunc = self.rng.choice([np.add, np.multiply] + [np.subtract] * (x.dtype.kind != "b"))
        result = ufunc(*(x, other.array)[:: self.rng.choice([1, -1])])
        return result, exact and other.exact and result.dtype.kind != "c"

    def op_outer(self, x, exact):
        other = self.pick(lambda y: y.ndim == 1)
        return other and (
            x[..., None] * other.array,
            exact and other.exact and "c" not in x.dtype.kind + other.array.dtype.kind,
        )

    def op_smooth(self, x, exact):
        if x.dtype.kind != "f":
            return None
        functions = [np.tanh, np.sin, np.cos, tidu.special.expit, lambda x: np.exp(-x * x), lambda x: np.log1p(x * x)]
        functions += [lambda x: np.sqrt(1 + x * x), lambda x: x / (2 + x * x), lambda x: (1 + x * x) ** -1.5, np.arctan]
        return self.rng.choice(functions)(x / (1 + x * x / 16)), False

    def op_discontinuous(self, x, exact):
        other = self.like(x.shape, x.dtype, exact=True)
        if not exact or x.dtype.kind == "c":
            return None
        ufuncs = [np.maximum, np.minimum, np.less, np.equal, np.greater_equal, np.logical_xor]
        ufuncs += [np.floor_divide, np.remainder, np.bitwise_and, np.left_shift, np.right_shift] * (
            x.dtype.kind in "iu"
        )
        unary = [np.abs, np.sign, np.floor, np.rint] if x.dtype.kind == "f" else [np.invert, np.abs]
        ufunc = self.rng.choice(ufuncs + unary)
        return ufunc(x, *[other.array.astype(x.dtype)] * (ufunc.nin - 1)), True

    def op_where(self, x, exact):
        condition, other = self.like(x.shape, "f8", exact=True), self.like(x.shape)
        return np.where(condition.array > 0, x, other.array), exact and other.exact

    def op_cast(self, x, exact):
        if x.dtype.kind == "c":
            return self.rng.choice([np.real, np.imag, np.conj])(x), exact
        narrowing = ["f4", "i4", "?"] if exact and x.dtype.kind != "f" else ["f4"] if exact else []
        return x.astype(self.rng.choice(["f8", "c16", *narrowing])), exact

    def op_reduce(self, x, exact):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.55)
        keepdims = self.rng.random() < 0.5
        if exact and x.size and x.dtype.kind != "c" and self.rng.random() < 0.4:
            return self.rng.choice([np.max, np.min, np.any])(x, axis=axes, keepdims=keepdims), True
        if x.dtype.kind == "f" and x.size and self.rng.random() < 0.3:
            return tidu.special.logsumexp(np.tanh(x), axis=axes, keepdims=keepdims), False
        total = np.sum(x, axis=axes, keepdims=keepdims)
        return (total / max(1, x.size // max(total.size, 1)) ** 0.5, False) if x.dtype.kind in "fc" else (total, exact)

    def op_sequence(self, x, exact):
        if not (exact and x.ndim and x.size and x.dtype.kind in "fi"):
            return None
        return self.rng.choice([np.cumsum, np.argmax, np.sort])(x, axis=self.rng.randrange(x.ndim)), True

    def op_permute(self, x, exact):
        return np.transpose(x, self.rng.sample(range(x.ndim), x.ndim)), exact

    def op_reshape(self, x, exact):
        shape, rest = [], x.size
        for _ in range(self.rng.randint(0, 3) if rest else 0):
            shape.append(self.rng.choice([n for n in range(1, 20) if rest % n == 0]))
            rest //= shape[-1]
        shape.insert(self.rng.randint(0, len(shape)), rest)
        return x.reshape(shape), exact

    def op_slice(self, x, exact):
        return x[self.basic_index(x.shape)], exact

    def op_broadcast(self, x, exact):
        return np.broadcast_to(x, (self.rng.choice([2, 3, 9]), *[5 if n == 1 else n for n in x.shape])), exact

    def op_join(self, x, exact):
        other = self.like(x.shape)
        whole, axis = np.broadcast_to(other.array, x.shape), self.rng.randint(0, max(x.ndim - 1, 0))
        if x.ndim == 0 or self.rng.random() < 0.3:
            return np.stack(
                [x, whole, x][: self.rng.randint(2, 3)], axis=self.rng.choice([0, -1])
            ), exact and other.exact
        pieces = [x, whole[(slice(None),) * axis + (slice(self.rng.choice([1, 2, None])),)]]
        return np.concatenate(pieces[:: self.rng.choice([1, -1])], axis), exact and other.exact

    def op_roll_or_pad(self, x, exact):
        if x.ndim and self.rng.random() < 0.5:
            return np.roll(x, self.rng.choice([1, -1, 2, 7]), self.rng.randrange(x.ndim)), exact
        return (
            (np.pad(x, [(self.rng.randint(0, 2), self.rng.randint(0, 1)) for _ in x.shape]), exact) if x.ndim else None
        )

    def op_windows(self, x, exact):
        axis = self.rng.randrange(x.ndim) if x.ndim else None
        if axis is None or x.shape[axis] < 3:
            return None
        return sliding_window_view(x, self.rng.randint(2, min(x.shape[axis], 6)), axis), exact

    def op_write(self, x, exact):
        if not x.ndim:
            return None
        result = x.copy()
        for _ in range(self.rng.randint(1, 3)):
            index = self.basic_index(x.shape)
            part = self.like(result[index].shape, x.dtype)
            new = part.array.astype(x.dtype)
            result[index] = result[index] + new if self.rng.random() < 0.5 else new
            exact = exact and part.exact
        return result, exact

    def op_gather_or_scatter(self, x, exact):
        if not x.ndim or not x.size:
            return None
        axis = self.rng.randrange(x.ndim)
        index = (slice(None),) * axis + (self.positions(x.shape[axis], self.rng.choice([(), (3,), (21,), (5, 2)])),)
        picked, kind = x[index], self.rng.choice(["read", "set", "add"])
        if kind == "read" or picked.size > MOST_ENTRIES:
            return picked, exact
        result, part = x.copy(), self.like(picked.shape, x.dtype)
        if kind == "set":
            result[index] = part.array.astype(x.dtype)
        else:
            np.add.at(result, index, part.array.astype(x.dtype))
        return result, exact and part.exact

    def op_product(self, x, exact):
        if not x.ndim or x.dtype.kind == "b" or x.shape[-1] > 400:
            return None
        shape = (*x.shape[:-2], x.shape[-1], self.rng.choice(LENGTHS))[self.rng.choice([0, -2]) :]
        other = self.like(shape, x.dtype)
        result = x @ np.broadcast_to(other.array.astype(x.dtype), shape)
        return (result / (1 + x.shape[-1]), False) if x.dtype.kind in "fc" else (result, exact and other.exact)

    def op_control(self, x, exact):
        if self.depth > 1 or x.dtype.kind != "f" or x.size > 20_000:
            return None
        seed, outer, kind = self.rng.getrandbits(32), self.pick(), self.rng.choice(["scan", "scan", "while", "cond"])

        def body(carry, *others, seed=seed):
            program = Program(seed, [outer, *[(other, exact) for other in others], (carry, False)], self.depth + 1)
            last = program.run(4)[-1].array
            mixed = program.like(carry.shape, "f8").array + np.sum(np.real(last) / (1 + abs(last) ** 2.0 / 16)) / (
                1 + last.size
            )
            return np.tanh(carry / 2 + mixed).astype(x.dtype) if program.rng.random() < 0.8 else carry

        if kind == "scan" and x.ndim and x.shape[0] <= 17:
            start = np.sum(x, axis=0) / 4
            carries, ys = tidu.scan(
                lambda c, row: ((body(c[1], row), c[0]), c[0] * row), (start, -start), x, reverse=seed % 2 == 1
            )
            return ys + carries[0], False
        if kind == "while":
            return tidu.while_loop(lambda c: c[0] < seed % 4, lambda c: (c[0] + 1, body(c[1])), (0, x))[1], False
        chooser = self.pick(lambda y: y.size and y.dtype.kind != "c", exact=True)
        return chooser and (tidu.cond(np.ravel(chooser.array)[0] > 0, body, lambda y: body(y, seed=seed + 1), x), False)


def case(seed):
    """A function, its arguments, and whether it takes gradients."""
    rng = random.Random(seed)
    shape = random_shape(rng)
    shapes = [shape, *(rng.choice([shape, shape[1:], random_shape(rng)]) for _ in range(rng.randint(0, 2)))]
    arrays = [laid_out(rng, random_array(rng, shape, rng.choice(DTYPES))) for shape in shapes]
    steps, floats = rng.randint(2, 14), tuple(i for i, x in enumerate(arrays) if x.dtype.kind in "fc")

    def values(*arguments):
        pool = Program(seed, [(x, True) for x in arguments]).run(steps)
        return [value.array for value in (pool[-1], *random.Random(seed).choices(pool, k=seed % 3))]

    def loss(*arguments):
        results = [np.real(x).astype(float) for x in values(*arguments)]
        return sum(np.sum(x * np.cos(np.arange(x.size)).reshape(x.shape)) for x in results), results

    return (tidu.grad(loss, floats, has_aux=True) if floats and seed % 2 else values), arrays


def compare(seed, compile=tidu.jit):
    """Raises if the function that `compile` makes differs from the reference's on the program for `seed`."""
    function, arrays = case(seed)
    before = [np.array(x) for x in arrays]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        reference = tidu.jit(function, backend=tidu.Backend.REFERENCE)
        expected = tidu.tree.leaves(reference(*arrays))
        allowed = tolerances(lambda: tidu.tree.leaves(reference(*arrays)))
        compiled = compile(function)
        for _ in range(2):  # the second call finds the arena dirty
            for got, wanted, atol in zip(tidu.tree.leaves(compiled(*arrays)), expected, allowed, strict=True):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
                if wanted.dtype.kind in "fc":
                    np.testing.assert_allclose(got, wanted, rtol=0, atol=atol)
                else:
                    np.testing.assert_array_equal(got, wanted)
        if seed % 5 == 0:
            exact = tidu.tree.leaves(compile(function, numerics=tidu.Numerics.EXACT)(*arrays))
            for got, wanted in zip(exact, expected, strict=True):
                np.testing.assert_array_equal(got, wanted)
    for array, original in zip(arrays, before):
        np.testing.assert_array_equal(array, original)


def main(first, count):
    failed = 0
    for seed in range(first, first + count):
        try:
            compare(seed)
        except Exception:
            failed += 1
            print(f"seed {seed}:", traceback.format_exc(limit=-2), flush=True)
    print(f"{count - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2])) > 0)
