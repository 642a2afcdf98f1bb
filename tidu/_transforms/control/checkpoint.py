"""`checkpoint`: a function whose intermediate values reverse mode computes again, rather than keeping them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from tidu import _trees as tree
from tidu._tracing.array.operands import as_values, reshape
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.boundary import flatten_values, kinds_in, read_only, transformed, unflatten_results
from tidu._tracing.record.replay import as_python, replay
from tidu._transforms.control.calls import BodyCall
from tidu._transforms.control.control import sample_graph
from tidu._transforms.control.scan import apply_scan, scan_values
from tidu._transforms.staging.entry import run_staged
from tidu_rules.builder import apply
from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitives.shapes import concatenate
from tidu_rules.primitives.slices import Span, slice_, span_along
from tidu_rules.sizes import Dim
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, Value

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The identity, opaque to a compiler. Work behind it is not merged with the same work before it, and waits for all of
# its operands. It appears only once a graph is lowered.
barrier = BuiltIn("barrier", lambda *operands: operands, lambda *types: types, [sample((2,), (3,))])
barrier.def_linearity(lambda active: range(len(active)))
barrier.def_jvp(lambda builder, primals, outputs, tangents: tangents)
barrier.def_transpose(lambda builder, cts, inputs: [c if isinstance(x, Linear) else None for c, x in zip(cts, inputs)])
barrier.def_batch(lambda values, axes: (list(barrier(*values)), axes))

_SAMPLE_BODY = sample_graph(lambda a, b: [a * b * b, a + b], ArrayType((2,), float), ArrayType((2,), float))

checkpoint_call = BodyCall(
    "checkpoint",
    lambda *, body, repeats: as_python(body),
    [sample((2,), (2,), kinds="f", body=_SAMPLE_BODY, repeats=repeats) for repeats in (False, True)],
    repeats=True,
)


@checkpoint_call.def_lowering
def _(*operands: Any, body: ArrayGraph, repeats: bool) -> tuple[Any, ...]:
    return tuple(as_arrays(replay(body, as_values(barrier(*operands) if repeats and operands else operands))))


def checkpoint(
    fun: Callable[Arguments, Result], *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()
) -> Callable[Arguments, Result]:
    """`fun`, with a gradient that keeps only its arguments, and computes the values inside it again.

    Like a loop body, `fun` cannot branch in Python on what is traced. Arguments that are not traced reach it as they
    are, so `static_argnums` is never needed; it and `prevent_cse` are accepted for code written for JAX.

    >>> import numpy as np, tidu
    >>> tidu.grad(checkpoint(lambda x: np.sin(np.sin(x))))(0.0)
    np.float64(1.0)
    """

    @transformed(checkpoint, fun)
    def call(*arguments: Any, **keywords: Any) -> Any:
        seen: list[Any] = []

        def body() -> list[Value]:
            positional, named = tree.map(read_only, (arguments, keywords))
            result = run_staged(fun, positional, named)
            outputs, structure = flatten_values(result, "the result of a function under checkpoint")
            seen[:] = structure, kinds_in(result)
            return outputs

        outputs = checkpoint_call.call((), body, (), repeats=False)
        structure, kinds = seen
        return unflatten_results(structure, outputs, kinds)

    return call


def checkpointed_scan(
    body: ArrayGraph,
    constants: Sequence[Value],
    carry: Sequence[Value],
    xs: Sequence[Value],
    length: Dim,
    reverse: bool,
) -> list[Value]:
    """A scan over about √n checkpointed blocks of √n steps, and a short one over the steps that are left.

    Reverse mode then holds one carry for each block, and the residuals of one block at a time. A symbolic length has no
    square root, so there each step is a block.
    """
    count = len(carry)
    steps = math.isqrt(max(length, 1)) if type(length) is int else 1
    blocks = length // steps

    def run(n: Dim, *given: Value) -> list[Value]:
        return apply_scan(body, constants, given[:count], given[count:], n, reverse)

    def block(start: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        results = checkpoint_call.call((), lambda *given: run(steps, *given), [*start, *rows], repeats=False)
        return results[:count], results[count:]

    def rows_from(start: Dim, n: Dim) -> list[Value]:
        return [
            x if n == length else apply(slice_.bind(index=span_along(x.shape, 0, Span(start, n))), [x])[0] for x in xs
        ]

    covered = blocks * steps
    left = length - covered
    rows = [reshape(x, (blocks, steps, *x.shape[1:])) for x in rows_from(left if reverse else 0, covered)]
    carry, ys = scan_values(block, carry, rows, blocks, reverse)
    ys = [reshape(y, (covered, *y.shape[2:])) for y in ys]
    if left == 0:
        return [*carry, *ys]
    rest = run(left, *carry, *rows_from(0 if reverse else covered, left))
    pairs = zip(rest[count:], ys) if reverse else zip(ys, rest[count:])
    return [*rest[:count], *[apply(concatenate.bind(axis=0), pair)[0] for pair in pairs]]
