"""The CTC loss in log space, where most states start impossible, and the score of the best path."""

import numpy as np


def inputs():
    return np.random.default_rng(3).normal(size=(5, 3)), np.array([1, 2])


def loss(logits, labels):
    log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    states = np.zeros(2 * len(labels) + 1, dtype=int)
    states[1::2] = labels
    skips = np.r_[False, False, states[2:] != states[:-2]]
    scores = []
    for join in (np.logaddexp, np.maximum):
        alpha = np.full((len(logits), len(states)), -np.inf)
        alpha[0, :2] = log_p[0, states[:2]]
        for t, row in enumerate(alpha[1:]):
            row[:] = alpha[t]
            join(row[1:], alpha[t, :-1], out=row[1:])
            row[skips] = join(row[skips], np.roll(alpha[t], 2)[skips])
            row += log_p[t + 1].take(states)
        scores.append(join(*alpha[-1, -2:]))
    return -np.average(scores, weights=[3, 1])
