"""Holds a call of SciPy's to what SciPy computes, under every transform.

Each test module lists its calls in `CALLS`, as functions of a vector. The manual's coverage table is made from those.
"""

import linecache

import numpy as np
import pytest

import tidu

X = np.array([0.37, 0.58, 0.81, 0.23, 0.69, 0.46])


def each(calls):
    """Parametrises a test by `call`, named after its line."""
    lines = [linecache.getline(f.__code__.co_filename, f.__code__.co_firstlineno) for f in calls]
    return pytest.mark.parametrize("call", calls, ids=[line.split(":", 1)[-1].strip(" ,\n")[:70] for line in lines])


def entries(result):
    leaves = [np.ravel(leaf) for leaf in tidu.tree.leaves(result)]
    return np.concatenate([part for x in leaves for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x * 1.0,))])


def slope(function, x, direction, h):
    def at(step):
        return function(x + step * h * direction)

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * h)


def agrees(call, x=X, *, rtol=1e-9, slope_rtol=1e-6, h=1e-4, second_order=True, compiles=True):
    """The values, their types, the first and second derivatives in both modes, `vmap` and `jit`."""

    def close(ours, theirs, tolerance, what):
        scale = np.max(np.abs(theirs), initial=1e-3, where=np.isfinite(theirs))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, err_msg=what)

    def types(result):
        return [(np.shape(leaf), np.asarray(leaf).dtype) for leaf in tidu.tree.leaves(result)]

    wanted, direction, other = call(x), np.cos(np.arange(x.size) ** 2 + 1.0).reshape(x.shape), 0.97 * x
    weights = np.sin(np.arange(entries(wanted).size) + 1.0)

    def total(x):
        return entries(call(x)) @ weights

    value, _ = tidu.jvp(call, (x,), (direction,))
    assert types(value) == types(wanted)
    close(entries(value), entries(wanted), rtol, "value")
    slopes = slope(lambda x: entries(call(x)), x, direction, h)
    close(tidu.jvp(lambda x: entries(call(x)), (x,), (direction,))[1], slopes, slope_rtol, "jvp")
    gradient = tidu.grad(total)
    close(np.vdot(gradient(x), direction), slopes @ weights, slope_rtol, "grad")
    if second_order:
        curvature = tidu.jvp(gradient, (x,), (direction,))[1]
        close(curvature, slope(gradient, x, direction, h), 10 * slope_rtol, "jvp of grad")
        close(tidu.grad(lambda x: np.vdot(gradient(x), direction))(x), curvature, slope_rtol, "grad of grad")
    if compiles:
        both = tidu.value_and_grad(total)
        totals, gradients = tidu.vmap(both)(np.stack([x, other]))
        close(totals, np.array([total(x), total(other)]), 10 * rtol, "vmap")
        close(gradients[0], gradient(x), slope_rtol, "vmap of grad")
        compiled = tidu.jit(both)
        for point, plain, batched in zip([x, other], totals, gradients):
            close(compiled(point)[0], plain, 10 * rtol, "jit")
            close(compiled(point)[1], batched, slope_rtol, "jit of grad")
