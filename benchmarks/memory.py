"""The peak memory of a gradient over that of the idle process, and how time and memory grow with ten times the work."""

import resource

import numpy as np
import workloads
from libraries import LIBRARIES
from timing import in_own_process, seconds_per_call


def measure(name, workload, scale):
    library = LIBRARIES[name]()
    library.gradient(lambda weights: (weights[0] ** 2).sum())([library.array(np.ones(2))])
    problem = workload(library, scale)
    arguments = [list(map(library.array, problem.weights)), *map(library.array, problem.data)]
    idle, step = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, library.gradient(problem.loss)
    library.wait(step(*arguments))
    seconds = seconds_per_call(lambda: library.wait(step(*arguments)))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle) / 1024, seconds


def main():
    names = ["tidu", "JAX", "PyTorch"]
    print(f"| workload | {' | '.join(f'{name}, MB' for name in names)} | tidu at 10×, MB | tidu's time at 10× |")
    print("|---" + "|--:" * 5 + "|")
    for workload in (workloads.nbody, workloads.cnn, workloads.transformer):
        small = [in_own_process(measure, name, workload, 1) for name in names]
        megabytes, seconds = in_own_process(measure, "tidu", workload, 10)
        cells = " | ".join(f"{peak:.0f}" for peak, _ in small)
        print(f"| {workload.__name__} | {cells} | {megabytes:.0f} | {seconds / small[0][1]:.1f}× |")


if __name__ == "__main__":
    main()
