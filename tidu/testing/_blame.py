"""Which rule broke a law, when a function applies several primitives."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Callable
from typing import Any

from tidu._transforms.calls import FunctionCall
from tidu.testing._applications import Application
from tidu.testing._finding import Finding
from tidu.testing._laws import Example, judge
from tidu_rules.errors import MissingRuleError, RuleError
from tidu_rules.operation import Operation
from tidu_rules.source import Source, definition_source, is_installed, is_library_frame


def blame(law: str, finding: Finding, example: Example, subject: Callable[..., Any]) -> Source | None:
    """The line of the rule at fault or, failing that, of the function."""
    if finding.source is not None:
        return finding.source
    if finding.error is not None and (source := _raised_by_rule(finding.error)):
        return source
    for application in example.applications:
        if _fails_alone(law, application, example) and (rule := _rule_of(law, application.operation)):
            return definition_source(rule)
    if example.primitive is not None:
        return definition_source(_rule_of(law, example.primitive.bind()) or example.primitive.impl)
    return definition_source((getattr(subject, "_rules", None) or [subject])[-1])


def _rule_of(law: str, operation: Operation) -> Callable[..., Any] | None:
    """A custom function's last rule is its JVP rule or its backward function. Other calls have no rule of a user's."""
    primitive = operation.primitive
    if isinstance(primitive, FunctionCall):
        return (getattr(operation.params.get("callee"), "rules", None) or [None])[-1]
    return (primitive._transpose_rule if law == "transpose" else None) or primitive._jvp_rule


def _raised_by_rule(error: BaseException) -> Source | None:
    """The user's innermost line in the traceback, or the one that a refused rule's error names."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_library_frame(frame)]
    frames = [pair for pair in frames if not is_installed(pair[0].f_code.co_filename)] or frames
    if isinstance(error, RuleError):
        on_stack = {Source(frame.filename, frame.lineno or 0) for frame in traceback.extract_stack()}
        return None if error.source in on_stack or isinstance(error, MissingRuleError) else error.source
    return Source(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None


def _fails_alone(law: str, application: Application, example: Example) -> bool:
    operation = application.operation

    def alone(*operands: Any) -> Any:
        return operation.primitive(*operands, **operation.params)

    names = ["operand"] * len(application.operands)
    settings = dataclasses.replace(example.settings, wrt=None)
    alone_example = Example(alone, operation.primitive, application.operands, names, example.order, settings)
    return isinstance(judge(law, alone_example), Finding)
