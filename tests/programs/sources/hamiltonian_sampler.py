"""How far Hamiltonian Monte Carlo jumps in a logistic posterior, as a function of its step and masses."""

import numpy as np
from scipy.special import expit, log_expit


def inputs():
    rng = np.random.default_rng(5)
    return {"step": 0.3, "mass": np.array([1.0, 2.0])}, rng.normal(size=(6, 2)), rng.random(6) < 0.5


def loss(tuning, features, labels):
    rng, signed = np.random.default_rng(0), features * (2 * labels - 1)[:, None]
    step, mass = tuning["step"], tuning["mass"]

    def energy(q, p):
        return q @ q / 2 - log_expit(signed @ q).sum() + np.inner(p, p / mass) / 2

    chain = [np.zeros(2)]
    while len(chain) < 4:
        q, p = chain[-1].copy(), rng.standard_normal(2) * mass**0.5
        before = energy(q, p)
        for _ in range(rng.integers(1, 3)):
            q += step / 2 * p / mass
            p -= step * (q - expit(-signed @ q) @ signed)
            q += step / 2 * p / mass
        chain.append(q if rng.random() < np.exp(before - energy(q, p)) else chain[-1])
    return np.trace(np.cov(chain, rowvar=False)) + np.median(chain)
