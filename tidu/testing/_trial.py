"""Each law in turn, on every example, and what becomes of a finding."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu.testing._blame import blame
from tidu.testing._finding import Finding, Outcome, Verdict
from tidu.testing._laws import Example, judge
from tidu.testing._manifolds import Manifolds, Uncharted
from tidu.testing._point import argument_names
from tidu.testing._report import CheckFailure, Inconclusive, Report, name_of, snippet
from tidu.testing._search import Draw, Range, Sampler
from tidu.testing._settings import DERIVATIVE_LAWS, Settings, chosen_arguments
from tidu.testing._shrinking import shrink
from tidu_rules.primitive import Params, Primitive

# The other laws are slow, and at large values their products overflow in the best of rules.
_LAWS_AT_ANY_VALUE = ("type", "jvp", "lowering")
_LAWS_ALONG_MANIFOLDS = ("jvp", "transpose", "higher-order")


@dataclass(frozen=True)
class Subject:
    """What is checked, and how."""

    function: Callable[..., Any]
    params: Params
    order: int
    settings: Settings

    @property
    def primitive(self) -> Primitive | None:
        return self.function if isinstance(self.function, Primitive) else None

    def example(self, arguments: Sequence[Any]) -> Example:
        names = argument_names(self.function, len(arguments))
        chosen_arguments(self.settings, names)  # raises for a bad `wrt`, which `Example` would take for a refusal
        function = functools.partial(self.function, **self.params)
        return Example(function, self.primitive, arguments, names, self.order, self.settings)


class Trial:
    """With a `sampler`, findings are held to the manifold of its strategy, and shrunk."""

    def __init__(self, subject: Subject, draws: Sequence[Draw], sampler: Sampler | None = None) -> None:
        self.subject, self.draws, self.sampler = subject, draws, sampler
        self._manifolds = Manifolds(sampler, draws) if sampler else None
        self._example = functools.cache(lambda draw: subject.example(draw.arguments))
        self._along_manifold = functools.cache(self._restricted)
        self._decided: set[str] = set()
        self._obstacle: str | None = None

    def run(self, laws: Sequence[str], needs_derivative: bool = True) -> None:
        """Raises `CheckFailure` at the first broken law, or `Inconclusive` if nothing was really tested."""
        __tracebackhide__ = True
        doubts = []
        for law in laws:
            for draw in self.draws:
                outcome = self._judge(law, draw)
                if isinstance(outcome, Finding) and not outcome.is_doubt:
                    draw, outcome = self._simplest(law, draw, outcome)
                    raise self._failure(law, self._example(draw), outcome) from outcome.error
                if isinstance(outcome, Finding):
                    doubts.append((draw, outcome))
                elif outcome is Verdict.RIGHT:
                    self._decided.add(law)
        self._require_a_decision(laws, needs_derivative)
        for draw, doubt in doubts:
            # Built-ins have conventions at their kinks. So a doubt counts only if the example applies a user's rule, or
            # if no primitive is under test and no other example confirmed the higher orders.
            primitives = [application.operation.primitive for application in self._example(draw).applications]
            if not all(p._built_in for p in primitives) or not ("higher-order" in self._decided or primitives):
                draw, doubt = self._simplest("higher-order", draw, doubt)
                title = (
                    f"a higher derivative of {name_of(self.subject.function)} is wrong at a point where a rule branches"
                )
                raise Inconclusive(str(self._report(title, "higher-order", self._example(draw), doubt)))

    def _restricted(self, draw: Draw) -> Example | None:
        example = self._example(draw)
        point = self._manifolds and example.point and self._manifolds.restrict(example.point, draw)
        return example.at(point) if point else None

    def _judge(self, law: str, draw: Draw) -> Outcome:
        if draw.range in (Range.LARGE_VALUES, Range.BESIDE_A_THRESHOLD) and law not in _LAWS_AT_ANY_VALUE:
            return Verdict.INCONCLUSIVE
        example, manifolds = self._example(draw), self._manifolds
        if manifolds is None or example.point is None or law not in _LAWS_ALONG_MANIFOLDS:
            outcome = judge(law, example)
        else:
            # Finding the manifold takes many draws, so it waits until something speaks for one.
            free = None if manifolds.found or example.point.is_confined else judge(law, example)
            try:
                restricted = None if isinstance(free, Verdict) else self._along_manifold(draw)
            except Uncharted as obstacle:
                self._obstacle = str(obstacle)
                return Verdict.INCONCLUSIVE
            outcome = judge(law, restricted) if restricted else free or judge(law, example)
        # A product of many entries overflows, whatever computes it.
        is_forgiven = isinstance(outcome, Finding) and outcome.not_finite and draw.range is Range.LARGE_SIZE
        return Verdict.INCONCLUSIVE if is_forgiven else outcome

    def _simplest(self, law: str, draw: Draw, finding: Finding) -> tuple[Draw, Finding]:
        if self.sampler is None:
            return draw, finding

        def alike(candidate: Draw) -> Finding | None:
            outcome = self._judge(law, candidate)
            return outcome if isinstance(outcome, Finding) and outcome.is_doubt == finding.is_doubt else None

        simplest = shrink(self.sampler, draw, lambda candidate: bool(alike(candidate)))
        return (simplest, again) if simplest is not draw and (again := alike(simplest)) else (draw, finding)

    def _require_a_decision(self, laws: Sequence[str], needs_derivative: bool) -> None:
        examples = list(map(self._example, self.draws))
        points = [example.point for example in examples if example.point is not None]
        undecided = f"no example of {name_of(self.subject.function)} could be decided"
        if not points:
            refusal = examples[-1].refusal if examples else None
            why = f"it raised on all of them, last with {refusal!r}" if refusal else "the strategies gave none"
            raise Inconclusive(f"{undecided}: {why}.") from refusal
        # A check rests on the first of these that was asked for.
        law = next((law for law in ("jvp", "transpose", "higher-order", "lowering", "batching") if law in laws), None)
        if law is None or law in self._decided:
            return
        if law not in DERIVATIVE_LAWS:
            if self._decided.isdisjoint(["lowering", "batching"]):
                raise Inconclusive(f"{undecided}: it applies no rule that the chosen laws are about.")
            return
        if not any(point.inputs.spans and point.outputs.spans for point in points):
            has_results = any(point.outputs.spans for point in points)
            if not needs_derivative or (not has_results and not self._decided.isdisjoint(["lowering", "batching"])):
                return
            raise Inconclusive(
                f"{undecided}: only floats are differentiated, and it has none among its "
                + ("arguments. Write 1.0 for 1" if has_results else "results")
                + ", or name the laws to check in Settings."
            )
        raise Inconclusive(
            f"{undecided}: {self._obstacle}. Check it composed with a map onto the manifold."
            if self._obstacle
            else f"{undecided}: each was empty, singular, on a kink, a jump or a pole, outside the domain, or lost in "
            "rounding. Choose inputs where it is smooth, as with arrays(type, min_value=0.1)."
        )

    def _report(self, title: str, law: str, example: Example, finding: Finding) -> Report:
        with contextlib.suppress(Exception):
            while finding.clarify:
                finding = finding.clarify()
        subject, source = self.subject, blame(law, finding, example, self.subject.function)
        rows = [("rule", source.quote())] if source else []
        with np.printoptions(threshold=50, precision=9):
            rows += [(name, repr(argument)) for name, argument in zip(example.names, example.arguments)]
        rows += [*finding.rows, *([("hint", finding.hint)] if finding.hint else [])]
        grads_only = law in DERIVATIVE_LAWS
        code = snippet(subject.function, subject.params, example.arguments, subject.order, subject.settings, grads_only)
        return Report(title, finding.summary, tuple(rows), code, source)

    def _failure(self, law: str, example: Example, finding: Finding) -> CheckFailure:
        report = self._report(f'{name_of(self.subject.function)} breaks the "{law}" law', law, example, finding)
        return CheckFailure(law, example.arguments, report, report.source)
