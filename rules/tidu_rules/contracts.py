"""Checks that what a primitive's functions return is what they promised."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tidu_rules.errors import LinearityError, MissingRuleError, RuleError
from tidu_rules.source import Source, definition_source, raising_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Handle, Linear

_TEMPLATES = {
    "JVP": "def_jvp\n    def _(builder, primals, outputs, tangents):\n        return [...]  # one tangent per output",
    "transpose": "def_transpose\n    def _(builder, cotangents, inputs):\n        return [...]  # one per input",
}


def missing_rule(name: str, kind: str, why: str, source: Source | None = None) -> MissingRuleError:
    return MissingRuleError(
        f"{name} has no {kind} rule, and {why}. Add one:\n\n    @{name}.{_TEMPLATES[kind]}\n", source
    )


def require_function(rule: Any, name: str, method: str) -> None:
    if not callable(rule):
        raise RuleError(f"{name}.{method} takes a function, and was given {describe(rule)}.")


@contextmanager
def explaining_none(subject: str, derivatives: Sequence[Any], inputs: Sequence[Any] = ()) -> Iterator[None]:
    """Says where the `None` came from, if a rule computes with one."""
    try:
        yield
    except (TypeError, AttributeError, ValueError) as error:
        if not any(sign in str(error) for sign in ("NoneType", "given None", "dtype object", "dtype('O')")):
            raise
        source = raising_source(error)
        if any(derivative is None for derivative in derivatives):
            message = f"{subject} computes with None, which stands for a derivative that is zero. Leave that term out."
            raise RuleError(message, source) from None
        if any(isinstance(x, Linear) for x in inputs):
            message = f"{subject} uses a Linear input as data: it has no value, so its as_residual_value() is None."
            raise LinearityError(message, source) from None
        raise


def check_results(
    subject: str, rule: Callable[..., Any] | None, results: Any, expected: Sequence[ArrayType | None], noun: str
) -> list[Any]:
    """`results` as a list with an array or `None` for each of `expected`. Where that is `None`, so must they be."""

    def refuse(problem: str) -> RuleError:
        return RuleError(f"{subject} {problem}.", definition_source(rule))

    if type(results) not in (list, tuple):
        raise refuse(f"must return a list with one entry for each {noun}, not {describe(results)}")
    if len(results) != len(expected):
        raise refuse(f"returned {len(results)} values, and must return {len(expected)}: one for each {noun}")
    for position, (result, wanted) in enumerate(zip(results, expected)):
        if result is None:
            continue
        if wanted is None:
            raise refuse(f"must return None for {noun} {position}, which takes no derivative here")
        if not isinstance(result, Handle | np.ndarray | np.generic | int | float | complex):
            raise refuse(f"returned {describe(result)} for {noun} {position}, which is {wanted}")
        if type(result) in (int, float) and result == 0:
            continue
        if _type_of(result) is not wanted:
            raise refuse(f"returned {_type_of(result)} for {noun} {position}, which is {wanted}")
    return list(results)


def check_masked_results(
    subject: str, rule: Callable[..., Any], returned: Any, inputs: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """What a masked transpose rule returned, as a cotangent and a mask for each input."""
    if type(returned) not in (list, tuple) or len(returned) != 2:
        raise RuleError(f"{subject} must return a pair of lists: cotangents and masks.", definition_source(rule))
    types = [x.type if isinstance(x, Linear) else None for x in inputs]
    cotangents = check_results(subject, rule, returned[0], types, "input")
    return cotangents, check_results(subject, rule, returned[1], [t and t.with_dtype(bool) for t in types], "mask")


def _type_of(array: Any) -> ArrayType:
    array = array if isinstance(array, Handle) else np.asarray(array)
    return ArrayType(array.shape, array.dtype)


def describe(value: Any) -> str:
    return (
        "an array"
        if isinstance(value, Handle | np.ndarray)
        else "None"
        if value is None
        else f"a {type(value).__name__}"
    )
