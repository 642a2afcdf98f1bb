"""Reverse mode from a VJP rule. The JVP applies a linear map that nothing can compute, whose transpose is the rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tidu_rules.contracts import check_results
from tidu_rules.derived_rules import as_list, with_zeros, written_at
from tidu_rules.errors import MissingRuleError
from tidu_rules.outside_code import with_params
from tidu_rules.partitions import presence, present, spread
from tidu_rules.source import definition_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, type_of

if TYPE_CHECKING:
    from tidu_rules.operation import Operation
    from tidu_rules.primitive import Primitive


def jvp_from_vjp(primitive: Primitive, rule: Callable[..., Any], new: type[Primitive]) -> Callable[..., Any]:
    """Two new primitives serve it. Both take the primals and the outputs of the operation `of`, and then derivatives.

    `active` marks the primals that have a derivative. `floats` marks the outputs that do.
    """
    name, elementwise = primitive.name, primitive.elementwise

    def refuse(*_: Any, **params: Any) -> NoReturn:
        raise MissingRuleError(
            f"{name} has only a VJP rule, which gives first derivatives in reverse mode. Forward mode and higher "
            f"orders need {name}.def_jvp in its place.",
            definition_source(rule),
        )

    def tangent_types(*types: ArrayType, of: Operation, active: Sequence[bool], floats: Sequence[bool]) -> Any:
        return tuple(type for type, flag in zip(types[len(active) :], floats) if flag)

    def cotangent_types(*types: ArrayType, of: Operation, active: Sequence[bool], floats: Sequence[bool]) -> Any:
        return tuple(type for type, flag in zip(types, active) if flag)

    def run_rule(*arrays: Any, of: Operation, active: Sequence[bool], floats: Sequence[bool]) -> tuple[Any, ...]:
        count, known = len(active), len(active) + len(floats)
        primals, outputs, cotangents = arrays[:count], arrays[count:known], spread(arrays[known:], floats)
        types = [type_of(x) if flag else None for x, flag in zip(primals, active)]
        results = with_params(primitive, rule, of.params)(list(primals), list(outputs), cotangents)
        if count == 1 and type(results) not in (list, tuple):
            results = [results]
        if type(results) in (list, tuple) and len(results) == count:
            results = [result if flag else None for result, flag in zip(results, active)]
        results = check_results(f"the VJP rule of {name}", rule, results, types, "input")
        return tuple(
            np.full(t.shape, 0 if y is None else y, t.dtype) if _is_number(y) else y
            for y, t in zip(results, types)
            if t
        )

    def in_the_derivatives(moving: Sequence[bool], *, of: Any, active: Any, floats: Any) -> Sequence[int] | None:
        known = len(active) + len(floats)
        return None if any(moving[:known]) else range(known, len(moving))

    options = {"elementwise": elementwise, "copies": primitive.copies}
    pushforward = new(f"{name}_jvp", refuse, tangent_types, **options)
    pullback = new(f"{name}_vjp", written_at(rule, run_rule), cotangent_types, **options)
    for each in (pushforward, pullback):
        each.def_linearity(in_the_derivatives)
        each.def_jvp(refuse)
    pullback.def_transpose(refuse)

    @pushforward.def_masked_transpose
    def _(builder: Any, cotangents: Any, masks: Any, inputs: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        known = len(params["active"]) + len(params["floats"])
        types = tangent_types(*[x.type for x in inputs], **params)
        results = pullback(*[x.primal for x in inputs[:known]], *with_zeros(builder, cotangents, types), **params)
        used = None
        masks = [mask for mask, cotangent in zip(masks, cotangents) if cotangent is not None]
        if elementwise and all(presence(masks)) and len({x.type.shape for x in inputs}) == 1:
            used = np.any(np.stack(masks), axis=0) if len(masks) > 1 else masks[0]
            results = [np.where(used, result, 0) for result in results]
        is_linear = [isinstance(x, Linear) for x in inputs[known:]]
        return (
            [*[None] * known, *[result if flag else None for result, flag in zip(results, is_linear)]],
            [*[None] * known, *[used if flag else None for flag in is_linear]],
        )

    def jvp(builder: Any, primals: Any, outputs: Any, tangents: Any, /, **params: Any) -> list[Any]:
        active, floats = tuple(presence(tangents)), tuple(y.dtype.kind in "fc" for y in outputs)
        operation = primitive.bind(**params)
        results = pushforward(*primals, *outputs, *present(tangents), of=operation, active=active, floats=floats)
        return spread(as_list(results), floats)

    return written_at(rule, jvp)


def _is_number(result: Any) -> bool:
    return result is None or type(result) in (int, float, complex)
