"""How plans are divided among threads, how precise their sums are, and who serves what."""

import math

import numpy as np
import pytest

import tidu
from tidu._backends.cpu.compile import compile_graph
from tidu._backends.cpu.program import Parallel

RNG = np.random.default_rng(0)


def compiled(function, *arguments, threads=2, numerics=tidu.Numerics.FAST):
    return compile_graph(tidu.jit(function, numerics=numerics).plan(*arguments).elected, numerics, threads=threads)


def test_small_work_stays_on_one_thread_and_large_work_does_not():
    assert [compiled(np.exp, np.ones(n)).kernels[0].threaded for n in (500, 500_000)] == [False, True]


def test_row_by_row_kernels_run_tile_by_tile_and_store_no_whole_intermediate():
    def function(x, w):
        return np.sum(tidu.special.softmax(np.tanh(x @ w), axis=1) ** 2, axis=1)

    x, w = RNG.normal(size=(8192, 16)), RNG.normal(size=(16, 128))
    plan = compiled(function, x, w)
    assert sum(isinstance(step, Parallel) for step in plan._executable.program.steps) == 1
    assert plan.peak_bytes < 8192 * 128 * 8 / 4
    np.testing.assert_allclose(plan.run(x, w)[0], function(x, w), rtol=1e-12)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3_000_001,), (300_000, 10), (3, 1_000_000)])
def test_long_sums_are_as_precise_as_pairwise_ones(shape, dtype, threads):
    x = np.full(shape, 0.1, dtype)
    (total,) = compiled(lambda x: np.sum(x[..., ::-1]), x, threads=threads).run(x)
    assert abs(total - math.prod(shape) * float(x.flat[0])) <= 16 * np.spacing(total)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("columns", [3, 10, 70])
def test_long_columns_are_summed_far_more_precisely_than_by_one_running_total(columns, threads):
    x = np.full((400_000, columns), 0.3, np.float32)
    (totals,) = compiled(lambda x: np.sum(x, axis=0), x, threads=threads).run(x)
    np.testing.assert_allclose(totals, 400_000 * float(x[0, 0]), rtol=3e-5)


@pytest.mark.parametrize("row", [(), (3,), (19,)])
@pytest.mark.parametrize("numerics", tidu.Numerics)
def test_a_long_scatter_into_a_small_array_is_threaded_unless_its_order_must_be_kept(row, numerics):
    def totals(start, positions, terms):
        result = np.exp2(start) if numerics is tidu.Numerics.FAST else start * 2
        np.add.at(result, positions, terms)
        return result

    arguments = np.ones((101, *row)), RNG.integers(-101, 101, 30_001), RNG.normal(size=(30_001, *row))
    plan = compiled(totals, *arguments, numerics=numerics)
    np.testing.assert_allclose(
        plan.run(*arguments)[0], totals(*arguments), atol=1e-11 * (numerics.name == "FAST"), rtol=0
    )
    assert plan.kernels[-1].threaded is (numerics is tidu.Numerics.FAST)


def test_a_temporary_lives_in_the_output_that_is_made_from_it():
    def normalised(x):
        return np.exp(x) / np.sum(np.exp(x))

    x = RNG.normal(size=100_003)
    plan = compiled(normalised, x)
    np.testing.assert_allclose(plan.run(x)[0], normalised(x), rtol=1e-13)
    assert plan.peak_bytes < 1000


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_reductions_keep_infinities_and_nans(special):
    x = np.ones(400_001)
    x[123_457] = special
    for reduce in (np.sum, np.max, np.min):
        np.testing.assert_array_equal(tidu.jit(reduce)(x), reduce(x))


@pytest.mark.parametrize("threads", [1, 3])
def test_exact_numerics_fuse_what_they_can_and_give_the_references_bits(threads):
    def function(x):
        return np.sum(np.exp(x * x - x / 3) @ x.T, axis=0)

    x = RNG.normal(size=(300, 200))
    plan = compiled(function, x, threads=threads, numerics=tidu.Numerics.EXACT)
    assert plan.run(x)[0].tobytes() == tidu.jit(function, backend=tidu.Backend.REFERENCE)(x).tobytes()
    assert [kernel.backend.name for kernel in plan.kernels] == ["CPU", "REFERENCE", "REFERENCE", "REFERENCE"]
    assert "bit for bit" in plan.kernels[1].declined[0][1]


def test_what_no_kernel_serves_falls_to_the_reference_with_the_reason():
    x = np.linspace(0, 1, 9, dtype=np.float16)
    f = tidu.jit(lambda x: (x * x).astype(np.float32) + 1)
    np.testing.assert_array_equal(f(x), (x * x).astype(np.float32) + 1)
    assert "half" in f.plan(x).kernels[0].declined[0][1]


def test_integer_division_by_zero_gives_numpys_result():
    a, b = np.array([7, -(2**63), 0]), np.array([0, -1, 0])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(tidu.jit(divmod)(a, b), divmod(a, b))


def test_a_loop_has_the_same_kernels_whatever_its_length():
    def names(length):
        def loss(x):
            return np.sum(tidu.fori_loop(0, length, lambda i, y: y + np.sin(y) / 100, x))

        return [(kernel.name, kernel.backend) for kernel in tidu.jit(tidu.grad(loss)).plan(np.ones(40)).kernels]

    assert names(10) == names(100_000) and all(backend is tidu.Backend.CPU for _, backend in names(10))


@pytest.mark.parametrize("x", [np.float64(0.3), np.linspace(-2e6, 3, 21), np.linspace(-2, 3, 21, dtype=np.float32)])
def test_a_long_unrolled_chain_calls_its_functions(x):
    @tidu.as_is
    def chain(x):
        for i in range(60):
            x = np.arctan2(np.sin(x) + 0.01 * i, 2 + np.exp(-np.abs(x)))
        return x

    for f in (chain, tidu.grad(lambda x: np.sum(chain(x)))):
        expected = tidu.jit(f, backend=tidu.Backend.REFERENCE)(x)
        np.testing.assert_allclose(tidu.jit(f)(x), expected, rtol=1000 * np.finfo(x.dtype).eps, atol=1e-37)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_that_end_inside_a_second_register_are_reduced_whole(dtype):
    def reduced(tables):
        return [(x.sum(0), x.max(0), x.sum(1), x * 2) for x in tables]

    tables = [RNG.integers(-99, 99, (9, width)).astype(dtype) for width in (3, 7, 13, 27, 59)]
    np.testing.assert_equal(tidu.jit(reduced)(tables), reduced(tables))
