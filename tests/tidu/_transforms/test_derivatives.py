import inspect
import itertools
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tidu_rules.scope import SCOPE

X = np.array([0.0, -1.0, 4.0])
SLOPES = {
    "grad": tidu.grad,
    "jvp": lambda f: lambda x: tidu.jvp(f, (x,), (1.0,))[1],
    "vjp": lambda f: lambda x: tidu.vjp(f, x)[1](1.0)[0],
    "linearize": lambda f: lambda x: tidu.linearize(f, x)[1](1.0),
    "transposed": lambda f: lambda x: tidu.linear_transpose(tidu.linearize(f, x)[1], x)(1.0)[0],
}
every_slope = pytest.mark.parametrize("slope", SLOPES.values(), ids=SLOPES)


def test_third_derivatives_agree_in_every_nesting():
    for a, b, c in itertools.product(SLOPES.values(), repeat=3):
        assert_allclose(a(b(c(lambda x: x * np.exp(x))))(0.5), 3.5 * np.exp(0.5))


@every_slope
def test_nested_perturbations_are_not_confused(slope):
    for inner in SLOPES.values():
        assert slope(lambda x, inner=inner: x * inner(lambda y: x + y)(1.0))(3.0) == 1
        assert slope(lambda x, inner=inner: x * inner(lambda y: x * y)(x))(3.0) == 6


def overwritten(x):
    y = np.log(x)
    y[:2] = 0
    return y


@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0, np.log(x), 0),
        lambda x: np.log(x)[2],
        lambda x: (2 * np.log(np.sqrt(x)))[[2]],
        lambda x: np.log(x).reshape(3, 1).T[:, 2:],
        overwritten,
    ],
)
def test_a_discarded_entry_contributes_nothing_even_if_it_is_nan(f, wrap):
    with np.errstate(all="ignore"):
        assert_array_equal(wrap(tidu.grad(lambda x: np.sum(f(x))))(X), [0, 0, 0.25])


@every_slope
def test_a_true_singularity_stays_visible(slope):
    with np.errstate(all="ignore"):
        assert np.isnan(slope(lambda x: np.sqrt(x) ** 2)(0.0))


@pytest.mark.parametrize("size", [3, 3000])
def test_plain_arrays_are_captured_by_value(size):
    buffer, x = np.zeros(size), np.ones(size)

    def f(x):
        total = 0
        for value in (1, 2):
            buffer[:] = value
            total = total + np.sum(buffer * x**2)
        return total

    _, pull_back = tidu.vjp(f, x)
    buffer[:] = x[:] = 100
    assert_array_equal(pull_back(1.0)[0], np.full(size, 6))


def test_results_are_writable_and_share_no_memory():
    x = np.ones(3)
    arrays = [x, *tidu.grad(lambda a, b: np.sum(np.sin(a + b)), (0, 1))(x, x), *tidu.jvp(lambda a: a, (x,), (x,))]
    value, pull_back = tidu.vjp(np.exp, x)
    arrays += [value, *pull_back(x), *pull_back(x)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


@every_slope
def test_a_tracer_that_outlives_its_transform_is_refused(slope):
    kept = []
    slope(lambda x: kept.append(x) or x)(1.0)
    for use in (np.sin, float, tidu.grad(np.sin), lambda old: tidu.grad(lambda x: x * old)(1.0)):
        with pytest.raises(tidu.TraceError, match="has finished"):
            use(kept[0])


@every_slope
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_passes_through_and_leaves_no_state(slope, error):
    def fail(x):
        raise error

    def recover(x):
        with pytest.raises(error):
            slope(fail)(x)
        return x * x

    assert slope(recover)(3.0) == 6
    assert SCOPE.get() is None


def test_threads_do_not_see_each_others_transforms():
    barrier = threading.Barrier(4, timeout=30)

    def second_derivative(power):
        def f(x):
            barrier.wait()
            return x**power

        return tidu.grad(tidu.grad(f))(1.0)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(second_derivative, [2, 3, 4, 5])) == [2, 6, 12, 20]


def cube(x, factor=1.0):
    """Cubes."""
    return factor * x**3


@tidu.grad
def slope_of_square(x):
    return x * x


@pytest.mark.parametrize("transform", [tidu.grad, tidu.value_and_grad, tidu.jacfwd, tidu.jacrev, tidu.hessian])
def test_a_transformed_function_keeps_its_description_and_pickles(transform):
    f = transform(cube)
    assert (f.__name__, f.__doc__, inspect.signature(f)) == ("cube", "Cubes.", inspect.signature(cube))
    assert pickle.loads(pickle.dumps(f))(2.0, factor=2.0) == f(2.0, 2.0)


def test_a_decorated_function_pickles_and_binds_as_a_method():
    class Model:
        factor = 5.0
        slope = tidu.grad(lambda self, x: self.factor * x * x, argnums=1)

    assert Model().slope(1.0) == 10
    assert pickle.loads(pickle.dumps(slope_of_square)) is slope_of_square


def test_gradients_have_the_dtype_of_their_argument_and_complex_ones_follow_the_real_product():
    assert tidu.grad(lambda x: np.sum(x * X))(np.float32([1, 2, 3])).dtype == np.float32
    assert_allclose(tidu.grad(lambda z: abs(z) ** 2)(1 + 2j), 2 + 4j)


def test_aux_is_plain_and_keeps_the_derivatives_further_out():
    def outer(w):
        _, aux = tidu.grad(lambda x: (x * w, {"label": "a", "value": x * w * w}), has_aux=True)(2.0)
        return aux["value"]

    assert type(outer(3.0)) is np.float64
    assert tidu.grad(outer)(3.0) == 12


def test_a_long_python_loop_needs_no_recursion():
    def f(x):
        x = np.where(True, x, 0)
        for _ in range(3000):
            x = x * 1.0
        return x[0]

    assert_array_equal(tidu.grad(lambda x: f(np.sqrt(x)))(np.array([4.0, 0.0])), [0.25, 0])


def test_a_finished_gradient_keeps_nothing_alive():
    references = []

    def f(x):
        y = np.sin(x)
        references.append(weakref.ref(y._read().value))
        return np.sum(y * y)

    tidu.grad(f)(X)
    assert references[0]() is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tidu.grad(np.sin)(X), tidu.ShapeError, "one scalar"),
        (lambda: tidu.grad(np.sin)(1), tidu.TraceError, "floating-point"),
        (lambda: tidu.grad(lambda x: 1j * x)(1.0), tidu.TraceError, "real number"),
        (lambda: tidu.grad(np.sin, 1)(1.0), tidu.TraceError, "argnums"),
        (lambda: tidu.grad(np.sin, has_aux=True)(1.0), tidu.TraceError, "pair"),
        (lambda: tidu.grad(tidu.as_is(float))(1.0), tidu.TraceError, "would drop the derivative"),
        (lambda: tidu.grad(lambda x: x.__setitem__(0, 1))(X), tidu.TraceError, r"copy\(\)"),
        (lambda: tidu.grad(3), tidu.TraceError, "takes a function"),
        (lambda: tidu.jvp(np.sin, X, X), tidu.TraceError, "tuples"),
        (lambda: tidu.jvp(np.sin, (X,), (1.0,)), tidu.ShapeError, "not broadcast"),
        (lambda: tidu.vjp(np.sin, X)[1]([X]), tidu.ShapeError, "structure"),
    ],
)
def test_misuse_is_refused_at_the_users_line(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert caught.value.source.line == call.__code__.co_firstlineno
