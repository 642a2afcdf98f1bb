"""Drawdown, tail loss and downside risk of a portfolio, with a fee on the good days."""

import numpy as np


def inputs():
    return np.array([0.2, -0.1, 0.4]), 0.05 * np.random.default_rng(8).normal(size=(12, 3))


def loss(scores, returns):
    weights = np.exp(scores - scores.max())
    weights /= weights.sum()
    daily = returns @ weights
    daily[daily > 0] *= 0.9
    daily[daily < -0.02] -= 0.001
    wealth = np.cumprod(1 + daily)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    shortfall = daily[daily <= np.percentile(daily, 25)].mean()
    downside = np.sqrt(np.sum(daily[daily < 0] ** 2) / len(daily))
    smooth = np.convolve(daily, np.hanning(5), "same")
    trend = np.polyfit(np.arange(len(daily)), np.log(wealth), 1)[0]
    return drawdown.max() - shortfall + downside - trend + np.corrcoef(smooth, daily)[0, 1]
