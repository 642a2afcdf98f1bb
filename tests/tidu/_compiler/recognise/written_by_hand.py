"""Layers as people write them in NumPy, and the way from a function to its core graph."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tidu
import tidu.numpy as tnp
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.lower.validity import check_core
from tidu._compiler.simplify import simplify


def normal(*shapes, dtype=np.float64):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def core_graph(function, *arguments):
    graph = simplify(inline(lower(tidu.make_graph(function)(*arguments))))
    check_core(graph)
    return graph


def with_gradients(function):
    return lambda a, b: tidu.value_and_grad(lambda a, b: np.sum(np.sin(function(a, b))), (0, 1))(a, b)


def shifted(x, rows, columns, stride=1, dilation=1):
    height, width = (x.shape[2] - (rows - 1) * dilation, x.shape[3] - (columns - 1) * dilation)
    taps = itertools.product(range(0, rows * dilation, dilation), range(0, columns * dilation, dilation))
    return [x[:, :, i : i + height : stride, j : j + width : stride] for i, j in taps]


def by_rows(x, w, stride=1):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), w.shape[2:], (2, 3))
    windows = windows[:, :, ::stride, ::stride].transpose(0, 2, 3, 1, 4, 5)
    y = windows.reshape(-1, w[0].size) @ w.reshape(len(w), -1).T
    return y.reshape(*windows.shape[:3], -1).transpose(0, 3, 1, 2)


def by_stacking(x, w, **window):
    columns = np.stack(shifted(x, *w.shape[2:], **window), axis=2)
    return w.reshape(len(w), -1) @ columns.reshape(len(x), w[0].size, -1)


def by_writing(x, w):
    parts = shifted(x, *w.shape[2:])
    columns = tnp.zeros((*x.shape[:2], *w.shape[2:], *parts[0].shape[2:]))
    for (i, j), part in zip(np.ndindex(w.shape[2:]), parts):
        columns[:, :, i, j] = part
    return columns.transpose(0, 4, 5, 1, 2, 3).reshape(-1, w[0].size) @ w.reshape(len(w), -1).T


def by_broadcasting(x, w):
    return (sliding_window_view(x, w.shape[2:], (2, 3))[:, None] * w[:, :, None, None]).sum((2, 5, 6))


def channels_last(x, w):
    return np.tensordot(sliding_window_view(x, w.shape[:2], (1, 2)), w, ([4, 5, 3], [0, 1, 2]))


def depthwise(x, w):
    return (sliding_window_view(x, w.shape[1:], (2, 3)) * w[:, None, None]).sum((4, 5))


IMAGES, FILTERS = (2, 3, 11, 12), (5, 3, 3, 2)
CONVOLUTIONS = {
    "rows": (by_rows, IMAGES, FILTERS),
    "strided rows": (lambda x, w: by_rows(x, w, 2), IMAGES, FILTERS),
    "one channel": (by_rows, (1, 1, 9, 9), (2, 1, 3, 3)),
    "stacked": (by_stacking, IMAGES, FILTERS),
    "strided stack": (lambda x, w: by_stacking(x, w, stride=2), IMAGES, FILTERS),
    "dilated stack": (lambda x, w: by_stacking(x, w, dilation=2), (2, 3, 21, 22), FILTERS),
    "written": (by_writing, IMAGES, FILTERS),
    "broadcast": (by_broadcasting, IMAGES, FILTERS),
    "einsum": (lambda x, w: np.einsum("nchwij,fcij->nfhw", sliding_window_view(x, (3, 2), (2, 3)), w), IMAGES, FILTERS),
    "channels last": (channels_last, (2, 9, 8, 3), (3, 2, 3, 5)),
    "depthwise": (depthwise, IMAGES, (3, 3, 2)),
    "one axis": (lambda x, w: sliding_window_view(x, 4) @ w, (30,), (4, 5)),
}

PRODUCTS = {
    "middle": (lambda a, b: (a[:, :, None] * b[None]).sum(1), (17, 18), (18, 19)),
    "last": (lambda a, b: (a[:, None] * b.T).sum(-1), (17, 18), (18, 19)),
    "transposed": (lambda a, b: (b[:, :, None] * a.T[:, None]).sum(0), (17, 18), (18, 19)),
    "permuted": (lambda a, b: (a[:, :, None] * b).transpose(2, 0, 1).sum(2), (17, 18), (18, 19)),
    "batched": (lambda a, b: (a[..., None] * b[:, None]).sum(2), (3, 17, 18), (3, 18, 19)),
    "many axes": (lambda a, b: (a[..., None] * b[:, None]).sum((1, 3)), (6, 3, 7, 5), (3, 5, 19)),
    "kept": (
        lambda a, b: np.sum(np.broadcast_to(a[..., None], (17, 18, 19)) * b, 1, keepdims=True),
        (17, 18),
        (18, 19),
    ),
}
