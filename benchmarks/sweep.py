"""Times every supported NumPy function, jitted, beside NumPy, checks that they agree, and prints a Markdown table.

A ratio is tidu's time over NumPy's, so below 1 tidu is ahead. A jitted result is fresh, so where NumPy gives a view,
its time includes a copy.
"""

import argparse
import inspect
import operator
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sweep_calls import CALLS, WITHOUT_A_CALL, operands
from timing import seconds_per_call

import tidu

COVERAGE = Path(__file__).parents[1] / "docs" / "numpy-coverage.md"
SMALL, LARGE = operands(side=8, order=4), operands(side=500, order=200)
LOSS = 1.5  # the greatest ratio at the large size that is not listed as a loss


class Measurement(NamedTuple):
    ours: float
    numpys: float
    agrees: bool
    in_python: list[str]  # the steps of the plan that are served there

    @property
    def ratio(self):
        return self.ours / self.numpys


def supported():
    """The functions and ufuncs on the coverage page, by their names under `numpy`."""
    for section in COVERAGE.read_text().split("\n## ")[1:]:
        title, *names = re.findall(r"[\w.]+", section)
        if title != "ndarray":
            prefix = "" if title == "ufuncs" else f"{title}.".removeprefix("numpy.")
            yield from (prefix + name for name in names)


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple | list) else [result]


def comparable(name, result, arguments):
    """The arrays of a result, without what NumPy leaves open: orders, and the signs of vectors."""
    arrays = list(map(np.asarray, leaves(result)))
    if name in ("argpartition", "partition"):
        values = arguments[0][arrays[0]] if name == "argpartition" else arrays[0]
        return [np.sort(part) for part in np.split(values, [len(values) // 2, len(values) // 2 + 1])]
    if name in ("linalg.eig", "linalg.eigvals", "roots"):
        order = np.argsort(arrays[0])
        arrays = [x[..., order] for x in arrays]
    if name in ("linalg.eig", "linalg.eigh", "linalg.svd"):
        return [np.abs(x) if x.ndim == 2 else x for x in arrays]
    return arrays


def agree(ours, numpys):
    if (ours.shape, ours.dtype) != (numpys.shape, numpys.dtype):
        return False
    if numpys.dtype.kind not in "fc":
        return np.array_equal(ours, numpys)
    typical = np.median(np.abs(np.nan_to_num(numpys))) if numpys.size else 0
    return np.allclose(ours, numpys, rtol=1e-8, atol=1e-8 * typical, equal_nan=True)


def measure(name, arrays, budget):
    call, function = CALLS[name], operator.attrgetter(name)(np)
    arguments = [arrays[parameter] for parameter in list(inspect.signature(call).parameters)[1:]]
    compiled = tidu.jit(lambda *arguments: call(function, *arguments))
    result = compiled(*arguments)
    seconds = seconds_per_call(lambda: compiled(*arguments), budget)  # before NumPy sets its BLAS threads spinning
    expected = call(function, *arguments)
    ours, numpys = comparable(name, result, arguments), comparable(name, expected, arguments)
    is_view = any(np.may_share_memory(leaf, x) for leaf in leaves(expected) for x in arguments)

    def plain():
        result = call(function, *arguments)
        return [leaf.copy() for leaf in leaves(result)] if is_view else result

    return Measurement(
        seconds,
        seconds_per_call(plain, budget),
        len(ours) == len(numpys) and all(map(agree, ours, numpys)),
        sorted({step.name for step in compiled.plan(*arguments).kernels if step.backend is tidu.Backend.REFERENCE}),
    )


def report(rows):
    names = sorted(rows, key=lambda name: -rows[name][1].ratio)
    print("| function | small, µs | NumPy | ratio | large, µs | NumPy | ratio |\n|---" + "|--:" * 6 + "|")
    for name in names:
        cells = (f"{m.ours * 1e6:,.1f} | {m.numpys * 1e6:,.1f} | {m.ratio:.2f}" for m in rows[name])
        print(f"| `{name}` | {' | '.join(cells)} |")
    losses = {name: rows[name][1] for name in names if rows[name][1].ratio > LOSS}
    print(f"\n{len(losses)} of {len(rows)} take over {LOSS} times as long as NumPy at the large size.")
    if losses:
        print("\n| function | ratio | steps served in Python |\n|---|--:|---|")
    for name, large in losses.items():
        print(f"| `{name}` | {large.ratio:.2f} | {', '.join(large.in_python) or 'none'} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="FUNCTION", choices=CALLS, help="such as sort or linalg.eigh")
    parser.add_argument("--budget", type=float, default=0.08, metavar="SECONDS", help="for each timing")
    options = parser.parse_args()
    if missing := [name for name in supported() if name not in CALLS and name not in WITHOUT_A_CALL]:
        raise SystemExit(f"sweep_calls.py has neither a call nor a reason for {', '.join(missing)}")
    names = options.only or [name for name in supported() if name in CALLS]
    rows = {name: [measure(name, arrays, options.budget) for arrays in (SMALL, LARGE)] for name in names}
    report(rows)
    if differing := [name for name, row in rows.items() if not all(m.agrees for m in row)]:
        raise SystemExit(f"the results differ for {', '.join(differing)}")


if __name__ == "__main__":
    main()
