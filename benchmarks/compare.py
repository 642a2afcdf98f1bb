"""Times value-and-gradient in tidu and its peers, checks that they agree, and prints Markdown tables.

A ratio is the fastest peer's time over tidu's, so above 1 tidu is ahead. Each time is the best of `--rounds` medians.
"""

import argparse
import statistics
import time

import awkward_workloads
import numpy as np
import varied_workloads
import workloads
from libraries import LIBRARIES
from timing import in_own_process, seconds_per_call

COMPILERS = ["tidu", "JAX", "PyTorch", "torch.compile"]
SUITES = {
    "main": (workloads.WORKLOADS, COMPILERS),
    "awkward": (awkward_workloads.WORKLOADS, COMPILERS),
    "varied": (varied_workloads.WORKLOADS, COMPILERS[:2]),
    "eager": (workloads.WITHOUT_JIT, ["tidu, no jit", "autograd"]),
}


def measure(library_name, chosen):
    """For each workload: the seconds of the first call and of later ones, and the results."""
    library, found = LIBRARIES[library_name](), {}
    library.gradient(lambda weights: (weights[0] ** 2).sum())([library.array(np.ones(2))])  # finishes its imports
    for workload in chosen:
        problem = workload(library)
        if problem.has_loop and library.unrolls_loops:  # that takes minutes
            continue
        step, arguments = library.gradient(problem.loss), [list(map(library.array, problem.weights))]
        arguments += map(library.array, problem.data)
        started = time.perf_counter()
        value, gradient = library.wait(step(*arguments))
        first = time.perf_counter() - started
        later = seconds_per_call(lambda step=step, arguments=arguments: library.wait(step(*arguments)))
        found[workload.__name__] = first, later, [np.asarray(x) for x in (value, *gradient)]
    return found


def require_agreement(name, ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        if not np.linalg.norm(a - b) <= (2e-3 if a.dtype == np.float32 else 1e-8) * np.linalg.norm(b):
            raise SystemExit(f"{name}: the results differ")


def run_suite(chosen, names, rounds):
    runs = [{name: in_own_process(measure, name, chosen) for name in names} for _ in range(rounds)]
    print(f"\n| workload | {' | '.join(f'{name}, µs' for name in names)} | ratio | first call, ms ({names[1]}) |")
    print("|---" + "|--:" * (len(names) + 2) + "|")
    ratios, first_ratios = {}, []
    for key in runs[0][names[0]]:
        present = [name for name in names if key in runs[0][name]]
        first, later = ({name: min(run[name][key][i] for run in runs) for name in present} for i in (0, 1))
        require_agreement(key, runs[0][names[0]][key][2], runs[0][names[1]][key][2])
        ratios[key] = min(later[name] for name in present[1:]) / later[names[0]]
        first_ratios.append(first[names[1]] / first[names[0]])
        cells = " | ".join(f"{later[n] * 1e6:,.{int(later[n] < 1e-4)}f}" if n in later else "" for n in names)
        print(f"| {key} | {cells} | {ratios[key]:.2f} | {first[names[0]] * 1e3:.0f} ({first[names[1]] * 1e3:.0f}) |")
    mean, first_mean = statistics.geometric_mean(ratios.values()), statistics.geometric_mean(first_ratios)
    print(f"\nGeometric mean {mean:.2f}, least {min(ratios.values()):.2f}. First calls: {first_mean:.2f}.", flush=True)
    return ratios


def draw_chart(ratios, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tidu"})
    names = sorted(ratios, key=ratios.get)
    figure, axes = plt.subplots(figsize=(7, 0.26 * len(names) + 0.9), layout="constrained")
    bars = axes.barh(names, [ratios[name] - 1 for name in names], left=1, color="#3572a5")
    axes.bar_label(bars, [f"{ratios[name]:.1f}×" for name in names], padding=3)
    axes.set(xscale="log", xlabel="speed against the fastest peer")
    axes.axvline(1, color="black", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", choices=COMPILERS[2:])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", metavar="FILE", help="where to draw the ratios of the compiled suites")
    options, compiled = parser.parse_args(), {}
    for suite in options.suites:
        chosen, names = SUITES[suite]
        if chosen := [workload for workload in chosen if not options.only or workload.__name__ in options.only]:
            ratios = run_suite(chosen, [name for name in names if name not in options.without], options.rounds)
            compiled |= ratios if names[0] == "tidu" else {}
    if compiled:
        mean, worst = statistics.geometric_mean(compiled.values()), min(compiled, key=compiled.get)
        print(f"\nAll {len(compiled)} compiled: geometric mean {mean:.2f}, least {compiled[worst]:.2f} ({worst}).")
    if options.chart:
        draw_chart(compiled, options.chart)


if __name__ == "__main__":
    main()
