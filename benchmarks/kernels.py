"""How close single kernels come to what the machine can do, and what the conveniences cost."""

import functools
import os
import resource
import time

import numpy as np
from timing import in_own_process, seconds_per_call, time_ratio

import tidu

RNG = np.random.default_rng(0)


def warmed(function, *arguments, **options):
    compiled = tidu.jit(function, **options)
    compiled(*arguments)
    return functools.partial(compiled, *arguments)


def timed(function, *arguments):
    return seconds_per_call(warmed(function, *arguments))


def small_call():
    return timed(lambda x: 2 * x + 1, np.ones(8))


def large_map():
    x = RNG.random(20_000_000)
    target = np.empty_like(x)
    return time_ratio(lambda: np.copyto(target, x), warmed(lambda x: 2 * x + 1, x))


def large_product(dtype, ours):
    a, b = RNG.random((2, 1536, 1536)).astype(dtype)
    return timed(np.matmul, a, b) if ours else seconds_per_call(lambda: a @ b)


def second_thread(size):
    def on(threads):
        os.environ["TIDU_NUM_THREADS"] = str(threads)
        return warmed(lambda x: np.sum(np.tanh(np.sin(x) * np.exp(x))), RNG.random(size))

    return time_ratio(on(1), on(2))


def spelled_out_product(transform):
    a, b = RNG.random((2, 700, 700))
    products = (lambda a, b: (a[:, :, None] * b[None]).sum(1)), np.matmul
    return time_ratio(*(warmed(transform(product), a, b) for product in products))


def value(product):
    return product


def gradient(product):
    return tidu.grad(lambda a, b: np.sum(product(a, b) ** 2), (0, 1))


def symbolic_sizes(rows):
    def loss(w, x):
        return np.mean(tidu.special.logsumexp(np.tanh(x @ w), axis=1))

    arguments = RNG.random((24, 16)), RNG.random((rows, 24))
    return time_ratio(*(warmed(tidu.grad(loss), *arguments, shapes=shapes) for shapes in ([None, "n 24"], None)))


def long_program():
    @tidu.as_is  # so that the loop is unrolled
    def simulate(x):
        for step in range(20_000):  # five operations each
            x = x + (1e-4 + 1e-9 * step) * np.sin(x) * x[::-1]
        return np.sum(x)

    started = time.perf_counter()
    tidu.jit(tidu.grad(simulate))(RNG.random(16))
    return time.perf_counter() - started, peak_megabytes()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def long_scan(checkpoint):
    def loss(x):
        final, _ = tidu.scan(lambda x, _: (x + 1e-4 * np.sin(x), None), x, length=10_000, checkpoint=checkpoint)
        return np.sum(final)

    x = RNG.random(1000)
    return timed(tidu.grad(loss), x), tidu.jit(tidu.grad(loss)).plan(x).peak_bytes


def main():
    run = in_own_process
    print(f"a call on 8 numbers: {run(small_call) * 1e6:.2f} µs")
    print(f"a map over 160 MB, against np.copyto: {run(large_map):.2f}")
    for dtype in ("float32", "float64"):
        ratio = run(large_product, dtype, False) / run(large_product, dtype, True)
        print(f"a 1536³ {dtype} product, against OpenBLAS: {ratio:.2f}")
    for size in (100, 3000, 1_000_000):
        gain = run(second_thread, size)
        print(f"two threads against one, on {size:,} numbers: {gain:.2f}")
    for transform in (value, gradient):
        ratio = run(spelled_out_product, transform)
        print(f"time of a spelled-out 700³ product over that of a @ b, {transform.__name__}: {ratio:.2f}")
    for rows in (100, 20_000):
        print(f"time with a symbolic size over that with a static one, {rows:,} rows: {run(symbolic_sizes, rows):.2f}")
    for checkpoint in (False, True):
        seconds, peak = run(long_scan, checkpoint)
        print(f"the gradient of 10,000 steps, checkpoint={checkpoint}: {seconds * 1e3:.0f} ms, {peak / 1e6:.1f} MB")
    print("compiling the gradient of 100,000 unrolled operations: {:.0f} s, {:.0f} MB".format(*run(long_program)))


if __name__ == "__main__":
    main()
