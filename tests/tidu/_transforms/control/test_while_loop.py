import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tests.tidu._transforms.control.inspection import counted_sine, jit


def square_up(x):
    return tidu.while_loop(lambda y: y < 100, lambda y: y * y, x)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
@pytest.mark.parametrize(("x", "power"), [(2.0, 8), (11.0, 2), (200.0, 1)])
def test_reverse_mode_works_to_every_order(wrap, x, power):
    f, factor = square_up, 1
    for order in range(1, 4):
        f, factor = tidu.grad(f), factor * (power - order + 1)
        assert_allclose(wrap(f)(x), factor * x ** (power - order))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("f", [tidu.vmap(tidu.grad(square_up)), tidu.grad(lambda x: np.sum(tidu.vmap(square_up)(x)))])
def test_finished_examples_stand_still(f):
    assert_allclose(f(np.array([2.0, 11.0, 1e200])), [1024.0, 22.0, 1.0])
    assert f(np.zeros(0)).shape == (0,)


@pytest.mark.filterwarnings("error")
def test_finished_examples_read_no_index_and_make_no_nan():
    def total(table, start):
        def step(carry):
            i, partial = carry
            return i + 1, partial + np.sqrt(table[i] * (3 - i))

        return tidu.while_loop(lambda carry: carry[0] < 3, step, (start, 0.0))[1]

    table, starts = np.array([3.0, 2.0, 1.0]), np.array([3, 0, 2, 7])
    each = np.array([tidu.grad(total)(table, start) for start in starts])
    assert_allclose(tidu.vmap(tidu.grad(total), (None, 0))(table, starts), each)
    assert_allclose(tidu.grad(lambda t: np.sum(tidu.vmap(total, (None, 0))(t, starts)))(table), each.sum(axis=0))


def test_nested_vmaps_may_each_change_the_number_of_trips():
    xs = np.array([[2.0, 11.0], [200.0, 4.0]])
    assert_allclose(tidu.vmap(tidu.vmap(tidu.grad(square_up)))(xs), [[1024.0, 22.0], [1.0, 256.0]])


def test_a_test_that_is_no_scalar_is_refused():
    with pytest.raises(tidu.ShapeError, match="must be a scalar"):
        square_up(np.ones(2))


def test_a_body_that_never_runs_raises_nothing():
    f = jit(lambda table, i: tidu.while_loop(lambda y: y < 0, lambda y: y + table[i], 1.0))
    assert f(np.ones(2), 5) == 1.0


def test_reverse_mode_repeats_no_effect():
    sine, calls = counted_sine(effectful=True)
    assert tidu.grad(lambda x: tidu.while_loop(lambda y: y < 3, lambda y: [sine(y), 2 * y][1], x))(1.0) == 4.0
    assert calls == [1.0, 2.0]
    with pytest.raises(tidu.TraceError, match="have effects"):
        tidu.grad(lambda x: tidu.while_loop(lambda y: y < 3, lambda y: y + sine(y), x))(1.0)


def test_fori_loop_takes_traced_bounds():
    def power(x, n):
        return tidu.fori_loop(0, n, lambda i, y: y * x, 1.0)

    assert_array_equal(tidu.vmap(tidu.grad(power), (None, 0))(2.0, np.array([-1, 0, 3])), [0.0, 0.0, 12.0])
    assert jit(tidu.grad(power))(2.0, 4) == 32.0


def test_the_index_of_fori_loop_promotes_as_a_python_integer():
    def f(n):
        return tidu.fori_loop(np.int32(1), n, lambda i, y: y * i, np.float32(1))

    assert f(4).dtype == jit(f)(4).dtype == np.float32
    assert f(4) == 6 and f(-3) == 1


def test_a_long_fori_loop_lists_no_indices():
    graph = tidu.make_graph(lambda x: tidu.fori_loop(0, 10**12, lambda i, y: y + i, x))(1.0)
    assert all(type.ndim == 0 for type in graph.types)
    assert tidu.fori_loop(5, 70_005, lambda i, total: total + i, 0) == sum(range(5, 70_005))


def test_the_bounds_of_fori_loop_are_integers():
    with pytest.raises(tidu.TraceError, match="integer"):
        tidu.fori_loop(0, 2.5, lambda i, y: y, 1.0)


def test_a_custom_vjp_in_the_body_is_honoured_under_vmap():
    @tidu.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (3 * cotangent,))
    slope = tidu.grad(lambda x: tidu.while_loop(lambda y: y < 4, double, x))
    assert_array_equal(tidu.vmap(slope)(np.array([1.0, 3.0, 5.0])), [9.0, 3.0, 1.0])
