"""`grad` and its relatives: run the function on a tape, then walk the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.operands import or_zeros, zeros
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import (
    as_argument,
    as_result,
    flatten_values,
    kind_of,
    require_callable,
    unflatten_results,
    value_of,
)
from tidu._tracing.record.edits import Watch, carry_out
from tidu._tracing.record.replay import replay
from tidu._transforms.arguments import (
    differentiated_call,
    primal_names,
    release_aux,
    run_write_protected,
    with_respect_to,
    with_respect_to_all,
    write_protected,
)
from tidu._transforms.around_jit import transformed_whole
from tidu._transforms.tangents import differentiable_values, matching_values
from tidu.ad._derivative import Derivative
from tidu.ad._shortcuts import OutermostTape
from tidu.ad._support import SupportTracer
from tidu.ad._tape import Tape
from tidu.ad._transposition import WHOLE, ZERO
from tidu_rules.builder import apply
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import conversion
from tidu_rules.scope import SCOPE
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_FLOATS = frozenset(map(np.dtype, "fd"))


class Taped(NamedTuple):
    """A finished forward pass."""

    tape: Tape
    input_types: list[ArrayType]
    input_structure: Any
    outputs: list[Value]
    output_structure: Any
    aux: Any

    @property
    def result(self) -> Any:
        return unflatten_results(self.output_structure, self.outputs)

    @with_user_traceback
    def push_forward(self, *tangents: Any) -> Any:
        values = matching_values("tangent", tangents, self.input_structure, self.input_types)
        with SupportTracer("linearize") as tracer:
            slopes = self.tape.push_forward([x if x is None else tracer.follow(x) for x in values])
        results = or_zeros(slopes, list(map(type_of, self.outputs)))
        return unflatten_results(self.output_structure, list(map(tracer.release, results)))

    @with_user_traceback
    def pull_back(self, cotangent: Any) -> tuple[Any, ...]:
        values = matching_values("cotangent", cotangent, self.output_structure, list(map(type_of, self.outputs)))
        return unflatten_results(self.input_structure, or_zeros(self.tape.pull_back(values), self.input_types))


def run_on_tape(name: str, function: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool) -> Taped:
    leaves, structure = tree.flatten(primals)
    values = differentiable_values(name, leaves, lambda: primal_names(function, structure))
    with (OutermostTape if SCOPE.get() is None else Tape)(name) as tape:
        inputs = [tape.add_input(value) for value in values]
        outputs, output_structure, aux = differentiated_call(function, primals, inputs, has_aux, tape)
        return Taped(tape, [x.type for x in inputs], structure, tape.finish(outputs), output_structure, aux)


@with_user_traceback
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and the function from a cotangent of that to a tuple of cotangents of the primals.

    >>> value, pull_back = vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> pull_back(1.0)
    (np.float64(3.0), np.float64(2.0))
    """
    taped = run_on_tape("vjp", with_respect_to_all("vjp", fun), primals, has_aux)
    return (taped.result, taped.pull_back, taped.aux) if has_aux else (taped.result, taped.pull_back)


@with_user_traceback
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative there as a linear function, which does not run `fun` again.

    >>> value, derivative = linearize(np.exp, 0.0)
    >>> derivative(2.0)
    np.float64(2.0)
    """
    taped = run_on_tape("linearize", with_respect_to_all("linearize", fun), primals, has_aux)
    return (taped.result, taped.push_forward, taped.aux) if has_aux else (taped.result, taped.push_forward)


def _run_on_arrays(name: str, function: Any, position: int, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The fields of `Taped` for the commonest call: the outermost, by one argument that holds only arrays of floats.

    On a small function `with_respect_to` and `run_on_tape`, which serve any call, would take a tenth of the time.
    """
    leaves, structure = tree.flatten(arguments[position])
    for leaf in leaves:
        if type(leaf) is not np.ndarray or not leaf.ndim or leaf.dtype not in _FLOATS:
            return None
    with OutermostTape(name) as tape:
        types, arrays = [], []
        for leaf in leaves:
            value = tape.add_input(leaf.copy())
            types.append(value.type)
            arrays.append(as_argument(value))
        merged = list(map(write_protected, arguments))
        merged[position] = structure.unflatten(arrays)
        watch = Watch(merged[position])
        result = run_write_protected(function, merged)
        edits, new = watch.edits()
        if edits:
            carry_out(arguments[position], edits, release_aux(new, tape))
        outputs, output_structure = flatten_values(result, f"the result of a function under {name}")
        return tape, types, structure, tape.finish(outputs), output_structure, None


def _value_and_gradient(name: str, function: Any, argnums: Any, has_aux: bool, arguments: Any, keywords: Any) -> Any:
    is_common = type(argnums) is int and 0 <= argnums < len(arguments) and not (has_aux or keywords or SCOPE.get())
    quick = _run_on_arrays(name, function, argnums, arguments) if is_common else None
    tape, types, structure, outputs, output_structure, aux = quick or run_on_tape(
        name, *with_respect_to(name, function, argnums, arguments, keywords), has_aux
    )
    if not output_structure.is_leaf() or outputs[0].ndim:
        given = tree.unflatten(output_structure, list(map(type_of, outputs)))
        raise ShapeError(
            f"{name} needs a function that returns one scalar, and this one returns {given}. Sum the result, use "
            "tidu.jacrev for all its derivatives, or pass has_aux=True for a pair."
        )
    (loss,) = outputs
    if loss.dtype.kind != "f":
        remedy = "Take its .real or its abs()." if loss.dtype.kind == "c" else "An integer has no derivative."
        raise TraceError(
            f"{name} needs a function that returns a real number, and this one returns {loss.dtype}. {remedy}"
        )
    # An array that the backward pass made is the user's to keep, once. `or_zeros` would add to the cost of every call.
    leaves: list[Any] = []
    given_away = set()
    for x in tape.pull_back([loss.dtype.type(1)], True):
        is_fresh = type(x) is np.ndarray and x.ndim and x.base is None and id(x) not in given_away
        leaves.append(x if is_fresh else as_result(zeros(types[len(leaves)]) if x is None else x))
        given_away.add(id(x))
    result = structure.unflatten(leaves)
    return as_result(loss), aux, result if quick or isinstance(argnums, tuple | list | range) else result[0]


def value_and_grad(
    fun: Callable[Arguments, Result], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Arguments, tuple[Result, Any]]:
    """The function that gives both the result of `fun` and its gradient. See `grad`.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (np.float64(8.0), np.float64(12.0))
    """

    @transformed_whole(value_and_grad, fun, argnums, has_aux)
    def call(*arguments: Any, **keywords: Any) -> Any:
        value, aux, gradient = _value_and_gradient("value_and_grad", fun, argnums, has_aux, arguments, keywords)
        return (value, aux) if has_aux else value, gradient

    return call


def grad(
    fun: Callable[Arguments, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Arguments, Any]:
    """The gradient of `fun`, which returns a real scalar, with respect to the arguments at `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the gradient function returns `(gradient, aux)`.

    >>> grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    @transformed_whole(grad, fun, argnums, has_aux)
    def call(*arguments: Any, **keywords: Any) -> Any:
        _, aux, gradient = _value_and_gradient("grad", fun, argnums, has_aux, arguments, keywords)
        return (gradient, aux) if has_aux else gradient

    return call


def transpose_values(
    derivative: Derivative, cotangents: Sequence[Value | None], input_count: int
) -> list[Value | None]:
    """Applies the transpose of a `Derivative.of_function` to a cotangent for each of its outputs."""
    active = [cotangents[position] for position in derivative.active_outputs]
    pullback = derivative.pullback(tuple(ZERO if cotangent is None else WHOLE for cotangent in active))
    saved = [derivative.captured[position] for position in derivative.saved]
    results = replay(pullback.fragment.graph, [*pullback.captured, *saved, *[c for c in active if c is not None]])
    found = dict(zip(pullback.targets, results))
    return [found.get(position) for position in range(input_count)]


@with_user_traceback
def linear_transpose(fun: Callable[..., Any], *primals: Any) -> Callable[[Any], tuple[Any, ...]]:
    """The transpose of `fun`, which must be linear. Only the shapes and dtypes of `primals` are used.

    >>> linear_transpose(lambda x: x[1:] - x[:-1], np.zeros(3))(np.array([1.0, 2.0]))
    (array([-1., -1.,  2.]),)
    """
    require_callable(fun, "linear_transpose")
    leaves, structure = tree.flatten(primals)
    types = list(map(type_of, differentiable_values("linear_transpose", leaves, lambda: primal_names(fun, structure))))
    seen = []

    def flat(*values: Value) -> list[Value]:
        result = run_followed(fun, tree.unflatten(structure, map(as_argument, values, map(kind_of, leaves))))
        outputs, output_structure = flatten_values(result, "the result of a function under linear_transpose")
        seen.append((output_structure, [type_of(output) for output in outputs]))
        return outputs

    flat.__wrapped__ = fun  # type: ignore[attr-defined]
    derivative = Derivative.of_function("the function given to linear_transpose", flat, types, ())

    @with_user_traceback
    def transposed(cotangent: Any) -> tuple[Any, ...]:
        results = transpose_values(derivative, matching_values("cotangent", cotangent, *seen[0]), len(types))
        return unflatten_results(structure, or_zeros(results, types))

    return transposed


def stop_gradient(x: Result) -> Result:
    """`x`, a tree of arrays, as a constant to every derivative.

    >>> grad(lambda x: x * stop_gradient(x))(3.0)
    np.float64(3.0)
    """

    def stop(leaf: Any) -> Any:
        if type(leaf) is not TracedArray:
            return leaf
        result = TracedArray(apply(conversion.stop_gradient.bind(), [value_of(leaf, "x")])[0])
        result._weak = leaf._weak
        return result

    return tree.map(stop, x)
