"""Without `jit`, a gradient needs a few copies of its arrays, and leaves none behind."""

import gc
import tracemalloc

import numpy as np
import pytest

import tidu


def kept_and_peak(run):
    tracemalloc.start()
    try:
        run()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "pick",
    [lambda x, i: x[i : i + 9], lambda x, i: x[i], lambda x, i: x[i::700], lambda x, i: x.reshape(500, -1)[:, i]],
)
def test_distinct_slices_keep_nothing_of_the_arrays_size(pick):
    x = np.ones(500_000)

    def minibatches():
        for i in range(40):
            assert tidu.grad(lambda x, i=i: np.sum(pick(x, i) ** 2))(x).max() == 2

    tidu.grad(lambda x: np.sum(pick(x, 50) ** 2))(x)  # the first gradient imports modules
    assert kept_and_peak(minibatches)[0] < x.nbytes


@pytest.mark.parametrize("by_columns", [False, True])
def test_filling_an_array_in_a_loop_takes_linear_memory(by_columns):
    def fill(x):
        y = np.zeros(x.shape)
        for i in range(1, len(x)):
            before, here = ((slice(None), k) if by_columns else k for k in (i - 1, i))
            y[here] = np.sin(y[before]) * x[here] + 1
        return np.sum(y * y)

    x = np.ones((300, 300))
    assert kept_and_peak(lambda: tidu.grad(fill)(x))[1] < 30 * x.nbytes
