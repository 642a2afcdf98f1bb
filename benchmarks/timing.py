"""How everything here is timed."""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor


def seconds_per_call(function, budget=0.4):
    """The median over batches of calls that each last a few milliseconds."""
    samples, repeats, stop = [], 1, time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < stop:
        started = time.perf_counter()
        for _ in range(repeats):
            function()
        samples.append((time.perf_counter() - started) / repeats)
        repeats = 1 + int(4e-3 / samples[-1])
    return statistics.median(samples)


def time_ratio(first, second):
    """The time of one function over that of another. They take turns, so that a drifting machine slows both."""
    return statistics.median(seconds_per_call(first, 0.03) / seconds_per_call(second, 0.03) for _ in range(9))


def in_own_process(function, *arguments):
    """The result of a call in a new process with an empty code cache, so that no library's threads disturb another."""
    saved = dict(os.environ)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TIDU_CACHE_DIR"] = cache
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(function, *arguments).result()
        finally:
            os.environ.clear()
            os.environ.update(saved)
