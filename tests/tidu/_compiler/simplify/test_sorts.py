import numpy as np
import pytest

import tidu

X = np.round(np.random.default_rng(0).normal(size=(70, 130)), 1)  # with ties


def sorts_in(compiled):
    names = [node.operation.name for kernel in compiled.plan(X).kernels for node in kernel.nodes]
    return sorted(name for name in names if "sort" in name)


def chased(x):
    order = np.argsort(x[0])
    for _ in range(1200):
        order = tidu.numpy.arange(130)[::-1][order]
    return x[0, order[:3]]


@pytest.mark.parametrize(
    ("f", "for_value", "for_gradient"),
    [
        (np.sort, "sort", "argsort"),
        (lambda x: np.sort(x.reshape(7, 10, 130), axis=1), "sort", "argsort"),
        (tidu.vmap(np.median), "sort", "argsort"),
        (lambda x: np.sort(x)[:, 60:62], "sort", "argsort"),
        (lambda x: np.sort(x)[:, :2] * np.sort(x)[:, -2:], "sort", "argsort"),
        (lambda x: np.partition(x, -5)[:, -5:], "argsort_end", "argsort_end"),
        (lambda x: np.sort(x, axis=0)[::-1][1:8:3], "argsort_end", "argsort_end"),
        (lambda x: np.sort(x)[3, 2], "argsort_end", "argsort_end"),
        (lambda x: x[1][np.argsort(x[0])[::-1][:4]], "argsort_end", "argsort_end"),
        (lambda x: np.sort(x)[:3], "sort", "argsort"),
        (lambda x: np.sort(x)[:, :3] * np.argsort(x).max(), "argsort", "argsort"),
        (lambda x: np.take_along_axis(-x, np.argsort(x), 1), "argsort", "argsort"),
        (lambda x: x[np.arange(70)[::-1, None], np.argsort(x)], "argsort", "argsort"),
        (lambda x: tidu.scan(lambda c, row: (c, np.sort(row)[-2:]), 0.0, x)[1], "argsort_end", "argsort"),
    ],
)
def test_a_sort_does_what_its_readers_need(f, for_value, for_gradient):
    gradient = tidu.grad(lambda x: np.sum(np.cumsum(np.ravel(f(x))) ** 2))
    for g, name in [(f, for_value), (gradient, for_gradient)]:
        np.testing.assert_allclose(tidu.jit(g)(X), tidu.jit(g, backend=tidu.Backend.REFERENCE)(X), 1e-9, 1e-6)
        assert sorts_in(tidu.jit(g)) == [name]


@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_the_mean_of_an_end_sorts_only_that_end(axis):
    gradient = tidu.grad(lambda x: np.sort(x, axis)[(slice(None),) * axis + (slice(-5, None),)].mean())
    np.testing.assert_allclose(tidu.jit(gradient)(X), gradient(X))
    assert sorts_in(tidu.jit(gradient)) == ["argsort_end"]


def test_symbolic_sizes_and_long_chains_of_lookups():
    for f, shapes, name in [(np.sort, ["n m"], "sort"), (chased, None, "argsort")]:
        compiled = tidu.jit(f, shapes=shapes)
        np.testing.assert_array_equal(compiled(X), tidu.jit(f, backend=tidu.Backend.REFERENCE)(X))
        assert sorts_in(compiled) == [name]
