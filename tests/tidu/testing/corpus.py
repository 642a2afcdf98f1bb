"""Tries the checker on the planted mistakes and the awkward right rules.

    python -m tests.tidu.testing.corpus SEEDS [WORD ...]

Words choose the cases whose names have one of them. Failures are not shrunk.
"""

import sys
import time
import warnings
from unittest import mock

from tests.tidu.testing.awkward import AWKWARD
from tests.tidu.testing.mistakes import MISTAKES
from tidu.testing import CheckFailure, Inconclusive, check


def verdict(case, seed, **options):
    """The law that is broken, or "passed", or "inconclusive"."""
    try:
        with mock.patch("tidu.testing._trial.shrink", lambda sampler, draw, fails: draw), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            check(case.subject, *case.inputs, seed=seed, **options)
    except CheckFailure as failure:
        return failure.law
    except Inconclusive:
        return "inconclusive"
    return "passed"


def times_blamed(cases, seeds, words):
    counts = []
    for name, case in cases.items():
        if not words or any(word in name for word in words):
            start = time.process_time()
            verdicts = [verdict(case, seed) for seed in range(seeds)]
            print(f"{name:56} {(time.process_time() - start) / seeds:4.1f} s  {' '.join(verdicts)}", flush=True)
            counts.append(sum(found not in ("passed", "inconclusive") for found in verdicts))
    return counts


def main(seeds, words):
    wrong, right = (times_blamed(cases, seeds, words) for cases in (MISTAKES, AWKWARD))
    print(f"always caught: {wrong.count(seeds)} of {len(wrong)} mistakes")
    print(f"ever blamed: {len(right) - right.count(0)} of {len(right)} right rules")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
