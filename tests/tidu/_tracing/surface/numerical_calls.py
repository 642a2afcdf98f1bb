"""Tables of calls, checked against NumPy and SciPy. A call's parameters name its inputs in `INPUTS`."""

import functools
import inspect
import warnings

import numpy as np
import pytest

import tidu

_draw = np.random.default_rng(7)
INPUTS = {
    "s": np.float64(0.7),
    "v": _draw.normal(size=7),
    "u": _draw.normal(size=4),
    "m": _draw.normal(size=(3, 4)),
    "t": _draw.normal(size=(2, 3, 4)),
    "w": _draw.uniform(0.5, 2, 7),  # positive
    "p": _draw.uniform(0.1, 0.9, 4),  # probabilities
    "g": np.cumsum(_draw.uniform(0.3, 1, 7)) - 2.5,  # a rising grid
    "z": _draw.normal(size=(3, 4)) + 1j * _draw.normal(size=(3, 4)),
    "f": _draw.normal(size=(3, 4)).astype(np.float32),
    "h": _draw.normal(size=(3, 4)).astype(np.float16),
    "i": _draw.integers(-4, 5, (3, 4), np.int8),
    "k": np.array([3, 0, 3, 1, 5, 1, 3]),
    "b": np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool),
    "e": np.zeros((0, 3)),
}
GAPS = np.where(INPUTS["b"], 0.0, np.nan)  # adding this knocks entries out


def table(*calls):
    return pytest.mark.parametrize("call", calls, ids=[f"line {call.__code__.co_firstlineno}" for call in calls])


def staged(function, **options):
    return tidu.jit(function, backend=tidu.Backend.REFERENCE, **options)


def assert_same(found, expected):
    found, expected = tidu.tree.leaves(found), tidu.tree.leaves(expected)
    assert len(found) == len(expected)
    for a, b in zip(map(np.asarray, found), map(np.asarray, expected)):
        tolerance = 50 * np.finfo(b.dtype).eps ** (0.85 if b.itemsize > 2 else 1) if b.dtype.kind in "fc" else 0
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def quiet(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            test(*arguments, **options)

    return run


@quiet
def check_call(call, fixed_shape=True):
    """Values, shapes and dtypes while differentiating, staging and batching, and then derivatives to second order."""
    inputs = [INPUTS[name] for name in inspect.signature(call).parameters]
    expected = call(*inputs)
    varied = [position for position, x in enumerate(inputs) if x.dtype.kind in "fc"]

    def of_varied(*values):
        return call(*[dict(zip(varied, values)).get(position, x) for position, x in enumerate(inputs)])

    primals = tuple(inputs[position] for position in varied)
    if primals:
        assert_same(tidu.jvp(of_varied, primals, primals)[0], expected)
    if fixed_shape:
        assert_same(staged(call)(*inputs), expected)
        others = [x[::-1] if x.ndim == 2 else x for x in inputs]
        both = tidu.tree.map(lambda *pair: np.stack(pair), expected, call(*others))
        assert_same(tidu.vmap(call)(*[np.stack(pair) for pair in zip(inputs, others)]), both)
    if primals and all(x.dtype.char in "dD" and x.size for x in primals):
        _check_derivatives(of_varied, primals)


def _check_derivatives(function, primals):
    def smooth(*values):
        results = [y for y in tidu.tree.leaves(function(*values)) if np.result_type(y).char in "dD"]
        return [np.where(np.isfinite(y), y, 0) for y in results]

    if any(np.size(y) for y in smooth(*primals)):
        tidu.testing.check_grads(smooth, primals)


def derivatives(function, x, order):
    """The derivatives of a scalar function at `x`, from the first up to `order`."""
    found = []
    for _ in range(order):
        function = tidu.grad(function)
        found.append(function(x))
    return found
