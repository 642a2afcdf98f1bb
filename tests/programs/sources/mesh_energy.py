"""The bending energy of a closed surface, from the cotangent Laplacian and the angle defects."""

import itertools

import numpy as np


def inputs():
    vertices = np.vstack([np.eye(3), -np.eye(3)]) + 0.1 * np.random.default_rng(4).normal(size=(6, 3))
    return vertices, np.array(list(itertools.product([0, 3], [1, 4], [2, 5])))


def loss(vertices, faces):
    n = vertices.shape[0]
    laplacian, defect, area = np.zeros((n, n)), np.full(n, 2 * np.pi), 0.0
    for shift in range(3):
        i, j, k = np.roll(faces, shift, axis=1).T
        a, b = vertices[j] - vertices[i], vertices[k] - vertices[i]
        sine, cosine = np.sqrt((np.cross(a, b) ** 2).sum(-1)), np.vecdot(a, b)
        np.add.at(laplacian, (j, k), cosine / sine / 2)
        np.subtract.at(defect, i, np.arctan2(sine, cosine))
        area += np.bincount(i, weights=sine / 6, minlength=n)
    laplacian += laplacian.T
    laplacian[np.diag_indices_from(laplacian)] = -laplacian.sum(1)
    volume = np.abs(np.linalg.det(vertices[faces])).sum() / 6
    return np.sum((laplacian @ vertices) ** 2 / area[:, None]) + defect.std() + np.cbrt(volume)
