"""Functions of 48 numbers between -1 and 1, one for each thing that a loop or a branch may do."""

import math
from dataclasses import dataclass

import numpy as np

N = 48
WEIGHTS = np.cos(np.arange(N))
STARTS = np.cumsum([0, *np.arange(N) % 3])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def points():
    return np.random.default_rng(5).uniform(-1, 1, (3, N))


@program
def chain_of_branches(x):
    total = 0.0
    for v in x:
        if v < -0.5:
            total -= v * v
        elif v < 0.5:
            total = 0.9 * total + math.sin(v)
        else:
            total += math.log(v)
    return total


@program
def conditions_as_values(x):
    total = 0.0
    for i in range(1, N):
        is_inside = -0.5 < x[i] <= x[i - 1] < 0.9
        total += (x[i] > 0 and x[i - 1]) + (not is_inside) * x[i] + (x[i] ** 2 if is_inside or x[i] > 0.8 else 0)
        total = min(max(total, -2.0), 3.0, 4 + x[i])
    return total


@program
def iterables(x):
    total = 0.0
    for i, (a, b) in enumerate(zip(reversed(x), WEIGHTS), start=2):
        total = 0.8 * total + a * b / i
    for row in x.reshape(-1, 2):
        total += row[0] * row[1]
    for i in range(N - 1, 3, -2):
        total = math.cos(total + x[i])
    return total


@program
def exits(x):
    total = 0.0
    for i in range(N):
        if x[i] < -0.6:
            continue
        total += x[i] ** 2
        if total > 4 + 6 * x[0]:
            break
    else:
        total = -total
    return total * i


@program
def return_from_a_nest(x):
    for i in range(N):
        for j in range(i):
            if x[i] + x[j] > 1.7:
                return x[i] * x[j] * j
    return x[0]


@program
def newton_until_converged(x):
    total = 0.0
    for v in x:
        root = 2.0
        while abs(root * root - (v + 2)) > 1e-13:
            root -= (root * root - (v + 2)) / (2 * root)
        total += root
    return total


@program
def while_true(x):
    y, steps = 1 + x[0] ** 2, 0
    while True:
        y, steps = y * (1.3 + 0.1 * x[steps]), steps + 1
        if y > 20:
            return y / steps


@dataclass
class Store:
    level: float
    cells: np.ndarray

    def take(self, place, amount):
        self.cells[place] = 0.5 * self.cells[place - 1] + amount
        self.level += self.cells[place] ** 2


@program
def writes_through_a_method(x):
    store = Store(0.0, np.zeros(7))
    for i in range(N):
        store.take(i % 7, x[i])
    return store.level + store.cells.sum()


@program
def written_on_one_side_and_replaced_on_the_other(x):
    u, store, pair = np.zeros(3), Store(x[0], x[:7].copy()), [x[1], x[2]]
    view = u[1:]
    if x[3] > 0:
        u[1] = 2 * x[4]
        store.take(3, x[5])
        pair[0] = x[6] ** 2
    else:
        u, view, store, pair = np.tanh(u + x[7]), x[:2], Store(x[8], x[7:14]), [x[9], x[10]]
    return u @ x[:3] + view @ x[:2] + store.level + store.cells.sum() + pair[0] * pair[1]


@program
def swapped_buffers(x):
    old, new = x.copy(), np.zeros(N)
    for _ in range(41):
        for i in range(1, N - 1):
            new[i] = old[i] + 0.2 * math.sin(old[i - 1] - old[i + 1])
        old, new = new, old
    return old @ WEIGHTS + new[3]


@program
def appended_on_every_trip(x):
    path, y = [], 0.1
    for v in x:
        for _ in range(6):
            y = math.tanh(y + v)
        path.append(y)
    return np.array(path) @ WEIGHTS


@program
def triangle_of_slices(x):
    table = np.outer(x, WEIGHTS)
    for i in range(1, N):
        table[i, :i] += 0.1 * np.sin(table[i - 1, :i])
        table[i, i] = table[i, :i] @ x[:i]
    return np.sum(table**2)


@program
def bounds_from_a_table(x):
    total = 0.0
    for row in range(N):
        for k in range(STARTS[row], STARTS[row + 1]):
            total += x[k] * math.sin(x[row] + total)
    return total


@program
def bounds_from_data(x):
    total = 0.0
    for v in x:
        for k in range(int(3 * v + 3)):
            total = 0.9 * total + v * x[k]
    return total


@program
def one_entry_a_trip(x):
    u = x + 2
    for i in range(1, N):
        u[i] = math.sin(u[i - 1]) * u[i]
    return u[-1]


@program
def discarded_nan(x):
    u = x.copy()
    for i in range(N):
        u[i] = np.sqrt(u[i])
        if not x[i] > 0:
            u[i] = x[i]
    return u @ WEIGHTS


@program
def costly_function_of_a_cheap_recurrence(x):
    level, total = 1.0, 0.0
    for v in np.tile(x, 4):
        level = 0.5 * level + v * v + 0.1
        total += math.log(level) + math.exp(v)
    return total
