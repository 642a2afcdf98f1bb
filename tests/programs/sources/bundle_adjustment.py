"""Reprojection error of points seen by cameras, the first of which is held fixed."""

import numpy as np


def inputs():
    rng = np.random.default_rng(1)
    cameras = np.c_[0.2 * rng.normal(size=(2, 6)), [1.1, 0.9]]
    points = rng.normal(size=(4, 3)) + np.array([0, 0, 6])
    return [cameras, points], np.array([0, 0, 1, 1, 1]), np.array([0, 1, 1, 2, 3]), rng.normal(size=(5, 2))


def rotate(points, vectors):
    theta = np.linalg.norm(vectors, axis=1)[:, np.newaxis]
    with np.errstate(invalid="ignore"):
        axes = np.nan_to_num(vectors / theta)
    along = np.einsum("ij,ij->i", points, axes)[:, None]
    return np.cos(theta) * points + np.sin(theta) * np.cross(axes, points) + along * (1 - np.cos(theta)) * axes


def loss(params, camera_of, point_of, pixels):
    cameras, points = params[0].copy(), params[1]
    cameras[0, :3] = 0
    seen = rotate(points[point_of], cameras[camera_of, :3])
    seen += cameras[camera_of, 3:6]
    seen[:, :2] /= seen[:, 2:]
    error = np.hypot(*(seen[:, :2] * cameras[camera_of, 6, None] - pixels).T)
    cost = error**2 / 2
    far = error > 1
    cost[far] = error[far] - 0.5
    return cost.sum()
