"""On a machine with a CUDA card: runs the differential tests there, then times value-and-gradient beside JAX.

It needs the `cuda`, `xla` and `dev` extras, and a build of JAX for the card. A ratio is JAX's time over tidu's, so
above 1 tidu is ahead. Arguments and results stay on the card, and each call is waited for.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import workloads
from libraries import Jax, Tidu
from timing import in_own_process, seconds_per_call

import tidu

# Multiples of the sizes for a CPU that are meant to fill a card.
SCALES = {"logsumexp": 64, "nbody": 16, "mlp": 64, "transformer": 16}
TOLERANCES = {"float32": 1e-3, "float64": 1e-9}  # in relative norm


class TiduOnCard(Tidu):
    def __init__(self):
        import cupy

        super().__init__(backend=tidu.Backend.CUDA)
        self.array, self.to_host = cupy.asarray, cupy.asnumpy
        self.card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()


class JaxOnCard(Jax):
    def __init__(self):
        super().__init__()
        self.jax.config.update("jax_default_matmul_precision", "highest")  # tidu does not round to TF32 either
        self.to_host, self.wait = np.asarray, self.jax.block_until_ready
        self.card = self.jax.devices("gpu")[0].device_kind


def measure(library_class, name, scale):
    library = library_class()
    problem = getattr(workloads, name)(library, scale)
    arguments = [list(map(library.array, problem.weights)), *map(library.array, problem.data)]
    function = library.gradient(problem.loss)
    value, gradients = library.wait(function(*arguments))
    results = [library.to_host(x) for x in (value, *gradients)]
    return seconds_per_call(lambda: library.wait(function(*arguments))), results, library.card


def agree(ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    return all(np.linalg.norm(a - b) <= TOLERANCES[a.dtype.name] * np.linalg.norm(b) for a, b in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCALES), help="workloads, by name")
    parser.add_argument("--scale", type=int, help="one multiple of the sizes for all of them")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    options = parser.parse_args()
    if unknown := set(options.names) - {workload.__name__ for workload in workloads.WORKLOADS}:
        parser.error(f"there is no workload {min(unknown)}")
    try:
        tidu.jit(np.sin, backend=tidu.Backend.CUDA)(1.0)
    except tidu.Error as error:
        sys.exit(error.message)
    tests = [sys.executable, "-m", "pytest", "-q", "tests/tidu/_backends/cuda", "-k", "on_the_card"]
    if not options.no_tests and subprocess.run(tests, cwd=Path(__file__).parent.parent).returncode:
        sys.exit("The differential tests failed, so nothing was timed.")
    print("| workload | scale | tidu, ms | JAX, ms | ratio | agree |\n|---|--:|--:|--:|--:|---|")
    verdicts = []
    for name in options.names:
        scale = options.scale or SCALES.get(name, 1)
        ours, results, card = in_own_process(measure, TiduOnCard, name, scale)
        theirs, expected, _ = in_own_process(measure, JaxOnCard, name, scale)
        verdicts.append(agree(results, expected))
        cells = name, scale, f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", f"{theirs / ours:.2f}"
        print(f"| {' | '.join(map(str, cells))} | {'yes' if verdicts[-1] else 'NO'} |", flush=True)
    print(f"\nOn {card}.")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
