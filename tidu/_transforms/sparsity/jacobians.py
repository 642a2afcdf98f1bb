"""`sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ParamSpec

import numpy as np
from scipy import sparse

from tidu import _trees as tree
from tidu._tracing.array.operands import as_value, cast, or_zeros
from tidu._tracing.record.boundary import as_argument, as_result, flatten_values, kind_of, value_of
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.arguments import primal_names, with_respect_to
from tidu._transforms.around_jit import Keeps, transformed_whole
from tidu._transforms.calls import Flat
from tidu._transforms.control.root import as_vector, from_vector
from tidu._transforms.sparsity.compression import colouring_of, entries_of, product_of
from tidu._transforms.staging.entry import run_staged, with_loops_staged
from tidu._transforms.tangents import differentiable_values
from tidu.ad._tape import linearize_values
from tidu_rules.errors import Error, ShapeError, TraceError
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")

_MOST_ENTRIES = 1 << 29  # which take over 10 GB with their indices and places


def sparse_jacobian(
    f: Callable[Arguments, Any], argnums: int | Sequence[int] = 0
) -> Callable[Arguments, sparse.csr_array]:
    """The Jacobian of `f` as a `csr_array`, with a row for each entry of the result and a column for each of the input.

    Trees, and several `argnums`, are flattened leaf by leaf. The pattern is found from the graph of `f`, and holds at
    every point, so an entry may be stored although it is zero here.

    >>> jacobian = sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0]))
    >>> jacobian.nnz, jacobian.toarray().tolist()
    (4, [[2.0, 1.0, 0.0], [0.0, 3.0, 2.0]])
    """

    @transformed_whole(sparse_jacobian, f, argnums, keeps=Keeps.POSITIONS)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return _matrix("sparse_jacobian", *_on_vectors("sparse_jacobian", f, argnums, arguments, keywords))

    return call


def sparse_hessian(
    f: Callable[Arguments, Any], argnums: int | Sequence[int] = 0
) -> Callable[Arguments, sparse.csr_array]:
    """The second derivatives of the scalar `f` as a `csr_array`, over the entries of the input, in both triangles.

    >>> hessian = sparse_hessian(lambda x: x[0] * x[1] + x[2] ** 2)(np.ones(3))
    >>> hessian.nnz, hessian.toarray().tolist()
    (3, [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 2.0]])
    """

    @transformed_whole(sparse_hessian, f, argnums, keeps=Keeps.POSITIONS)
    def call(*arguments: Any, **keywords: Any) -> Any:
        function, values = _on_vectors("sparse_hessian", f, argnums, arguments, keywords)
        return _matrix("sparse_hessian", partial(_gradient, function), values, is_symmetric=True)

    return call


def _on_vectors(
    name: str, f: Callable[..., Any], argnums: int | Sequence[int], arguments: Any, keywords: Any
) -> tuple[Flat, list[Value]]:
    """`f` as a function that gives one vector, and its inputs, of which the last is a vector of those at `argnums`.

    The others are the arguments that are floats, such as a time or multipliers, so that these do not steer the pattern.
    """
    of_primals, primals = with_respect_to(name, f, argnums, arguments, keywords)
    leaves, structure = tree.flatten(primals)
    point = _require_real(
        name, "arguments", differentiable_values(name, leaves, lambda: primal_names(of_primals, structure))
    )
    floats = {place: x for place, x in (*enumerate(arguments), *keywords.items()) if _is_float(x)}

    def function(*values: Value) -> list[Value]:
        given = {place: as_argument(value, kind_of(x)) for (place, x), value in zip(floats.items(), values)}
        positional = tuple(given.get(position, x) for position, x in enumerate(arguments))
        of_chosen, _ = with_respect_to(name, f, argnums, positional, {k: given.get(k, x) for k, x in keywords.items()})
        chosen = map(as_argument, from_vector(values[-1], list(map(type_of, point))), map(kind_of, leaves))
        result = run_staged(of_chosen, tree.unflatten(structure, chosen))
        outputs = _require_real(name, "results", flatten_values(result, f"the result of a function under {name}")[0])
        return [_joined(outputs)]

    return function, [*[value_of(x, f"the arguments of {name}") for x in floats.values()], _joined(point)]


def _is_float(argument: Any) -> bool:
    is_array = type(argument) is np.ndarray or isinstance(argument, np.generic)
    return type(argument) is float or (is_array and argument.dtype.kind == "f")


def _require_real(name: str, role: str, values: list[Value]) -> list[Value]:
    for type in map(type_of, values):
        if type.dtype.kind == "c":
            raise TraceError(f"{name} needs real {role}, and one is {type}. Split it into .real and .imag.")
        if type.symbolic:
            raise TraceError(f"{name} needs {role} of known sizes, and one is {type}. Leave out jit's shapes=.")
    return values


def _joined(values: Sequence[Value]) -> Value:
    vector = as_vector(values) if values else np.zeros(0)
    return vector if vector.dtype.kind == "f" else cast(vector, np.dtype(float))


def _gradient(function: Flat, *values: Value) -> list[Value]:
    (loss,), tape = linearize_values("sparse_hessian", partial(function, *values[:-1]), values[-1:])
    if loss.shape != (1,):
        raise ShapeError(
            f"sparse_hessian needs a function that returns one number, and this one returns {loss.shape[0]}. Sum them, "
            "each with its multiplier."
        )
    return or_zeros(tape.pull_back([np.ones(1, loss.dtype)], consume=True), [type_of(values[-1])])


def _matrix(name: str, function: Flat, values: Sequence[Value], is_symmetric: bool = False) -> Any:
    """The Jacobian in the last of `values`. Where a graph cannot hold `function`, the pattern is that of this point."""
    *others, point = values
    product = None
    with contextlib.suppress(Exception):  # code that needs values fails in any way it likes; a true fault recurs below
        (graph, captured), _ = with_loops_staged(lambda: record(name, function, list(map(type_of, values))), False)
        product, function = product_of(graph), lambda *given: replay(graph, [*captured, *given])
    (result,), tape = linearize_values(name, partial(function, *others), [point])
    types = type_of(point), type_of(result)
    if product is None:
        product = trace(name, lambda vector: or_zeros(tape.push_forward([vector]), types[1:]), types[:1]).graph
    if (colouring := colouring_of(product, _MOST_ENTRIES, is_symmetric)) is None:
        raise Error(
            f"{name} finds no sparse pattern: this {result.shape[0]:,} × {point.shape[0]:,} matrix may have over "
            f"{_MOST_ENTRIES:,} entries. Use its products, from tidu.jvp or tidu.hvp."
        )
    return tree.unflatten(tree.structure(colouring.pattern), [as_result(as_value(entries_of(tape, *types, colouring)))])
