"""Reads the entries of a sparse matrix off its products with one vector for each colour."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tidu._tracing.array.operands import as_value, cast, or_zeros
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import vmap_values, with_batch
from tidu._transforms.custom.opaque import custom_linear
from tidu._transforms.sparsity.colouring import Colouring, coloured, count_of, symmetrically_coloured
from tidu._transforms.sparsity.detection import outline, pattern_of
from tidu.ad._forward import jvp_graph
from tidu.ad._support import SupportTracer
from tidu.ad._tape import Tape
from tidu_rules.caches import BoundedCache
from tidu_rules.higher_order import call_rules
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitives.gathers import gather
from tidu_rules.roles import ADJOINT
from tidu_rules.scope import SCOPE
from tidu_rules.subgraphs import dependents, nodes_within
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

_NAME = "sparse_jacobian"
_FOUND: BoundedCache[Hashable, Colouring | None] = BoundedCache(16)


def product_of(function: ArrayGraph) -> ArrayGraph:
    """The graph that multiplies a vector by the Jacobian of `function` with respect to its last input."""

    def times(*values: Value) -> list[Value]:
        *point, vector = values
        return or_zeros(jvp_graph(function, *point, *[None] * len(point[:-1]), vector)[1:], function.output_types)

    return trace(_NAME, times, [*function.input_types, function.input_types[-1]]).graph


def colouring_of(product: ArrayGraph, most_entries: int, is_symmetric: bool = False) -> Colouring | None:
    """`None` if the matrix may have over `most_entries`. It is found once for all products that share an outline."""
    if any(call_rules(operation).on_supports for operation in _linear_operations(product)):
        product = _inlined(product)
    operations = _linear_operations(product)
    by_columns = not any(map(_is_only_transposed, operations))
    by_rows = not by_columns or all(each.primitive._built_in or each.primitive._transpose_rule for each in operations)
    key = outline(product), most_entries, is_symmetric, by_columns, by_rows
    if (found := _FOUND.get(key, ...)) is not ...:
        return found
    if (pattern := pattern_of(product, most_entries)) is None:
        return _FOUND.keep(key, None)
    if is_symmetric and (pattern + pattern.T).nnz == pattern.nnz:  # a custom derivative need not leave it so
        return _FOUND.keep(key, symmetrically_coloured(pattern))
    return _FOUND.keep(key, coloured(pattern, by_columns, by_rows))


def _linear_operations(product: ArrayGraph) -> set[Operation]:
    """Those that the vector reaches, and all in their graphs."""
    reached = dependents(product, [id == product.inputs[-1] for id in product.inputs])
    nodes = [node for node in product.nodes if not reached.isdisjoint(node.outputs)]
    return {each.operation for node in nodes for each in (node, *nodes_within(node.operation))}


def _inlined(product: ArrayGraph) -> ArrayGraph:
    """With the steps of each backward function in its place, if those can be had."""

    def run(*values: Value) -> list[Value]:
        with SupportTracer(_NAME) as tracer:
            return list(map(tracer.release, replay(product, [*values[:-1], tracer.follow(values[-1])])))

    return trace(_NAME, run, product.input_types).graph


def _is_only_transposed(operation: Operation) -> bool:
    """Whether it stands for a VJP rule, or for a backward function that forward mode cannot use."""
    if operation.primitive is custom_linear:
        return operation.params["transposed"]
    return isinstance(origin := operation.params.get("of"), Operation) and origin.primitive._vjp_rule is not None


def entries_of(tape: Tape, vector: ArrayType, result: ArrayType, colouring: Colouring) -> TracedArray:
    """The Jacobian's entries, in the order of the pattern. `tape` is that of a function from `vector` to `result`."""
    products = [
        _products(tape.push_forward, colouring.columns, vector, result),
        _products(tape.pull_back, colouring.rows, result, vector),
    ]
    dtype = np.result_type(vector.dtype, result.dtype)
    laid_out = np.concatenate([part for part in products if part.size] or products, dtype=dtype)
    return gather(laid_out, colouring.places)


def _products(
    times: Callable[[Sequence[Value]], Sequence[Value | None]], colours: np.ndarray, given: ArrayType, found: ArrayType
) -> TracedArray:
    """The product with the indicator vector of each colour, laid end to end.

    The zeros of those vectors are structural, so an infinite slope spoils no entry but its own.
    """

    def product(is_member: Value) -> list[Value]:
        with SupportTracer(_NAME) as tracer, np.errstate(all="ignore"):
            SCOPE.get().role = ADJOINT  # type: ignore[union-attr]  # so that a loop may add its terms in place
            results = times([tracer.follow(cast(is_member, given.dtype), is_member)])
        return list(map(tracer.release, or_zeros(results, [found])))

    if not (count := count_of(colours)):
        return TracedArray(np.zeros(0, found.dtype))
    members = as_value(np.equal.outer(np.arange(count), colours))
    return TracedArray(with_batch(*vmap_values(product, [members], [True], count), [True], count)[0]).reshape(-1)
