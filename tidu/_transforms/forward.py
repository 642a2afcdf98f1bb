"""`jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tidu import _trees as tree
from tidu._tracing.array.operands import or_zeros
from tidu._tracing.record.boundary import require_callable, unflatten_results
from tidu._transforms.arguments import differentiated_call, primal_names, with_respect_to_all
from tidu._transforms.around_jit import Keeps, core_of
from tidu._transforms.tangents import differentiable_values, matching_values
from tidu.ad._forward import SupportedForwardMode
from tidu_rules.errors import TraceError
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.values import type_of


@with_user_traceback
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction `tangents`. With `has_aux`, the extra result comes third.

    >>> jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (np.float64(6.0), np.float64(3.0))
    """
    require_callable(fun, "jvp")
    if type(primals) not in (tuple, list) or type(tangents) not in (tuple, list):
        raise TraceError("jvp takes its primals and its tangents as tuples: jvp(f, (x,), (dx,)).")
    call = functools.partial(_jvp, fun, has_aux)
    if core := core_of(fun):
        call = core.under((jvp, has_aux), Keeps.NOTHING).compiled(call)  # type: ignore[assignment]
    return call(tuple(primals), tuple(tangents))


def _jvp(fun: Callable[..., Any], has_aux: bool, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, ...]:
    leaves, structure = tree.flatten(primals)
    values = differentiable_values("jvp", leaves, lambda: primal_names(fun, structure))
    directions = matching_values("tangent", tangents, structure, [type_of(value) for value in values])
    with SupportedForwardMode("jvp") as mode:
        inputs = list(map(mode.pair, values, directions))
        function = with_respect_to_all("jvp", fun)
        outputs, result_structure, aux = differentiated_call(function, primals, inputs, has_aux, mode)
    outputs, slopes = mode.split(outputs)
    tangents = list(map(mode.supports.release, or_zeros(slopes, list(map(type_of, outputs)))))
    pair = [unflatten_results(result_structure, x) for x in (outputs, tangents)]
    return (*pair, aux) if has_aux else tuple(pair)
