"""Nests of small steps, which become one native function, against the reference backend."""

import math

import numpy as np
import pytest

import tidu
from benchmarks import loop_workloads

X = np.random.default_rng(0).uniform(-1, 1, 200)


def same_as_reference(function, *arguments, rtol=1e-12, **options):
    compiled = tidu.jit(function, **options)
    expected = tidu.jit(function, backend=tidu.Backend.REFERENCE, **options)(*arguments)
    for got, wanted in zip(*map(tidu.tree.leaves, (compiled(*arguments), expected)), strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol * np.abs(wanted).max(initial=0))
    return compiled.plan(*arguments)


@pytest.mark.parametrize("program", loop_workloads.PROGRAMS)
def test_programs_of_scalar_loops_are_pythons(program):
    arguments = loop_workloads.PROGRAMS[program](np.random.default_rng(0), 0.002)
    value, gradient = tidu.jit(tidu.value_and_grad(program))(*arguments)
    np.testing.assert_allclose(value, program(*arguments), rtol=1e-10)
    expected = tidu.grad(program)(*arguments)
    np.testing.assert_allclose(gradient, expected, rtol=1e-8, atol=1e-10 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int32, np.uint8])
def test_carries_of_each_kind(dtype):
    def recurrence(x):
        return tidu.scan(lambda c, v: ((c[1] * v + c[0], c[0] - v), c[0]), (x[0], x[1]), x[:40], reverse=True)

    x = (np.abs(X) * (100 if np.dtype(dtype).kind in "iu" else 1)).astype(dtype)
    plan = same_as_reference(recurrence, x, rtol=1e-5)
    assert len(plan.kernels) <= 3


def test_exact_numerics_keep_the_bits():
    def f(x):
        total = 0.0
        for v in x:
            total = total * 0.3 + v * v if v > 0 else total / 3 - v
        return total

    assert tidu.jit(f, numerics=tidu.Numerics.EXACT)(X) == f(X)


@pytest.mark.parametrize("places", [[-200, 199], [0, 200], [-201, 0], [2**62, 0], [-(2**63), 0]])
@pytest.mark.parametrize("writes", [False, True])
def test_an_index_from_data_wraps_or_raises(places, writes):
    def f(x, places):
        x, total = x.copy(), 0.0
        for place in places:
            if writes:
                x[place] = total
            total += 1 if writes else x[place]
        return total + x.sum()

    places = np.tile(places, 300)
    try:
        expected = f(X, places)
    except IndexError:
        with pytest.raises(IndexError, match=r"test_sequential\.py"):
            tidu.jit(f)(X, places)
    else:
        np.testing.assert_allclose(tidu.jit(f)(X, places), expected)


@pytest.mark.parametrize("shift", [-201, -200, 0, 1])
def test_an_index_from_the_counter_is_checked_at_both_ends(shift):
    def f(x, shift):
        total = 0.0
        for i in range(len(x)):
            total = 0.5 * total + x[i + shift]
        return total

    for compiled in (tidu.jit(f), tidu.jit(f, static_argnums=1), tidu.jit(f, shapes=["n", None])):
        if shift in (-200, 0):
            np.testing.assert_allclose(compiled(X, shift), f(X, shift))
        else:
            with pytest.raises(IndexError):
                compiled(X, shift)


def test_a_write_that_overlaps_what_it_reads():
    def f(x):
        x = x.copy()
        for i in range(150):
            x[i + 1 : i + 20] = 0.5 * x[i : i + 19] + 0.1
            x[i : i + 5] = x[i : i + 5][::-1]
        return x @ X

    same_as_reference(tidu.value_and_grad(f), X)


def test_the_tape_of_a_while_loop_grows_and_is_reused():
    def f(x, limit):
        steps = 0
        while steps < limit + x:
            x, steps = 0.999 * x + 1e-4 * math.sin(x), steps + 1
        return x

    compiled = tidu.jit(tidu.grad(f))
    for limit in (3, 20_000, 0, -5, 50):
        np.testing.assert_allclose(compiled(0.5, limit), tidu.grad(f)(0.5, limit), rtol=1e-9)


def test_the_gradient_of_one_write_a_trip_keeps_only_what_was_overwritten():
    def f(u):
        def trip(i, u):
            u = u.copy()
            u[i] = np.sin(u[i - 1]) * u[i]
            return u

        return tidu.fori_loop(1, len(u), trip, u)[-1]

    same_as_reference(tidu.grad(f), X + 2)
    u = np.full(200_000, 1.5)
    assert tidu.jit(tidu.grad(f)).plan(u).peak_bytes < 8 * u.nbytes
    np.testing.assert_allclose(tidu.jit(tidu.grad(f))(u)[-200:], tidu.grad(f)(u[:400])[-200:], atol=1e-12)


def test_a_costly_function_that_feeds_no_carry_leaves_the_loop():
    def f(x):
        level, total = 1.0, 0.0
        for v in x:
            level = 0.5 * level + v * v
            total += np.log(level) + np.exp(v)
        return total

    plan = same_as_reference(f, X)
    assert {"log", "exp"} <= {node.operation.name for node in plan.core.nodes}
