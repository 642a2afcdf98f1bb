"""A picture of two spheres. Rays that miss take the root of a negative number, which is then thrown away."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Sphere:
    centre: np.ndarray
    radius: float

    def distance(self, rays):
        b = rays @ self.centre
        discriminant = b * b - self.centre @ self.centre + self.radius**2
        with np.errstate(invalid="ignore"):
            t = b - np.sqrt(discriminant)
        t[np.isnan(t)] = np.inf
        return t


def inputs():
    return (np.array([[0.3, 0.1, 3, 1.0], [-0.9, -0.4, 4, 1.3]]),)


def loss(table):
    u, v = np.mgrid[-0.6:0.6:5j, -0.5:0.5:4j]
    rays = np.dstack([u, v, np.ones_like(u)]).reshape(-1, 3)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    spheres = [Sphere(row[:3], row[3]) for row in table]
    distances = [sphere.distance(rays) for sphere in spheres]
    nearest = np.minimum.reduce(distances)
    image = np.full(len(rays), 0.1)
    for sphere, t in zip(spheres, distances):
        hit = (t == nearest) & np.isfinite(t)
        normal = (rays[hit] * t[hit][:, None] - sphere.centre) / sphere.radius
        image[hit] += np.clip(normal @ np.array([0.3, 0.5, -0.8]), 0, None) ** 2
    return image.var()
