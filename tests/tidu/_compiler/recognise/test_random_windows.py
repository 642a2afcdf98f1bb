"""Whatever is matched in a random arrangement of windows must compute what the nodes that it claims do."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tidu
from tests.tidu._compiler.recognise.test_patterns import matches_in


def random_view(seed):
    """A function that windows, stacks, slices, permutes and regroups its operand, the same way at each call."""

    def view(x):
        random = np.random.default_rng(seed)
        for kind in [random.integers(2), *random.integers(6, size=4)]:
            axis = int(random.integers(x.ndim))
            before, length = (slice(None),) * axis, x.shape[axis]
            size = int(random.integers(1, min(length, 3) + 1))
            if kind == 0:
                x = sliding_window_view(x, size, axis)
            elif kind == 1:
                parts = [x[(*before, slice(i, length - size + 1 + i))] for i in range(size)]
                x = (np.stack, np.concatenate)[random.integers(2)](parts, int(random.integers(x.ndim)))
            elif kind == 2:
                x = x[(*before, slice(size - 1, None, int(random.choice([1, 2, 2, -1]))))]
            elif kind == 3:
                x = x.transpose(random.permutation(x.ndim).tolist())
            elif kind == 4 and length % size == 0:
                x = x.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
            elif x.ndim > 2:
                x = x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
        return x

    return view


def program(seed):
    def loss(x, w):
        windows = random_view(seed)(x)
        filters = w[: windows.shape[-1]]
        product = windows @ filters if seed % 2 else (windows[..., None] * filters).sum(-2)
        return np.sum(np.sin(product))

    return lambda x, w: (tidu.grad(loss, (0, 1))(x, w), random_view(seed)(-x).max(-1))


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_matches_in_random_views_compute_what_they_claim(first):
    kinds = {
        match.kind for seed in range(first, first + 40) for match in matches_in(program(seed), (4, 6, 8), (2000, 3))
    }
    assert {tidu.PatternKind.WINDOW_PRODUCT, tidu.PatternKind.REDUCE_WINDOW} <= kinds
