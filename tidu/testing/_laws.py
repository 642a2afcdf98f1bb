"""The seven laws, in order, and which of them each error of the engine breaks."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from tidu._transforms.calls import FunctionCall
from tidu.testing._applications import Application, applications_under_test
from tidu.testing._batching import batching_fault, elementwise_fault, vmap_fault
from tidu.testing._coordinates import narrow
from tidu.testing._equivalents import lowering_fault, native_fault, primal_fault
from tidu.testing._finding import Finding, Outcome, Verdict
from tidu.testing._linear_maps import check_linearity, check_transpose
from tidu.testing._point import Point, point_at
from tidu.testing._settings import DERIVATIVE_LAWS, Settings
from tidu.testing._slopes import check_slopes, check_slopes_closely
from tidu_rules.errors import Error, LinearityError, MissingRuleError, RuleError, ShapeError, TraceError
from tidu_rules.primitive import Primitive
from tidu_rules.source import definition_source
from tidu_rules.values import Value, type_of


class Example:
    """One tuple of arguments. If the function refuses them they are outside its domain, and `point` is `None`."""

    def __init__(
        self,
        function: Callable[..., Any],
        primitive: Primitive | None,
        arguments: Sequence[Any],
        names: Sequence[str],
        order: int,
        settings: Settings,
    ) -> None:
        self.primitive, self.arguments, self.names, self.order = primitive, tuple(arguments), names, order
        self.settings = settings
        self.point: Point | None = None
        self.refusal: Exception | None = None
        try:
            self.point = point_at(function, arguments, names, settings)
        except Exception as error:
            self.refusal = error

    def at(self, point: Point) -> Example:
        """The same example in other coordinates."""
        other = copy.copy(self)
        other.point = point
        return other

    @cached_property
    def applications(self) -> list[Application]:
        return [] if self.point is None else applications_under_test(self.point, self.primitive)

    @cached_property
    def trial_run(self) -> dict[str, Finding]:
        """What goes wrong when both modes are merely run, by the law that it breaks."""
        point, found = self.point, dict[str, Finding]()
        if point is None:
            return {"type": from_error(self.refusal)} if isinstance(self.refusal, RuleError) else {}
        if not (point.inputs.spans and point.outputs.spans):
            return {}
        (every, *inputs), (used, *outputs) = point.inputs.subsets(), point.outputs.subsets()
        for active, seeded in [(every, used), *[(one, used) for one in inputs], *[(every, one) for one in outputs]]:
            law = "jvp"
            try:
                if not point.reverse_only:
                    found = _forward_faults(point, *point.jvp(point.values, np.ones(point.inputs.size), active)) | found
                results, pull_back = point.vjp(point.values, active)
                found = _forward_faults(point, results, []) | found
                law = "transpose"
                cotangents = pull_back(point.outputs.unpack(np.ones(point.outputs.size), seeded))
                if finding := _mistyped("cotangent", cotangents, [point.values[i] for i in active]):
                    found.setdefault("type", finding)
            except Exception as error:
                found.setdefault(_law_broken_by(error, law), from_error(error))
        return found


def _forward_faults(point: Point, results: Sequence[Value], tangents: Sequence[Value | None]) -> dict[str, Finding]:
    found = {
        "type": _mistyped("traced result", results, point.results) or _mistyped("tangent", tangents, results),
        "jvp": primal_fault(point, results),
    }
    return {law: finding for law, finding in found.items() if finding}


def _mistyped(noun: str, values: Sequence[Value | None], primals: Sequence[Value]) -> Finding | None:
    for value, primal in zip(values, primals):
        if value is not None and type_of(value) is not type_of(primal):
            rows = (noun, str(type_of(value))), ("should be", str(type_of(primal)))
            return Finding(f"A {noun} has the wrong type.", rows)
    return None


def _law_broken_by(error: Exception, running: str) -> str:
    if isinstance(error, LinearityError):
        return "linearity"
    if isinstance(error, RuleError) and error.__suppress_context__ and "None" in error.message:
        return running  # the rule itself raised, on a derivative that is zero
    return "type" if isinstance(error, RuleError | ShapeError) and not isinstance(error, MissingRuleError) else running


def from_error(error: Exception) -> Finding:
    text = error.message if isinstance(error, Error) else str(error)
    return Finding(f"{type(error).__name__}: {text}", error=error)


def _on_derivative(test: Callable[[Point], Outcome]) -> Callable[[Example], Outcome]:
    return lambda example: (
        test(example.point) if example.point and example.point.has_derivative else Verdict.INCONCLUSIVE
    )


def _type(example: Example) -> Outcome:
    """A user's `impl` is held to `infer` whenever it runs. A built-in's is trusted, except here."""
    if example.primitive is not None and example.primitive._built_in:
        for operation, operands in example.applications:
            got, promised = tuple(map(type_of, operation.evaluate(operands))), operation.infer(operands)
            if got != promised:
                return Finding("impl and infer disagree.", (("impl gives", str(got)), ("infer says", str(promised))))
    return Verdict.RIGHT if example.point else Verdict.INCONCLUSIVE


def _linearity(example: Example) -> Outcome:
    # Rules that do not run at all are left to the law that their error breaks.
    return Verdict.INCONCLUSIVE if example.trial_run else _on_derivative(check_linearity)(example)


def _higher_orders(point: Point, order: int) -> Outcome:
    """Each mode over each mode: a derivative is a function like any other."""
    if order == 1:
        return Verdict.RIGHT
    rng, verdict = point.rng(), Verdict.INCONCLUSIVE
    direction = point.inputs.random(rng, tuple(point.inputs.spans)) * np.minimum(point.scale, 1)
    weights = point.outputs.random(rng, tuple(point.outputs.spans))
    modes = [(point.forward_derivative, direction / np.abs(direction).max()), (point.reverse_derivative, weights)]
    for derivative, vector in modes[point.reverse_only :]:
        deeper = derivative(vector)
        for test in (check_slopes, check_transpose, lambda deeper: _higher_orders(deeper, order - 1)):
            if isinstance(outcome := test(deeper), Finding):
                return dataclasses.replace(outcome, clarify=partial(_in_one_entry, test, derivative, vector, outcome))
            if test is check_slopes and outcome is Verdict.RIGHT:  # only differences can confirm this order
                verdict = Verdict.RIGHT
    return verdict


def _in_one_entry(
    test: Callable[[Point], Outcome], derivative: Callable[[np.ndarray], Point], vector: np.ndarray, finding: Finding
) -> Finding:
    """The finding for a unit vector in place of a random one, so that its numbers are true derivatives."""

    def found(part: np.ndarray) -> Finding | None:
        outcome = test(derivative(part))
        return outcome if isinstance(outcome, Finding) and outcome.is_doubt <= finding.is_doubt else None

    single = narrow(vector, lambda first, second: first if found(first) else second)
    return (single is not None and found(1.0 * (single != 0))) or finding


def _higher_order(example: Example) -> Outcome:
    if any(application.operation.primitive._vjp_rule for application in example.applications):
        return Verdict.INCONCLUSIVE  # such a rule promises first derivatives only
    try:
        return _on_derivative(lambda point: _higher_orders(point, example.order))(example)
    except (MissingRuleError, LinearityError, TraceError) as error:
        hint = "A rule uses code that has no derivative. If first derivatives are all that is needed, pass order=1."
        return dataclasses.replace(from_error(error), hint=hint)


def _each_application(example: Example, rule: str, fault: Callable[[Application, Settings], Finding | None]) -> Outcome:
    """Tests the applications of those primitives that have the attribute `rule`."""
    verdict = Verdict.INCONCLUSIVE
    for application in example.applications:
        primitive = application.operation.primitive
        if (function := getattr(primitive, rule)) and not isinstance(primitive, FunctionCall):
            try:
                finding, verdict = fault(application, example.settings), Verdict.RIGHT
            except Exception as error:
                finding = from_error(error)
            if finding:
                function = getattr(function, "callback", function)
                return dataclasses.replace(
                    finding, source=definition_source(function) or definition_source(primitive.impl)
                )
    return verdict


def _overall(*outcomes: Outcome) -> Outcome:
    """The first finding. Without one, a single right outcome is enough."""
    findings = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    return findings[0] if findings else Verdict.RIGHT if Verdict.RIGHT in outcomes else Verdict.INCONCLUSIVE


def _batching(example: Example) -> Outcome:
    outcome = _overall(
        _each_application(example, "elementwise", elementwise_fault),
        _each_application(example, "_batch_rule", batching_fault),
    )
    if isinstance(outcome, Finding) or example.primitive is not None:
        return outcome
    return _overall(outcome, _on_derivative(lambda point: vmap_fault(point) or Verdict.RIGHT)(example))


def _lowering(example: Example) -> Outcome:
    return _overall(
        _each_application(example, "_lowering", lowering_fault), _each_application(example, "_native", native_fault)
    )


_TESTS: dict[str, Callable[[Example], Outcome]] = {
    "type": _type,
    "linearity": _linearity,
    "jvp": _on_derivative(check_slopes_closely),
    "transpose": _on_derivative(check_transpose),
    "higher-order": _higher_order,
    "batching": _batching,
    "lowering": _lowering,
}


def judge(law: str, example: Example) -> Outcome:
    try:
        outcome = example.trial_run.get(law) or _TESTS[law](example)
    except Exception as error:
        outcome = from_error(error)
    return Verdict.INCONCLUSIVE if isinstance(outcome, Finding) and _is_void(law, outcome, example) else outcome


def _is_void(law: str, finding: Finding, example: Example) -> bool:
    """Whether a finding is to be ignored: at a singular input no derivative can be computed, and a rule may say so."""
    if isinstance(finding.error, np.linalg.LinAlgError):
        return True
    is_numerical = law in DERIVATIVE_LAWS and not isinstance(finding.error, Error)
    return is_numerical and example.point is not None and example.point.is_singular
