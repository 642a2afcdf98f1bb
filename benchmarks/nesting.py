"""What it costs to put a transform around a jitted function, against the same with `jit` outermost."""

import functools
import sys

import numpy as np
from libraries import Tidu
from timing import in_own_process, seconds_per_call
from workloads import WORKLOADS

import tidu

ALLOWANCE = 1e-4  # seconds, for the Python that runs around the compiled parts


def gradient(loss):
    return tidu.grad(loss)


def slope(loss):
    return lambda *weights: tidu.jvp(loss, weights, weights)


def batch(loss):
    return tidu.vmap(loss)


def curvature(loss):
    return lambda *weights: tidu.hvp(loss, weights, weights)


def times(workload, transform):
    """With the transform straight around `jit`, with Python code between the two, and with `jit` outermost."""
    loss, weights, data, _ = workload(Tidu())
    weights = [np.stack([w] * 4) for w in weights] if transform is batch else weights
    jitted = tidu.jit(lambda w: loss(w, *data))
    functions = transform(jitted), transform(lambda w: jitted(w)), tidu.jit(transform(lambda w: loss(w, *data)))
    calls = [functools.partial(function, weights) for function in functions]
    for *inside, outside in zip(*[tidu.tree.leaves(call()) for call in calls]):
        np.testing.assert_allclose(inside, [outside] * 2, atol=1e-3 * np.abs(outside).max())
    return [min(seconds) for seconds in zip(*[[seconds_per_call(call, 0.1) for call in calls] for _ in range(3)])]


def main():
    transforms = gradient, slope, batch, curvature
    print(
        "Straight around jit / with Python between. Time with jit innermost, less 0.1 ms, over that with jit outermost."
    )
    print(f"{'':18}", *[f"{transform.__name__:>16}" for transform in transforms])
    for workload in WORKLOADS:
        if workload.__name__ in sys.argv[1:] or not sys.argv[1:]:
            rows = [in_own_process(times, workload, transform) for transform in transforms]
            cells = [" / ".join(f"{max(t - ALLOWANCE, 0) / row[-1]:.2f}" for t in row[:-1]) for row in rows]
            print(f"{workload.__name__:18}", *[f"{cell:>16}" for cell in cells], flush=True)


if __name__ == "__main__":
    main()
