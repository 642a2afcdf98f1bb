import numpy as np
import pytest

import tidu
from tidu._transforms.sparsity import compression, detection

N = 144
PLACES = np.random.default_rng(0).integers(-N, N, (N, 2))


def stencil(x):
    u, y = x.reshape(12, 12), np.zeros((12, 12))
    for i in range(1, 11):
        for j in range(1, 11):
            y[i, j] = u[i - 1, j] * u[i, j + 1] + np.sin(u[i, j]) * np.cos(u[i + 1, j - 1])
    return y


def overwritten(x):
    y = x**2
    for i in range(N - 1, 20, -1):
        y[i] = np.sin(x[i - 1]) if x[i] > 0 else x[i - 2] ** 2
    return y


def assembled(x):
    y, total = np.zeros_like(x), 0.0
    for pair in PLACES:
        np.add.at(y, pair, np.sin(x[pair[::-1]]) * x[pair])
        total += np.cos(x[pair[0]])
    return np.append(y, total)


def springs(x):
    y = np.zeros(N)
    for i in range(N - 1):
        force = np.sin(x[i + 1] - x[i]) * x[i]
        y[i] += force
        y[i + 1] -= force
    return y


def upwind(x):
    y = np.zeros(N)
    for i in range(N):
        if i == 0 or i == N - 1:
            y[i] = np.sin(x[i])
        elif x[i] > 0:
            y[i] = x[i] * np.sin(x[i - 1])
        else:
            y[i] = x[i] * np.cos(x[i + 1])
    return y


def assigned_twice(x):
    y = np.zeros(N)
    for i in range(1, N):
        y[i - 1] = np.sin(x[i]) * x[i]
        y[i] = np.cos(x[0]) * x[i - 1]
    return y


def recurrent(x):
    y = x.copy()
    for i in range(2, N):
        y[i] = np.sin(y[i - 2]) * np.cos(x[i])
    return y


def through_written_indices(x):
    order, y = np.zeros(N, int), np.zeros(N)
    for i in range(1, N):
        order[i - 1], order[i] = i // 2, i // 3
        y[i] = np.sin(x[i]) * x[i - 1]
    return y[order]


@pytest.mark.parametrize(
    ("f", "is_rewritten", "is_tight"),
    [
        (stencil, True, True),
        (overwritten, True, True),
        (assembled, True, True),
        (upwind, True, True),
        (springs, True, True),
        (assigned_twice, True, False),
        (recurrent, False, True),
        (through_written_indices, False, True),
    ],
)
def test_the_pattern_holds_that_of_following_each_trip(f, is_rewritten, is_tight, monkeypatch):
    def patterns(rewrite):
        monkeypatch.setattr(compression, "_FOUND", type(compression._FOUND)(16))
        monkeypatch.setattr(detection, "without_loop", rewrite)
        return tidu.sparse_jacobian(f)(x), tidu.sparse_hessian(lambda x: np.sum(f(x) ** 3))(x)

    monkeypatch.setattr(detection, "_MANY_TRIPS", 5)
    x, graphs, without_loop = np.cos(np.arange(N) ** 2), [], detection.without_loop
    quick = patterns(lambda *given: graphs.append(without_loop(*given)) or graphs[-1])
    assert (graphs[0] is not None) == is_rewritten
    for found, followed in zip(quick, patterns(lambda *given: None)):
        np.testing.assert_allclose(found.toarray(), followed.toarray(), atol=1e-12)
        assert (found.nnz == followed.nnz) if is_tight else (found.nnz > followed.nnz)
