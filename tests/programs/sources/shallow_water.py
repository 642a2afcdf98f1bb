"""Finite volumes for the shallow-water equations, with ghost cells and a slope limiter."""

import numpy as np


def inputs():
    x = np.linspace(0, 1, 9)
    return {"depth": 1 + 0.3 * np.exp(-20 * (x - 0.43) ** 2), "gravity": 9.8}, 1 + 0.1 * x


def minmod(a, b):
    return np.where(a * b > 0, np.sign(a) * np.minimum(abs(a), abs(b)), 0.0)


class Channel:
    def __init__(self, depth, gravity):
        self.q = np.zeros((2, len(depth) + 4))
        self.h, self.hu = self.q
        self.inner = self.q[:, 2:-2]
        self.inner[0] = depth
        self.gravity = gravity

    def reflect(self):
        self.q[:, :2] = self.q[:, 3:1:-1]
        self.q[:, -2:] = self.q[:, -3:-5:-1]
        self.hu[[0, 1, -2, -1]] *= -1

    def flux(self, q):
        h, hu = q
        return np.array([hu, hu**2 / h + self.gravity * h**2 / 2]), abs(hu / h) + np.sqrt(self.gravity * h)

    def step(self, ratio):
        self.reflect()
        jumps = np.diff(self.q)
        slope = minmod(jumps[:, :-1], jumps[:, 1:])
        left, right = (self.q[:, 1:-1] + slope / 2)[:, :-1], (self.q[:, 1:-1] - slope / 2)[:, 1:]
        (fl, sl), (fr, sr) = self.flux(left), self.flux(right)
        self.inner -= ratio * np.diff(fl + fr - (sl + sr) / 2 * (right - left), axis=1) / 2


def loss(params, target):
    channel = Channel(**params)
    for _ in range(2):
        channel.step(0.1)
    return np.mean((channel.h[2:-2] - target) ** 2)
