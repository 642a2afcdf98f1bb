"""An American put on a binomial tree, with the Black-Scholes price as a control variate."""

from collections import namedtuple

import numpy as np
from scipy.special import ndtr

Market = namedtuple("Market", "spot rate volatility")


def inputs():
    return Market(100.0, 0.05, 0.25), 103.0


def black_scholes(market, strike, years=1):
    assert np.isscalar(market.spot) and isinstance(market.rate, float)
    d1 = (np.log(market.spot / strike) + (market.rate + market.volatility**2 / 2) * years) / market.volatility
    return strike * np.e ** (-market.rate * years) * ndtr(market.volatility - d1) - market.spot * ndtr(-d1)


def tree(market, strike, early, steps=4):
    up = np.exp(market.volatility * steps**-0.5)
    growth = np.exp(market.rate / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = market.spot * up ** np.arange(-steps, steps + 1, 2)
    values = (strike - prices).clip(min=0)
    for n in range(steps, 0, -1):
        values[:n] = (p * values[1 : n + 1] + (1 - p) * values[:n]) / growth
        prices *= up
        if early:
            np.maximum(values, strike - prices, out=values)
    return values[0]


def loss(market, strike):
    return tree(market, strike, True) - tree(market, strike, False) + black_scholes(market, strike)
