"""Aligning two images by an affine warp with bilinear sampling."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def inputs():
    rng = np.random.default_rng(9)
    return np.array([0.13, 0.31, -0.27]), rng.integers(0, 256, (6, 7), np.uint8), rng.random((6, 7), np.float32)


def loss(pose, moving, fixed):
    angle, shift = pose[0], pose[1:]
    rotation = np.reshape([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], (2, 2))
    at = np.einsum("ab,b...->a...", rotation, np.indices(fixed.shape)) + shift.reshape(2, 1, 1)
    corner = np.floor(at).astype(np.intp)
    fy, fx = at - corner
    image = np.pad(moving / 255, 1, mode="edge")
    warped = 0
    for dy, wy in enumerate([1 - fy, fy]):
        for dx, wx in enumerate([1 - fx, fx]):
            rows, columns = np.clip(corner[0] + dy + 1, 0, 7), np.clip(corner[1] + dx + 1, 0, 8)
            warped += wy * wx * image[rows, columns]
    inside = (at >= 0).all(axis=0)
    blurred = sliding_window_view(warped - fixed, (2, 2)).mean(axis=(-1, -2))
    return np.mean(abs((warped - fixed)[inside])) + np.linalg.norm(blurred, "nuc")
