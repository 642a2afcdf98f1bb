import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tests.tidu._transforms.control.inspection import counted_sine, jit

BRANCHES = [lambda x: x + 1, lambda x: 2 * x, np.square]


@pytest.mark.parametrize(("index", "expected"), [(-5, 4.0), (1, 6.0), (7, 9.0), (True, 6.0), (np.uint64(2**63), 9.0)])
def test_an_index_out_of_range_picks_the_nearest_branch(index, expected):
    def f(i):
        return tidu.switch(i, BRANCHES, 3.0)

    assert f(index) == jit(f)(index) == tidu.vmap(f)(np.array([index]))[0] == expected


def test_only_the_branch_taken_runs():
    sine, calls = counted_sine()
    f = jit(tidu.value_and_grad(lambda x: tidu.cond(x > 0, lambda: sine(x) ** 2, lambda: -x)))
    assert f(-1.0) == (1.0, -1.0) and not calls
    assert_allclose(f(1.0)[1], np.sin(2.0))
    assert len(calls) == 1


def test_a_python_scalar_takes_the_dtype_of_the_other_branch():
    assert tidu.cond(False, lambda x: x, lambda x: 0, np.float32(2)).dtype == np.float32
    assert tidu.cond(True, lambda: 1, lambda: 0.5).dtype == np.float64


@pytest.mark.parametrize("other", [lambda x: x[:1], lambda x: (x,), lambda x: x.astype(np.float32), lambda x: 0.0])
def test_branches_that_disagree_are_an_error_that_shows_both(other):
    with pytest.raises(tidu.ShapeError, match=r"float64\[2\] and .*float"):
        tidu.cond(True, lambda x: x, other, np.ones(2))


@pytest.mark.parametrize(
    "call",
    [
        lambda: tidu.cond(np.ones(2, bool), np.sin, np.cos, 1.0),
        lambda: tidu.cond(True, 1.0, 2.0),
        lambda: tidu.switch(0.5, BRANCHES, 1.0),
        lambda: tidu.switch(0, [], 1.0),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(tidu.Error):
        call()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_an_untaken_branch_leaks_no_nan_through_shared_weights(wrap):
    def one(w, x):
        return tidu.cond(x[0] > 0, lambda: np.sum(np.tanh(w @ np.log(x))), lambda: np.sum((w @ np.sqrt(-x)) ** 2))

    w, xs = np.array([[0.5, -1.0], [0.3, 0.2]]), np.array([[-1.0, -4.0], [2.0, 3.0], [-2.0, -1.0]])

    def batched(w, xs):
        return np.sum(tidu.vmap(one, (None, 0))(w, xs))

    def looped(w, xs):
        return sum(one(w, x) for x in xs)

    for transform in (lambda f: tidu.grad(f, 0), lambda f: tidu.grad(f, 1), tidu.hessian):
        expected = transform(looped)(w, xs)
        assert np.isfinite(expected).all()
        assert_allclose(wrap(transform(batched))(w, xs), expected)


def test_a_branch_that_no_example_takes_does_not_run():
    def loss(w):
        return np.sum(tidu.vmap(lambda x: tidu.cond(x > 0, lambda: x * np.log(w), lambda: x * w))(-np.ones(2)))

    assert tidu.grad(loss)(-1.0) == -2.0


def test_an_untaken_branch_raises_no_index_error():
    def read(table, i):
        return tidu.cond(i < 2, lambda: table[i], lambda: -1.0)

    assert_array_equal(tidu.vmap(read, (None, 0))(np.array([5.0, 6.0]), np.array([9, 1, 0])), [-1.0, 6.0, 5.0])
    assert read(np.ones(2), 9) == jit(read)(np.ones(2), 9) == -1.0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_operand_that_the_branch_ignores_puts_no_nan_upstream():
    def f(x):
        return tidu.cond(x > 0, lambda root: root, lambda root: x, np.sqrt(x))

    assert jit(tidu.grad(f))(-1.0) == 1.0
    assert_array_equal(tidu.vmap(tidu.grad(f))(np.array([-1.0, 4.0])), [1.0, 0.25])


def test_under_vmap_effects_happen_only_for_the_examples_that_take_them():
    sine, calls = counted_sine(effectful=True)
    tidu.vmap(lambda x: tidu.cond(x > 0, sine, np.negative, x))(np.array([1.0, -2.0, 3.0]))
    assert calls == [1.0, 3.0]


def test_a_batch_of_derivatives_of_branches_can_be_transposed():
    def f(x):
        return tidu.cond(x > 0, lambda: (np.log(x), 1.0), lambda: (1.0, np.exp(x)))

    def gradient(xs):
        def derivatives(directions):
            return tidu.vmap(lambda x, dx: sum(tidu.jvp(f, (x,), (dx,))[1]))(xs, directions)

        return tidu.linear_transpose(derivatives, xs)(np.ones(2))[0]

    assert_allclose(jit(gradient)(np.array([2.0, -1.0])), [0.5, np.exp(-1.0)])
