"""Times a compiled data-parallel training step on two one-thread ranks against one rank.

Run it with `python benchmarks/distributed.py`; it starts the ranks itself.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tidu

WIDTHS = (256, 256, 256, 10)


def loss(layers, x, y):
    for weight, bias in layers[:-1]:
        x = np.tanh(x @ weight + bias)
    weight, bias = layers[-1]
    return np.mean((x @ weight + bias - y) ** 2)


def time_one_job(examples, steps):
    """Rank 0 prints the median time of a step on the slowest rank, and the loss."""
    from mpi4py import MPI

    comm, random = MPI.COMM_WORLD, np.random.default_rng(0)
    layers = [
        (random.standard_normal((m, n), np.float32) / m**0.5, np.zeros(n, np.float32))
        for m, n in zip(WIDTHS, WIDTHS[1:])  # noqa: RUF007
    ]
    data = [random.standard_normal((examples, width), np.float32) for width in (WIDTHS[0], WIDTHS[-1])]
    shard = [np.array_split(array, comm.size)[comm.rank] for array in data]
    step = tidu.jit(tidu.distributed.data_parallel(loss, reduction="mean"))
    value, _ = step(layers, *shard)
    seconds = []
    for _ in range(steps):
        comm.Barrier()
        start = time.perf_counter()
        step(layers, *shard)
        seconds.append(comm.allreduce(time.perf_counter() - start, MPI.MAX))
    if comm.rank == 0:
        print(statistics.median(seconds), value)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=8192, help="in all, over the ranks")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        time_one_job(options.examples, options.steps)
        return
    mpiexec = shutil.which("mpiexec", path=str(Path(sys.executable).parent)) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit('This needs mpiexec. Run: pip install ".[mpi]"')
    environment = os.environ | dict.fromkeys(("TIDU_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    times, losses = [], []
    for ranks in (1, 2):
        command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--as-rank", *sys.argv[1:]]
        seconds, value = map(float, subprocess.check_output(command, env=environment, text=True).split())
        print(f"{ranks} rank(s): {1e3 * seconds:.2f} ms a step, loss {value:.6f}")
        times.append(seconds)
        losses.append(value)
    np.testing.assert_allclose(losses[1], losses[0], rtol=1e-4)
    print(f"speed-up: {times[0] / times[1]:.2f}x")


if __name__ == "__main__":
    main()
