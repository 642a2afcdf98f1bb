"""Hypothesis as a source of examples and as a shrinker, leaving no trace of itself."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

_MOST_SHRINKING_TRIALS = 200
_PATCHING = threading.RLock()


class _Found(Exception):
    """Tells Hypothesis that an example fails."""


class _Enough(BaseException):
    """Passes through Hypothesis, and so ends its run."""


def draw_examples(strategy: SearchStrategy[Any], count: int, seed: int) -> list[Any]:
    examples: list[Any] = []
    with contextlib.suppress(Unsatisfiable):
        _run(strategy, examples.append, count, seed)
    return examples


def shrink(strategy: SearchStrategy[Any], fails: Callable[[Any], bool], count: int, seed: int) -> Any | None:
    """The simplest failing example that a bounded search finds. It starts from the examples of `draw_examples`."""
    simplest, trials = None, 0

    def test(example: Any) -> None:
        nonlocal simplest, trials
        trials += simplest is not None
        if trials > _MOST_SHRINKING_TRIALS:
            raise _Enough
        if fails(example):
            simplest = example
            raise _Found

    with contextlib.suppress(_Found, _Enough, Flaky, Unsatisfiable):
        _run(strategy, test, count, seed)
    return simplest


def _run(strategy: SearchStrategy[Any], test: Callable[[Any], None], count: int, seed: int) -> None:
    def body(example: Any) -> None:
        test(example)

    def run_alone() -> None:
        settings = hypothesis.settings(
            max_examples=count,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            print_blob=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        with _independent_draws(), np.errstate(all="ignore"):
            hypothesis.seed(seed)(settings(hypothesis.given(strategy)(body)))()

    if not hypothesis.currently_in_test_context():
        return run_alone()
    # Hypothesis refuses to run inside one of its own tests, and a new thread is inside none.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run_alone).result()


@contextlib.contextmanager
def _independent_draws() -> Iterator[None]:
    """Turns off two habits of Hypothesis for which it has no setting.

    It mixes in literals from the modules that happen to be loaded, which makes a seed mean different examples at
    different times and writes a cache to the working directory. And it spends most examples on near copies of others.
    """

    def disabled(owner: type, method: str) -> Any:
        return mock.patch.object(owner, method, lambda *_, **__: None, create=True)

    with (
        _PATCHING,
        disabled(HypothesisProvider, "_maybe_draw_constant"),
        disabled(ConjectureRunner, "generate_mutations_from"),
    ):
        yield
