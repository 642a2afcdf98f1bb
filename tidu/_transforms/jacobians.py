"""Whole Jacobians and Hessians: a derivative, mapped over the unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec

from tidu import _trees as tree
from tidu._tracing.array import operands
from tidu._tracing.array.operands import or_zeros
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import as_result
from tidu._transforms.arguments import differentiated_call, with_respect_to
from tidu._transforms.around_jit import transformed_whole
from tidu._transforms.batcher import BatchedValue, Batcher, move_axis
from tidu._transforms.forward import jvp
from tidu._transforms.reverse import grad, run_on_tape
from tidu._transforms.tangents import differentiable_values
from tidu.ad._forward import ForwardMode
from tidu.ad._support import SupportedValue, SupportTracer
from tidu_rules.builder import apply
from tidu_rules.errors import TraceError
from tidu_rules.primitives.conversion import conjugate
from tidu_rules.primitives.sources import iota
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")
Blocks = Callable[[Value], list[Value]]


@contextmanager
def _unit_vectors(name: str, types: Sequence[ArrayType]) -> Iterator[tuple[list[Value], Blocks]]:
    """All the unit vectors of arrays of `types`, as one batch.

    Also a function from a value computed from them to its blocks: one for each of `types`, whose axes lead.
    """
    starts: list[Any] = [0]
    for type in types:
        starts.append(starts[-1] + type.size)
    positions = TracedArray(apply(iota.bind(size=starts[-1]), ())[0])
    spans = [slice(start, stop) for start, stop in zip(starts, starts[1:])]  # noqa: RUF007
    ones = [
        operands.reshape((positions[:, None] == positions[span])._read(), (starts[-1], *type.shape))
        for type, span in zip(types, spans)
    ]
    with Batcher(starts[-1]) as batcher, SupportTracer(name) as tracer:

        def blocks(value: Value) -> list[Value]:
            batch = TracedArray(batcher.whole_batch(tracer.release(value)))
            return [operands.reshape(batch[s]._read(), (*t.shape, *value.shape)) for t, s in zip(types, spans)]

        supports = [BatchedValue(batcher, one) for one in ones]
        yield [SupportedValue(tracer, operands.cast(s, t.dtype), s) for s, t in zip(supports, types)], blocks


def _require_kinds(name: str, holomorphic: bool, seeded: Sequence[Any], other: Sequence[Any], side: str) -> None:
    """A unit vector along the real axis tells the whole derivative only of a holomorphic function."""
    if holomorphic and any(x.dtype.kind != "c" for x in (*seeded, *other)):
        raise TraceError(f"{name} with holomorphic=True needs complex arguments and results.")
    for x in () if holomorphic else seeded:
        if x.dtype.kind != "f":
            remedy = "Pass holomorphic=True, or split it into .real and .imag." if x.dtype.kind == "c" else ""
            raise TraceError(f"{name} needs real floating-point {side}, and one is {x.dtype}. {remedy}".strip())


def _nested(argnums: Any, outer: Any, inner: Any, rows: Sequence[Sequence[Value]]) -> Any:
    """The tree of results, with a tree of the arguments in place of each leaf."""
    trees = [tree.unflatten(inner, map(as_result, row)) for row in rows]
    return tree.unflatten(outer, trees if isinstance(argnums, tuple | list | range) else [t[0] for t in trees])


def jacfwd(
    fun: Callable[Arguments, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[Arguments, Any]:
    """The Jacobian of `fun` by forward mode, which suits few inputs. A block has the result's axes, then the input's.

    >>> import numpy as np
    >>> jacfwd(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @transformed_whole(jacfwd, fun, argnums, has_aux, holomorphic)
    def call(*arguments: Any, **keywords: Any) -> Any:
        function, primals = with_respect_to("jacfwd", fun, argnums, arguments, keywords)
        leaves, structure = tree.flatten(primals)
        values = differentiable_values("jacfwd", leaves)
        with _unit_vectors("jacfwd", list(map(type_of, values))) as (units, blocks):
            with ForwardMode("jacfwd") as mode:
                inputs = list(map(mode.pair, values, units))
                outputs, result_structure, aux = differentiated_call(function, primals, inputs, has_aux, mode)
            _require_kinds("jacfwd", holomorphic, values, outputs, "arguments")
            tangents = or_zeros(mode.split(outputs)[1], list(map(type_of, outputs)))
            rows = [[_rotated(block, x.ndim) for block, x in zip(blocks(t), values)] for t in tangents]
        jacobian = _nested(argnums, result_structure, structure, rows)
        return (jacobian, aux) if has_aux else jacobian

    return call


def _rotated(block: Value, count: int) -> Value:
    """`block` with its first `count` axes last."""
    for _ in range(count):
        block = move_axis(block, 0, block.ndim - 1)
    return block


def jacrev(
    fun: Callable[Arguments, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[Arguments, Any]:
    """The Jacobian of `fun` by reverse mode, which suits few results. It is laid out as that of `jacfwd`.

    >>> import numpy as np
    >>> jacrev(np.sqrt)(np.array([0.0, 4.0]))
    array([[ inf, 0.  ],
           [0.  , 0.25]])
    """

    @transformed_whole(jacrev, fun, argnums, has_aux, holomorphic)
    def call(*arguments: Any, **keywords: Any) -> Any:
        taped = run_on_tape("jacrev", *with_respect_to("jacrev", fun, argnums, arguments, keywords), has_aux)
        _require_kinds("jacrev", holomorphic, taped.outputs, taped.input_types, "results")
        with _unit_vectors("jacrev", list(map(type_of, taped.outputs))) as (units, blocks):
            cotangents = or_zeros(taped.tape.pull_back(units, consume=True), taped.input_types)
            columns = [blocks(apply(conjugate.bind(), [c])[0] if holomorphic else c) for c in cotangents]
        rows = [[column[position] for column in columns] for position in range(len(taped.outputs))]
        jacobian = _nested(argnums, taped.output_structure, taped.input_structure, rows)
        return (jacobian, taped.aux) if has_aux else jacobian

    return call


def hessian(
    fun: Callable[Arguments, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[Arguments, Any]:
    """The second derivatives of `fun`, by forward mode over reverse mode.

    >>> import numpy as np
    >>> hessian(lambda x: x[0] * x[1] ** 2)(np.array([2.0, 3.0]))
    array([[0., 6.],
           [6., 4.]])
    """
    decorate = transformed_whole(hessian, fun, argnums, has_aux, holomorphic)
    return decorate(jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic))


@with_user_traceback
def hvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `fun` at `primals` times `tangents`, without forming it.

    Both are tuples, as for `jvp`. The result is like the one argument, or a tuple if there are several.

    >>> import numpy as np
    >>> hvp(lambda x: np.sum(x**3), (np.array([1.0, 2.0]),), (np.array([1.0, 0.5]),))
    array([6., 6.])
    """
    if type(primals) not in (tuple, list) or type(tangents) not in (tuple, list):
        raise TraceError("hvp takes its primals and its tangents as tuples: hvp(f, (x,), (v,)).")
    return jvp(grad(fun, 0 if len(primals) == 1 else tuple(range(len(primals)))), primals, tangents)[1]
