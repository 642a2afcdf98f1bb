import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import tidu

either_mode = pytest.mark.parametrize("jacobian", [tidu.jacfwd, tidu.jacrev])
W = np.random.default_rng(0).normal(size=(2, 3))


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([(f(x + step) - f(x - step)) / 2e-6 for step in steps], axis=-1)
    return columns.reshape(*columns.shape[:-1], *x.shape)


def overwritten(x):
    y = x.copy()
    y[0, 1:] = y[1, :2] ** 2
    return y * x


@either_mode
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.tanh(x @ W.T) * x[0, 0],
        lambda x: np.cumsum(x, axis=1) * x.sum(0) / x.max(),
        lambda x: x[[0, 0, 1], [2, 2, 0]] * np.roll(x, 1)[1],
        lambda x: np.where(x > 0, x**2, -x).T * np.concatenate([x[0, :1], [2.0]]),
        lambda x: np.abs(np.exp(1j * x) + x) * np.mean(x),
        lambda x: np.diff(np.pad(x, 1)) * np.sort(x[0])[0],
        lambda x: np.bincount([0, 2, 0], x[0]) * np.tril(x)[1],
        overwritten,
    ],
)
def test_a_jacobian_matches_finite_differences(jacobian, f):
    assert_allclose(jacobian(f)(W), differences(f, W), atol=1e-7)


@either_mode
@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_a_singular_entry_spoils_no_other(jacobian, wrap):
    x = np.array([0.0, 4.0])
    with np.errstate(all="ignore"):
        assert_array_equal(wrap(jacobian(lambda x: 2 * np.sqrt(x[::-1])))(x), [[0, 0.5], [np.inf, 0]])
        assert_array_equal(wrap(jacobian(lambda x: np.sqrt(x) ** 2))(x), [[np.nan, 0], [0, 1]])
        assert_array_equal(wrap(tidu.hessian(lambda x: np.sum(np.sqrt(x))))(x), [[-np.inf, 0], [0, -1 / 32]])


@either_mode
def test_trees_nest_with_the_results_outside(jacobian):
    def f(p, y, *, gain):
        return {"scaled": gain * p["w"] * y, "constant": 1.0}, "aux"

    result, aux = jacobian(f, (0, 1), has_aux=True)({"w": W[0], "none": np.zeros(0)}, 2.0, gain=3)
    assert aux == "aux"
    assert_allclose(result["scaled"][0]["w"], 6 * np.eye(3))
    assert_allclose(result["scaled"][1], 3 * W[0])
    assert result["scaled"][0]["none"].shape == (3, 0)
    assert result["constant"][1] == 0


@either_mode
def test_complex_jacobians_must_be_declared_holomorphic(jacobian):
    assert jacobian(lambda z: z**2, holomorphic=True)(1 + 2j) == 2 + 4j
    with pytest.raises(tidu.TraceError, match="holomorphic=True"):
        jacobian(lambda z: z**2)(1 + 2j)


def test_a_hessian_keeps_aux_and_dtype():
    hessian, aux = tidu.hessian(lambda x: (np.sum(x**3), x[0]), has_aux=True)(np.float32([1, 2]))
    assert (hessian.tolist(), hessian.dtype, aux) == ([[6, 0], [0, 12]], np.float32, 1)


def test_a_product_with_several_arguments_is_a_tuple():
    assert tidu.hvp(lambda x, y: x * y**2, (2.0, 3.0), (1.0, 0.5)) == (3, 8)


@pytest.mark.parametrize("second", ["hess", "hessp"])
def test_the_results_go_straight_into_scipy(second):
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    given = {"hess": tidu.hessian(rosenbrock), "hessp": lambda x, v: tidu.hvp(rosenbrock, (x,), (v,))}
    assert_allclose(given["hess"](W[0]), scipy.optimize.rosen_hess(W[0]))
    found = scipy.optimize.minimize(
        rosenbrock, np.full(3, 0.9), jac=tidu.jacrev(rosenbrock), method="trust-ncg", **{second: given[second]}
    )
    assert_allclose(found.x, 1, atol=1e-3)
