"""`check` and `check_grads`."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from tidu.testing._examples import gather
from tidu.testing._inputs import declared_inputs, sampled_inputs
from tidu.testing._report import Inconclusive
from tidu.testing._search import Draw, Sampler
from tidu.testing._settings import DERIVATIVE_LAWS, LAWS, Settings, chosen_laws
from tidu.testing._strategies import arrays
from tidu.testing._trial import Subject, Trial
from tidu_rules.built_in import BuiltIn
from tidu_rules.errors import TraceError
from tidu_rules.primitive import Params


def check(
    subject: Callable[..., Any],
    *inputs: Any,
    order: int = 2,
    max_examples: int = 50,
    seed: int = 0,
    settings: Settings | None = None,
    **params: Any,
) -> None:
    """Raises `CheckFailure` if the rules of a primitive, or of those that a function uses, break a law.

    Each input is a Hypothesis strategy or a jaxtyping type; with none, the annotations serve. Derivatives are checked
    up to `order`. Other keywords are passed to the subject. If no example can be decided, it raises `Inconclusive`.
    It warns of a branch in a rule that no example reached.

    >>> import tidu
    >>> from jaxtyping import Float64
    >>> cube = tidu.Primitive("cube", impl=lambda x: x**3, infer=lambda x: x)
    >>> cube.def_derivative(lambda x: 2 * x**2)
    >>> try:
    ...     check(cube, Float64[np.ndarray, "n"])
    ... except tidu.testing.CheckFailure as failure:
    ...     print(failure.law, failure.inputs)
    jvp (array([1.]),)
    """
    __tracebackhide__ = True
    if not isinstance(settings, Settings | None):  # a parameter of the subject's that has this name
        settings, params = None, params | {"settings": settings}
    checked = _subject(subject, params, order, settings)
    _require_integer("max_examples", max_examples)
    _require_integer("seed", seed, least=0)
    laws = chosen_laws(checked.settings, LAWS)
    with _quietly():
        if not inputs and isinstance(subject, BuiltIn):
            return _check_samples(subject, checked, laws, seed)
        described = inputs or declared_inputs(checked.function, checked.params)
        sampler = Sampler(st.tuples(*[x if isinstance(x, st.SearchStrategy) else arrays(x) for x in described]), seed)
        draws, unreached = gather(checked, sampler, max_examples)
        Trial(checked, draws, sampler).run(laws)
    for test, outcome in unreached.items():
        place = f"\n  {test.source.quote()}" if test.source else ""
        warnings.warn(
            f'no example made the test "{test}" {outcome}, so that branch was not checked.{place}', stacklevel=2
        )


def check_grads(f: Callable[..., Any], args: Sequence[Any], order: int = 2, settings: Settings | None = None) -> None:
    """Checks the derivatives of `f` at one point, up to `order` and in both modes. It raises as `check` does.

    >>> check_grads(lambda x, y: np.sin(x) @ y, (np.arange(3.0), np.ones(3)))
    """
    __tracebackhide__ = True
    if type(args) not in (tuple, list):
        raise TraceError("check_grads takes the arguments as a tuple: check_grads(f, (x,)).")
    checked = _subject(f, {}, order, settings)
    with _quietly():
        Trial(checked, [Draw(args)]).run(chosen_laws(checked.settings, DERIVATIVE_LAWS))


def _subject(function: Callable[..., Any], params: Params, order: int, settings: Settings | None) -> Subject:
    if not callable(function):
        raise TraceError(f"a check takes a primitive or a function, and was given a {type(function).__name__}.")
    if not isinstance(settings, Settings | None):
        raise TraceError(f"settings must be a tidu.testing.Settings, and is {settings!r}.")
    _require_integer("order", order)
    while isinstance(function, functools.partial) and not function.args:
        params, function = {**function.keywords, **params}, function.func
    return Subject(function, params, order, settings or Settings())


def _check_samples(primitive: BuiltIn, checked: Subject, laws: Sequence[str], seed: int) -> None:
    if not primitive.samples:
        raise Inconclusive(f"the built-in {primitive.name} has no samples to be checked on.")
    for params, operands in sampled_inputs(primitive, seed):
        trial = Trial(Subject(primitive, params, checked.order, checked.settings), [Draw(operands)])
        trial.run(laws, needs_derivative=False)


def _require_integer(name: str, number: Any, least: int = 1) -> None:
    if not isinstance(number, int | np.integer) or number < least:
        raise TraceError(f"{name} must be an integer of at least {least}, and is {number!r}.")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Steps leave a function's domain as a matter of course."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield
