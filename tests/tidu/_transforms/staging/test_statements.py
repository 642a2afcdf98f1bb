"""Python's own loops and branches under `jit` and `vmap`. Plain Python gives the right answers."""

import functools
import math
import tracemalloc

import numpy as np
import pytest

import tidu
from tests.tidu._transforms.staging import fuzzing, programs, small_programs
from tests.tidu._transforms.staging.programs import PROGRAMS, N, points

reference = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-11)


def loops_in(graph):
    return [node for node in graph.nodes if node.operation.graphs]


@pytest.mark.parametrize("f", PROGRAMS)
def test_value_and_gradient_are_pythons_on_the_reference_and_natively(f):
    on_reference, native, x = reference(tidu.value_and_grad(f)), tidu.jit(tidu.value_and_grad(f)), points()
    for compiled, point in ((on_reference, x[0]), *[(native, point) for point in x]):
        value, gradient = compiled(point)
        close(value, f(point.copy()))
        close(gradient, tidu.grad(f)(point))
    assert native.cache_info().compiles == 1
    assert {kernel.backend for kernel in native.plan(x[0]).kernels} == {tidu.Backend.CPU}


@pytest.mark.parametrize("f", PROGRAMS)
def test_each_example_of_a_batch_takes_its_own_way(f):
    close(tidu.jit(tidu.vmap(f))(points()), [f(point) for point in points()])


@pytest.mark.parametrize(
    "f", [programs.exits, programs.while_true, programs.triangle_of_slices, programs.bounds_from_data]
)
def test_other_transforms_and_orders(f):
    x, v, _ = points()
    close(tidu.jit(lambda x: tidu.jvp(f, (x,), (v,)))(x), tidu.jvp(f, (x,), (v,)))
    close(tidu.jit(lambda x: tidu.hvp(f, (x,), (v,)))(x), tidu.hvp(f, (x,), (v,)))
    close(tidu.jit(tidu.grad(lambda x: tidu.grad(f)(x) @ v))(x), tidu.hvp(f, (x,), (v,)))
    close(tidu.jit(tidu.vmap(tidu.grad(f)))(points()), [tidu.grad(f)(point) for point in points()])
    close(tidu.grad(tidu.jit(f))(x), tidu.grad(f)(x))


@pytest.mark.parametrize("f", PROGRAMS)
def test_no_loop_is_unrolled_for_want_of_a_way_to_stage_it(f):
    assert "stayed unrolled" not in reference(f).plan(points()[0]).describe()


def test_one_plan_serves_every_length():
    def f(x):
        u, total = x.copy(), 0.0
        for i in range(1, len(x)):
            u[i] += 0.1 * np.sin(u[:i].sum())
        for v in u:
            total += v if v > 0 else v * v
        return total

    compiled = tidu.jit(tidu.value_and_grad(f), shapes=["n"])
    for x in (points()[0, :n] for n in (1, 2, 9, N)):
        for got, expected in zip(compiled(x), tidu.value_and_grad(f)(x)):
            close(got, expected)
    assert compiled.cache_info().compiles == 1


@pytest.mark.parametrize("transform", [lambda f: f, tidu.grad])
def test_a_plan_does_not_grow_with_the_number_of_trips(transform):
    def f(x, n):
        for i in range(n):
            x = math.sin(x) + 1 / (i + 1)
        return x

    compiled = tidu.jit(transform(f), static_argnums=1)
    short = compiled.plan(0.5, 10**7)
    tracemalloc.start()
    long = compiled.plan(0.5, 2 * 10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(long.core.nodes) == len(short.core.nodes) < 20
    assert peak < 10**7


@pytest.mark.parametrize("transform", [tidu.jit, reference, lambda f: tidu.jit(tidu.grad(f))])
def test_raise_and_assert_are_checked_at_run_time(transform):
    def f(x):
        total = 0.0
        for v in x:
            if v > 5:
                raise OverflowError("too large")
            assert v > -5, "too small"
            total += v * v
        return total

    compiled, x = transform(f), points()[0]
    compiled(x)
    for entry, kind, words in ((9, OverflowError, "too large"), (-9, AssertionError, "too small")):
        x[20] = entry
        with pytest.raises(kind, match=rf"(?s){words}.*test_statements.py:\d+"):
            compiled(x)


def test_a_raise_for_one_example_stops_the_batch_and_only_then():
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return math.sqrt(x)

    close(tidu.vmap(root)(np.array([1.0, 4.0])), [1, 2])
    with pytest.raises(ValueError, match="negative"):
        tidu.vmap(root)(np.array([1.0, -4.0]))


def test_a_variable_of_two_shapes_is_named_if_it_is_used():
    def f(x, is_used):
        part = x[:2]
        if x[0] > 0:
            part = x[:3]
        return part.sum() if is_used else x.sum()

    close(tidu.jit(f, static_argnums=1)(np.ones(4), False), 4)
    with pytest.raises(tidu.TraceError, match=r"(?s)part is float64\[3\].*float64\[2\].*test_statements.py"):
        tidu.jit(f, static_argnums=1)(np.ones(4), True)


def test_a_list_of_unknown_length_is_refused():
    def f(x):
        kept = []
        while x < 100:
            x = 2 * x
            kept.append(x)
        return np.sum(kept)

    with pytest.raises(tidu.TraceError, match="a list is appended to"):
        tidu.jit(f)(1.0)


def test_a_loop_that_a_graph_cannot_hold_is_unrolled_once_and_the_plan_says_why():
    seen = []

    def noisy(x):
        rng = np.random.default_rng(1)
        for v in x:
            seen.append(len(seen))
            x = x + 0.01 * rng.normal() * v
        return x.sum()

    compiled, x = reference(noisy), points()[0]
    value = compiled(x)
    assert seen == list(range(N))
    close(value, noisy(x))
    assert not loops_in(compiled.plan(x).graph)
    assert "Loops that stayed unrolled" in (text := compiled.plan(x).describe())
    assert "random" in text


def test_python_integers_do_not_wrap():
    def grows(x, n):
        count = 1
        for _ in range(n):
            count, x = 3 * count, x + count % 5
        return x

    close(reference(grows, static_argnums=1)(0.5, 100), grows(0.5, 100))
    close(tidu.jit(grows)(0.5, 30), grows(0.5, 30))
    with pytest.raises(tidu.TraceError, match="64 bits"):
        tidu.jit(grows)(0.5, 100)


def test_a_loop_on_known_values_keeps_them_known():
    def f(x):
        size = 0
        for i in range(100):
            size += i % 50 == 0
        return np.ones(size) * x

    close(tidu.jit(f)(3.0), [3, 3])


def test_a_loop_writes_to_an_argument():
    def smooth(u):
        for i in range(1, len(u)):
            u[i] = 0.5 * (u[i] + u[i - 1])

    got, expected = np.tile(points()[0], 10), np.tile(points()[0], 10)
    tidu.jit(smooth)(got)
    smooth(expected)
    close(got, expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, tmp_path):
    assert fuzzing.agrees(seed, tmp_path) or fuzzing.Writer(seed).may_refuse


def test_small_random_programs(tmp_path):
    right = [small_programs.agrees(small_programs.source(seed), tmp_path, f"small{seed}") for seed in range(80)]
    on_numbers, on_arrays = right[::2], right[1::2]
    assert all(on_numbers) and any(on_arrays)


def read_on_the_other_side(x):
    a, b = x[1], 0.0
    if x[0] > 0:
        a = 5.0
    else:
        b = a
    return b


def kept_by_a_break(x):
    y = 0.0
    for v in x:
        y = v
        if v > 0:
            if x[1] > 0:  # noqa: SIM102
                if x[2] > 0:
                    break
            y = 7.0
        y = 3.0
    return y


def rescaled_then_written(x, trips):
    v, w = x.copy(), np.zeros(3)
    for i in range(trips):
        if v[i % 3] > 0:
            v = -0.9 * v
        else:
            w = w + v
        v[i % 3] += 1
        w[0] *= 0.5
    return v @ w


@pytest.mark.parametrize("trips", [8, 500])
def test_an_array_that_a_branch_may_replace_can_be_written_to(trips):
    f, x = functools.partial(rescaled_then_written, trips=trips), small_programs.POINTS[2]
    close(tidu.jit(f)(x), f(x))
    close(tidu.jit(tidu.grad(f))(x), tidu.grad(f)(x))


def test_a_view_of_a_plain_array_is_read_in_a_branch_and_after_it():
    def f(x):
        v = np.arange(3.0)
        w = v[::-1]
        v[0] = x[0]
        chosen = v if x[1] > 0 else w
        return w[0] + chosen[0]

    close([reference(f)(x) for x in small_programs.POINTS], [f(x) for x in small_programs.POINTS])


@pytest.mark.parametrize("f", [read_on_the_other_side, kept_by_a_break])
def test_a_variable_that_is_dead_on_one_path_alone(f):
    close(tidu.vmap(f)(np.array(small_programs.POINTS)), [f(x) for x in small_programs.POINTS])


@pytest.mark.parametrize("outer", ["if x[0] > 0:", "for _ in range(int(x[1]) + 2):"])
def test_what_an_inner_branch_may_have_passed_on_is_remembered(outer, tmp_path):
    lines = "def f(x):", "u, v = x + 1, 2 * x", outer, "    if x[2] > 0:", "        v = u", "u[0] = 9", "return v[0]"
    with pytest.raises(tidu.TraceError, match="may have passed the other on"):
        reference(fuzzing.loaded("\n    ".join(lines), tmp_path))(np.ones(3))


def test_an_array_that_reaches_a_variable_over_several_trips_is_remembered():
    def f(x):
        u, v, w = x + 1, x + 2, x + 3
        for _ in range(int(x[0])):
            u, v = v, w
        w[0] = 9
        return u[0]

    with pytest.raises(tidu.TraceError, match="may have passed the other on"):
        reference(f)(np.full(3, 2.0))


@pytest.mark.parametrize("n", [0, 5, 20])
def test_zip_stops_at_the_shorter_of_a_traced_range_and_an_array(n):
    def f(x, n):
        total = 0.0
        for i, v in zip(range(n), x):
            total += i * v
        return total

    x = np.arange(8.0)
    close(tidu.jit(f)(x, np.int64(n)), f(x, n))


def test_a_slice_with_traced_bounds_refuses_a_step_of_zero():
    with pytest.raises(tidu.ShapeError, match="step of a slice cannot be zero"):
        tidu.jit(lambda x, n: x[n : n + 3 : 0].sum())(np.arange(8.0), np.int64(2))
