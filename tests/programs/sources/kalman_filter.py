"""The likelihood of a track with missing observations, by a Kalman filter."""

import numpy as np


def inputs():
    observed = np.random.default_rng(0).normal(size=(3, 2)).cumsum(0)
    observed[1, 0] = np.nan
    return (np.array([-1.0, -0.5]), np.array([0.4, 0.1, 0.6]), 0.9), observed


def loss(params, observed):
    log_q, lower, damping = params
    f = np.block([[np.eye(2), 0.5 * np.eye(2)], [np.zeros((2, 2)), damping * np.identity(2)]])
    root = np.zeros((2, 2))
    root[np.tril_indices(2)] = lower
    noise, q = root @ root.T, np.diag(np.exp(log_q).repeat(2))
    mean, cov, total = np.zeros(4), np.eye(4), 0
    for y in observed:
        mean, cov = f.dot(mean), np.linalg.multi_dot([f, cov, f.T]) + q
        (seen,) = np.nonzero(~np.isnan(y))
        h = np.eye(4)[seen]
        s = h @ cov @ h.T + noise[np.ix_(seen, seen)]
        gain, residual = np.linalg.solve(s, h @ cov).T, y[seen] - mean[seen]
        mean += gain @ residual
        cov -= gain @ s @ gain.T
        cov += cov.T
        cov /= 2
        total += np.linalg.slogdet(s).logabsdet + residual @ np.linalg.inv(s) @ residual
    return total / 2
