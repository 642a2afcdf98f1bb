"""Ten programs written as scalar loops. Each maker takes a generator and a scale, to which the work is proportional."""

import math

import numpy as np


def volatility(p, returns):
    """Finance: the likelihood of a GJR-GARCH model."""
    variance, total = 1.0, 0.0
    for r in returns:
        total += math.log(variance) + r * r / variance
        weight = p[1] + p[3] if r < 0 else p[1]
        variance = p[0] + weight * r * r + p[2] * variance
    return 0.5 * total


def american_put(p, values):
    """Finance: a binomial tree, with early exercise."""
    spot, sigma, rate = p[0], p[1], p[2]
    steps = len(values) - 1
    up, discount = math.exp(sigma / math.sqrt(steps)), math.exp(-rate / steps)
    chance = (1 / discount - 1 / up) / (up - 1 / up)
    values, prices = values.copy(), spot * up ** (2.0 * np.arange(steps + 1) - steps)
    for j in range(steps + 1):
        values[j] = max(100.0 - prices[j], 0.0)
    for level in range(steps - 1, -1, -1):
        for j in range(level + 1):
            prices[j] *= up
            held = discount * (chance * values[j + 1] + (1 - chance) * values[j])
            values[j] = max(held, 100.0 - prices[j])
    return values[0]


def renewal(reproduction, delays):
    """Epidemiology: each day's cases come from those of the days before."""
    cases = np.ones(len(reproduction))
    for day in range(1, len(cases)):
        pressure = 0.0
        for lag in range(1, min(day, len(delays)) + 1):
            pressure += delays[lag - 1] * cases[day - lag]
        cases[day] = 0.1 + reproduction[day] * pressure
    return np.sum(np.log(cases))


def best_path(scores, moves):
    """Speech: the score of Viterbi's path."""
    states = len(moves)
    old, new = scores[0].copy(), np.zeros(states)
    for t in range(1, len(scores)):
        for to in range(states):
            best = -1e30
            for source in range(states):
                candidate = old[source] + moves[source, to]
                if candidate > best:
                    best = candidate
            new[to] = best + scores[t, to]
        old, new = new, old
    return old.max()


def ladder_filter(knobs, sound):
    """Audio: four saturating stages with feedback."""
    stages, energy = np.zeros(4), 0.0
    for sample in sound:
        drive = sample - knobs[1] * stages[3]
        for k in range(4):
            stages[k] += knobs[0] * (drive / (1 + abs(drive)) - stages[k])
            drive = stages[k]
        energy += drive * drive
    return energy


def sphere_tracing(spheres, slopes):
    """Graphics: each ray steps by its distance to the nearest sphere."""
    total = 0.0
    for ray in range(len(slopes)):
        depth, steps = 0.0, 0
        while steps < 40:
            x, y, gap = slopes[ray, 0] * depth, slopes[ray, 1] * depth, 10.0 - depth
            for s in range(len(spheres)):
                square = (x - spheres[s, 0]) ** 2 + (y - spheres[s, 1]) ** 2 + (depth - spheres[s, 2]) ** 2
                gap = min(gap, math.sqrt(square) - spheres[s, 3])
            depth += 0.9 * gap
            steps += 1
            if gap < 1e-9:
                break
        total += depth
    return total


def elimination(a):
    """Linear algebra: the logarithm of a determinant, by operations on rows."""
    a, total = a.copy(), 0.0
    for k in range(len(a)):
        total += math.log(a[k, k])
        for i in range(k + 1, len(a)):
            a[i, k + 1 :] -= a[i, k] / a[k, k] * a[k, k + 1 :]
    return total


def _minmod(a, b):
    if a * b <= 0:
        return 0.0
    return a if abs(a) < abs(b) else b


def traffic(density):
    """Fluids: a conservation law on a ring, with limited slopes."""
    n = len(density)
    density, flux = density.copy(), np.zeros(n)
    for _ in range(50):
        for i in range(n):
            face = density[i] + 0.5 * _minmod(density[i] - density[i - 1], density[(i + 1) % n] - density[i])
            flux[i] = face * (1 - face)
        for i in range(n):
            density[i] -= 0.3 * (flux[i] - flux[i - 1])
    return np.sum(density**2)


def cloud_in_cell(positions, velocities):
    """Plasma: particles spread their charge on a grid, and move in its field."""
    x, v, cells = positions.copy(), velocities.copy(), 64
    for _ in range(10):
        charge = np.zeros(cells)
        for p in range(len(x)):
            cell = math.floor(x[p])
            charge[cell % cells] += 1 - (x[p] - cell)
            charge[(cell + 1) % cells] += x[p] - cell
        field = np.cumsum(charge - charge.mean()) / len(x)
        for p in range(len(x)):
            cell = math.floor(x[p])
            v[p] += field[cell % cells] * (1 - (x[p] - cell)) + field[(cell + 1) % cells] * (x[p] - cell)
            x[p] += 0.1 * v[p]
    return np.sum(v * v)


def _interpolated(grid, values, x):
    low, high = 0, len(grid) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if grid[middle] > x:
            high = middle
        else:
            low = middle
    share = (x - grid[low]) / (grid[high] - grid[low])
    return (1 - share) * values[low] + share * values[high]


def savings(policy, grid, incomes):
    """Economics: a household follows a table, which it searches by bisection."""
    wealth, utility = 1.0, 0.0
    for income in incomes:
        spent = wealth * _interpolated(grid, policy, wealth)
        utility += math.sqrt(spent)
        wealth = 1.02 * (wealth - spent) + income
    return utility


def _count(scale, base, power=1):
    return round(base * scale ** (1 / power))


def _spheres(rng):
    return np.column_stack([rng.uniform(-2, 2, (6, 2)), rng.uniform(4, 8, 6), rng.uniform(0.5, 1, 6)])


PROGRAMS = {
    volatility: lambda rng, s: (np.array([0.05, 0.05, 0.85, 0.1]), rng.normal(size=_count(s, 100_000))),
    american_put: lambda rng, s: (np.array([101.0, 0.2, 0.05]), np.zeros(_count(s, 700, 2))),
    renewal: lambda rng, s: (rng.uniform(0.7, 1.2, _count(s, 20_000)), rng.dirichlet(np.ones(21))),
    best_path: lambda rng, s: (rng.normal(size=(_count(s, 4000), 12)), rng.normal(size=(12, 12))),
    ladder_filter: lambda rng, s: (np.array([0.2, 2.5]), rng.normal(size=_count(s, 40_000))),
    sphere_tracing: lambda rng, s: (_spheres(rng), rng.uniform(-0.4, 0.4, (_count(s, 4000), 2))),
    elimination: lambda rng, s: (rng.random((n := _count(s, 130, 3), n)) + n * np.eye(n),),
    traffic: lambda rng, s: (rng.uniform(0.1, 0.4, _count(s, 5000)),),
    cloud_in_cell: lambda rng, s: (rng.uniform(0, 64, n := _count(s, 20_000)), rng.normal(size=n)),
    savings: lambda rng, s: (np.linspace(0.4, 0.2, 200), np.linspace(0, 20, 200), rng.random(_count(s, 40_000))),
}
