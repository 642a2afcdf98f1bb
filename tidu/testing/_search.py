"""Hypothesis as a source of examples and as a shrinker, leaving no trace of itself."""

from __future__ import annotations

import contextlib
import contextvars
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, configuration
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.strategies import SearchStrategy

_MOST_SHRINKING_TRIALS = 300
_HOME_LOCK = threading.RLock()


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

    # Hypothesis takes constants from the modules that are loaded, so a seed may not give the same examples twice.
    for attempt in (count, 8 * count):
        if simplest is None:
            with contextlib.suppress(_Found, _Enough, Flaky, Unsatisfiable):
                _run(strategy, test, attempt, seed)
    return simplest


def _run(strategy: SearchStrategy[Any], test: Callable[[Any], None], count: int, seed: int) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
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
    @hypothesis.given(strategy)
    def run(example: Any) -> None:
        test(example)

    def run_without_files() -> None:
        with _temporary_home():
            run()

    if not hypothesis.currently_in_test_context():
        return run_without_files()
    # Hypothesis refuses to run inside one of its own tests, and keeps that state for each thread.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, run_without_files).result()


@contextlib.contextmanager
def _temporary_home() -> Iterator[None]:
    """Even without a database, Hypothesis writes caches to its home, which is in the working directory."""
    with _HOME_LOCK, tempfile.TemporaryDirectory(prefix="tidu-check-") as folder:
        before = vars(configuration).get("__hypothesis_home_directory")
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(before)
