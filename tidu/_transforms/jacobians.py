"""Whole Jacobians and Hessians: a derivative, mapped over the unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, ParamSpec

from tidu import _trees as tree
from tidu._tracing.array import operands
from tidu._tracing.array.operands import or_zeros
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import as_result
from tidu._transforms.arguments import differentiated_call, primal_names, with_respect_to
from tidu._transforms.around_jit import transformed_whole
from tidu._transforms.batcher import BatchedValue, Batcher, move_axis
from tidu._transforms.chunks import in_chunks, is_chunked, require_chunk_size
from tidu._transforms.forward import jvp
from tidu._transforms.reverse import grad, run_on_tape
from tidu._transforms.tangents import differentiable_values
from tidu.ad._forward import ForwardMode
from tidu.ad._support import SupportedValue, SupportTracer
from tidu_rules.builder import apply
from tidu_rules.errors import TraceError
from tidu_rules.primitives.conversion import conjugate
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import Dim
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")


def _on_unit_vectors(
    name: str, linear: Callable[[list[Value]], Sequence[Value]], types: Sequence[ArrayType], chunk_size: int | None
) -> list[list[Value]]:
    """`linear`, mapped over all the unit vectors of arrays of `types`.

    Each of its results gives a list of blocks: one for each of `types`, whose axes lead.
    """
    starts = list(accumulate((type.size for type in types), initial=0))
    spans = [slice(start, stop) for start, stop in pairwise(starts)]
    positions = TracedArray(apply(iota.bind(size=starts[-1]), ())[0])

    def on_chunk(count: Dim, chosen: Value) -> list[Value]:
        ones = [
            operands.reshape((TracedArray(chosen)[:, None] == positions[span])._read(), (count, *type.shape))
            for type, span in zip(types, spans)
        ]
        with Batcher(count) as batcher, SupportTracer(name) as tracer:
            supports = [BatchedValue(batcher, one) for one in ones]
            units: list[Value] = [SupportedValue(tracer, operands.cast(s, t.dtype), s) for s, t in zip(supports, types)]
            return [batcher.whole_batch(tracer.release(value)) for value in linear(units)]

    return [
        [operands.reshape(TracedArray(batch)[s]._read(), (*t.shape, *batch.shape[1:])) for t, s in zip(types, spans)]
        for batch in in_chunks(on_chunk, [positions._read()], starts[-1], chunk_size)
    ]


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
    fun: Callable[Arguments, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """The Jacobian of `fun` by forward mode, which suits few inputs. A block has the result's axes, then the input's.

    With `chunk_size`, `fun` runs once, and its derivative is applied to at most so many columns at a time.

    >>> import numpy as np
    >>> jacfwd(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    require_chunk_size(chunk_size)

    @transformed_whole(jacfwd, fun, argnums, has_aux, holomorphic, chunk_size)
    def call(*arguments: Any, **keywords: Any) -> Any:
        function, primals = with_respect_to("jacfwd", fun, argnums, arguments, keywords)
        leaves, structure = tree.flatten(primals)
        values = differentiable_values("jacfwd", leaves, lambda: primal_names(function, structure))
        types = list(map(type_of, values))
        outputs: list[Value] = []
        tape = result_structure = aux = None
        if is_chunked(sum(type.size for type in types), chunk_size):  # a tape serves every chunk from one run
            tape, _, _, outputs, result_structure, aux = run_on_tape("jacfwd", function, primals, has_aux)

        def push_forward(units: list[Value]) -> list[Value]:
            nonlocal outputs, result_structure, aux
            if tape is not None:
                tangents = tape.push_forward(units)
            else:
                with ForwardMode("jacfwd") as mode:
                    inputs = list(map(mode.pair, values, units))
                    outputs, result_structure, aux = differentiated_call(function, primals, inputs, has_aux, mode)
                tangents = mode.split(outputs)[1]
            _require_kinds("jacfwd", holomorphic, values, outputs, "arguments")
            return or_zeros(tangents, list(map(type_of, outputs)))

        results = _on_unit_vectors("jacfwd", push_forward, types, chunk_size)
        rows = [[_rotated(block, x.ndim) for block, x in zip(blocks, values)] for blocks in results]
        jacobian = _nested(argnums, result_structure, structure, rows)
        return (jacobian, aux) if has_aux else jacobian

    return call


def _rotated(block: Value, count: int) -> Value:
    """`block` with its first `count` axes last."""
    for _ in range(count):
        block = move_axis(block, 0, block.ndim - 1)
    return block


def jacrev(
    fun: Callable[Arguments, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """The Jacobian of `fun` by reverse mode, which suits few results. It is laid out as that of `jacfwd`.

    With `chunk_size`, at most so many rows are computed at a time.

    >>> import numpy as np
    >>> jacrev(np.sqrt)(np.array([0.0, 4.0]))
    array([[ inf, 0.  ],
           [0.  , 0.25]])
    """
    require_chunk_size(chunk_size)

    @transformed_whole(jacrev, fun, argnums, has_aux, holomorphic, chunk_size)
    def call(*arguments: Any, **keywords: Any) -> Any:
        taped = run_on_tape("jacrev", *with_respect_to("jacrev", fun, argnums, arguments, keywords), has_aux)
        _require_kinds("jacrev", holomorphic, taped.outputs, taped.input_types, "results")
        types = list(map(type_of, taped.outputs))
        is_one_pass = not is_chunked(sum(type.size for type in types), chunk_size)

        def pull_back(units: list[Value]) -> list[Value]:
            cotangents = or_zeros(taped.tape.pull_back(units, consume=is_one_pass), taped.input_types)
            return [apply(conjugate.bind(), [c])[0] if holomorphic else c for c in cotangents]

        columns = _on_unit_vectors("jacrev", pull_back, types, chunk_size)
        rows = [[column[position] for column in columns] for position in range(len(taped.outputs))]
        jacobian = _nested(argnums, taped.output_structure, taped.input_structure, rows)
        return (jacobian, taped.aux) if has_aux else jacobian

    return call


def hessian(
    fun: Callable[Arguments, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """The second derivatives of `fun`, by forward mode over reverse mode, for at most `chunk_size` columns at a time.

    >>> import numpy as np
    >>> hessian(lambda x: x[0] * x[1] ** 2)(np.array([2.0, 3.0]))
    array([[0., 6.],
           [6., 4.]])
    """
    options = argnums, has_aux, holomorphic, chunk_size
    return transformed_whole(hessian, fun, *options)(jacfwd(jacrev(fun, *options), *options))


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
