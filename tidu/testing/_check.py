"""`check` and `check_grads`: each law in turn, on every example."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st

from tidu.testing._blame import blame
from tidu.testing._finding import Finding, Verdict
from tidu.testing._inputs import declared_inputs, sampled_inputs
from tidu.testing._laws import DERIVATIVE_LAWS, LAWS, Example, judge
from tidu.testing._point import argument_names
from tidu.testing._report import CheckFailure, Inconclusive, Report, as_code, name_of, snippet
from tidu.testing._search import draw_examples, shrink
from tidu.testing._strategies import arrays
from tidu_rules.built_in import BuiltIn
from tidu_rules.errors import TraceError
from tidu_rules.primitive import Params, Primitive


def check(
    subject: Callable[..., Any], *inputs: Any, order: int = 2, max_examples: int = 50, seed: int = 0, **params: Any
) -> None:
    """Raises `CheckFailure` if the rules of a primitive, or of those that a function uses, break a law.

    Each input is a Hypothesis strategy or a jaxtyping type; with none, the annotations serve. Derivatives are checked
    up to `order`. Other keywords are passed to the subject. If no example can be decided, it raises `Inconclusive`.

    >>> import tidu
    >>> from jaxtyping import Float64
    >>> cube = tidu.Primitive("cube", impl=lambda x: x**3, infer=lambda x: x)
    >>> cube.def_derivative(lambda x: 2 * x**2)
    >>> try:
    ...     check(cube, Float64[np.ndarray, "n"])
    ... except CheckFailure as failure:
    ...     print(failure.law, failure.inputs)
    jvp (array([1.]),)
    """
    __tracebackhide__ = True
    trial = _Trial.of(subject, params, order)
    _require_positive("max_examples", max_examples)
    with _quietly():
        if not inputs and isinstance(subject, BuiltIn):
            return _check_samples(subject, order, seed)
        described = inputs or declared_inputs(trial.subject, trial.params)
        strategy = st.tuples(*[x if isinstance(x, st.SearchStrategy) else arrays(x) for x in described])
        examples = draw_examples(strategy, max_examples, seed)
        trial.run(LAWS, examples, lambda fails: shrink(strategy, fails, max_examples, seed))


def check_grads(f: Callable[..., Any], args: Sequence[Any], order: int = 2) -> None:
    """Checks the derivatives of `f` at one point, up to `order` and in both modes. It raises as `check` does.

    >>> check_grads(lambda x, y: np.sin(x) @ y, (np.arange(3.0), np.ones(3)))
    """
    __tracebackhide__ = True
    if type(args) not in (tuple, list):
        raise TraceError("check_grads takes the arguments as a tuple: check_grads(f, (x,)).")
    with _quietly():
        _Trial.of(f, {}, order).run(DERIVATIVE_LAWS, [args])


def _check_samples(primitive: BuiltIn, order: int, seed: int) -> None:
    if not primitive.samples:
        raise Inconclusive(f"the built-in {primitive.name} has no samples to be checked on.")
    for params, operands in sampled_inputs(primitive, seed):
        _Trial(primitive, params, order).run(LAWS, [operands])


def _require_positive(name: str, number: Any) -> None:
    if not isinstance(number, int | np.integer) or number < 1:
        raise TraceError(f"{name} must be a positive integer, and is {number!r}.")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Steps leave a function's domain as a matter of course."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


@dataclass(frozen=True)
class _Trial:
    subject: Callable[..., Any]
    params: Params
    order: int

    @classmethod
    def of(cls, subject: Callable[..., Any], params: Params, order: int) -> _Trial:
        if not callable(subject):
            raise TraceError(f"a check takes a primitive or a function, and was given a {type(subject).__name__}.")
        _require_positive("order", order)
        while isinstance(subject, functools.partial) and not subject.args:
            params, subject = {**subject.keywords, **params}, subject.func
        return cls(subject, params, order)

    def example(self, arguments: Sequence[Any]) -> Example:
        function = functools.partial(self.subject, **self.params)
        primitive = self.subject if isinstance(self.subject, Primitive) else None
        return Example(function, primitive, arguments, argument_names(self.subject, len(arguments)), self.order)

    def run(self, laws: Sequence[str], drawn: Sequence[Any], simplify: Callable[..., Any] | None = None) -> None:
        __tracebackhide__ = True
        examples, decided = [self.example(arguments) for arguments in drawn], False
        for law in laws:
            for example in examples:
                outcome = judge(law, example)
                if isinstance(outcome, Finding):
                    example, outcome = self._simplest(law, example, outcome, simplify)
                    raise self._failure(law, example, outcome) from outcome.error
                decided |= law == "jvp" and outcome is Verdict.RIGHT
        points = [example.point for example in examples if example.point is not None]
        name = name_of(self.subject)
        if not points:
            refusal = examples[-1].refusal if examples else None
            why = f"it raised on all of them, last with {refusal!r}" if refusal else "the strategies gave none"
            raise Inconclusive(f"no example of {name} could be decided: {why}.") from refusal
        if not decided and any(point.inputs.spans and point.outputs.spans for point in points):
            raise Inconclusive(
                f"no example of {name} could be decided: each was empty, on a kink, a jump or a pole, outside the "
                "domain, or lost in rounding. Choose inputs where it is smooth, as with arrays(type, min_value=0.1)."
            )

    def _simplest(
        self, law: str, example: Example, finding: Finding, simplify: Callable[..., Any] | None
    ) -> tuple[Example, Finding]:
        judged: dict[str, tuple[Example, Any]] = {}

        def fails(arguments: Sequence[Any]) -> bool:
            if (key := as_code(arguments)) not in judged:
                candidate = self.example(arguments)
                judged[key] = candidate, judge(law, candidate)
            return isinstance(judged[key][1], Finding)

        simplest = simplify(fails) if simplify else None
        return (example, finding) if simplest is None else judged[as_code(simplest)]

    def _failure(self, law: str, example: Example, finding: Finding) -> CheckFailure:
        source = blame(law, finding, example, self.subject)
        rows = [("rule", source.quote())] if source else []
        with np.printoptions(threshold=50, precision=9):
            rows += [(name, repr(argument)) for name, argument in zip(example.names, example.arguments)]
        rows += [*finding.rows, *([("hint", finding.hint)] if finding.hint else [])]
        code = snippet(self.subject, self.params, example.arguments, self.order, law in DERIVATIVE_LAWS)
        report = Report(f'{name_of(self.subject)} breaks the "{law}" law', finding.summary, tuple(rows), code)
        return CheckFailure(law, example.arguments, report, source)
