"""`custom_root`: runs any solver, outside every derivative, and marks what it finds as a root."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.operands import cast, reshape
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.boundary import (
    Kind,
    Transformed,
    as_argument,
    as_result,
    flatten_values,
    is_array,
    kind_of,
    require_callable,
    unflatten_results,
    value_of,
)
from tidu._tracing.record.pickling import Deferred, by_public_name
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.control.jacobian_systems import LinearSolver
from tidu._transforms.control.root import Accuracy, as_root, as_vector, constant, from_vector, real_entries
from tidu._transforms.custom.snapshot import Snapshot
from tidu._transforms.staging.entry import run_staged
from tidu_rules.builder import apply
from tidu_rules.errors import Error, ShapeError, TraceError
from tidu_rules.primitive import Primitive
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

Solver = TypeVar("Solver", bound=Callable[..., Any])


def custom_root(residual: Callable[..., Any], solve: Callable[..., Any] | None = None) -> Callable[[Solver], Solver]:
    """A decorator that gives `solver(initial, *parameters)` the derivatives of a root of `residual(root, *parameters)`.

    The solver is never differentiated, so it may be any code, SciPy's included. The residual must be traceable, and
    have as many entries as the root. Both may be trees. A solver that needs no `initial` may leave it out. If the
    solver has not converged, the derivative raises.

    `solve(matvec, b)` gives the `x` for which `matvec(x)` is `b`, all shaped like the root. It may be any code, and in
    reverse mode gets the transposed system. Without it, tidu picks a dense, sparse or iterative solve.

    >>> import scipy.optimize, tidu
    >>> @custom_root(lambda x, a: x**2 - a)
    ... def square_root(initial, a):
    ...     return scipy.optimize.newton(lambda x: x**2 - a, initial)
    >>> round(float(tidu.grad(lambda a: square_root(1.0, a))(4.0)), 6)
    0.25
    """
    require_callable(residual, "custom_root")
    if solve is not None:
        require_callable(solve, "the solve= of custom_root")
    return lambda solver: solver_of_root(solver, residual, solve)


def solver_of_root(solver: Any, residual: Callable[..., Any], solve: Callable[..., Any] | None = None) -> Any:
    require_callable(solver, "custom_root")

    def find(*arguments: Any, **keywords: Any) -> Any:
        problem = _Problem.of(solver, residual, arguments, keywords)
        solution, structure = problem.solved()
        form = _Form(structure, list(map(type_of, solution)))
        name, linear = "the solver under custom_root", solve and _on_vectors(solve, form)
        return unflatten_results(structure, as_root(name, problem.residual_at(form), solution, Accuracy(), linear))

    recipe = Deferred(by_public_name(custom_root), residual, solve), (solver,)
    return Transformed(find, solver, recipe, "custom_root")


def _on_vectors(solve: Callable[..., Any], form: _Form) -> LinearSolver:
    """The user's `solve`, which is called later, and with plain arrays. What it returns is put to the test."""
    snapshot = Snapshot("custom_root", [solve])

    def as_tree(vector: Value) -> Any:
        return unflatten_results(form.structure, from_vector(vector, form.types))

    def vector_of(data: Any, role: str) -> Any:
        values, structure = flatten_values(data, role)
        if (fitted := form.fitted(values, structure)) is None:
            raise ShapeError(f"{role} is {_Form(structure, list(map(type_of, values)))}, and the root is {form}.")
        return as_vector(fitted)

    def solved(times: Callable[[Value], Value], b: Any) -> Value:
        if not (length := np.linalg.norm(b)):
            return b
        with snapshot.restored():  # at length 1, so that no absolute tolerance takes a small `b` for zero
            found = solve(lambda x: as_tree(times(vector_of(x, "what matvec was given"))), as_tree(b / length))
        x = vector_of(found, "what solve= returned") * length
        if np.linalg.norm(times(x) - b) > Accuracy().relative * length:
            raise Error(
                "the solve= of custom_root did not solve its system. In reverse mode that is the transposed one."
            )
        return x

    return solved


class _Form(NamedTuple):
    """The structure of a root, and the types of its leaves."""

    structure: Any
    types: list[ArrayType]

    @classmethod
    def of(cls, data: Any) -> _Form | None:
        leaves, structure = tree.flatten(data)
        if not leaves or not all(map(is_array, leaves)):
            return None
        types = [type_of(value_of(leaf, "a root")) for leaf in leaves]
        return cls(structure, [type if type.inexact else type.with_dtype(float) for type in types])

    def fitted(self, values: Sequence[Value], structure: Any) -> list[Value] | None:
        """`values` in this form, if they can be: SciPy's solvers turn scalars into vectors, and all into float64."""
        pairs = list(zip(values, self.types))
        if structure != self.structure or not all(
            x.shape in (type.shape, (type.size,)) and np.can_cast(x.dtype, type.dtype, "same_kind") for x, type in pairs
        ):
            return None
        return [cast(reshape(x, type.shape), type.dtype) for x, type in pairs]

    def __str__(self) -> str:
        return str(tree.unflatten(self.structure, self.types))


class _Problem(NamedTuple):
    solver: Callable[..., Any]
    residual: Callable[[Any], Any]  # of the root alone
    initial: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    @classmethod
    def of(cls, solver: Any, residual: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Problem:
        """The residual gets the solver's arguments but for `initial`, and those of its keywords that it takes."""
        named = {name: value for name, value in keywords.items() if _takes(residual, "bind_partial", **{name: value})}
        has_initial = arguments and (
            _takes(residual, "bind", *arguments, **named) or not _takes(residual, "bind", 0, *arguments, **named)
        )
        initial, parameters = (arguments[0], arguments[1:]) if has_initial else (None, arguments)
        return cls(solver, lambda x: run_staged(residual, (x, *parameters), named), initial, (arguments, keywords))

    def residual_at(self, form: _Form) -> Recording:
        if not form.types or not all(type.inexact for type in form.types):
            raise TraceError(f"a root must be floating-point arrays, and the solver returned {form}.")

        def flat(*values: Value) -> list[Value]:
            return flatten_values(
                self.residual(tree.unflatten(form.structure, map(as_argument, values))), "a residual"
            )[0]

        recording = trace("custom_root", flat, form.types)
        equations = recording.graph.output_types
        if sum(map(real_entries, equations)) != sum(map(real_entries, form.types)):
            raise ShapeError(f"a residual needs one entry for each of its root's, but is {list(equations)} for {form}.")
        return recording

    def solved(self) -> tuple[list[Value], Any]:
        """The root, without derivatives. A solver that cannot be traced is called back, once for each example."""
        leaves, structure = tree.flatten(self.arguments)
        traced = {i: constant(value_of(x, "an argument")) for i, x in enumerate(leaves) if type(x) is TracedArray}
        kinds, initial = [kind_of(leaves[i]) for i in traced], _Form.of(self.initial)
        # Plain arrays are copied, since a solver may work in place, and may be called much later.
        others = [None if i in traced else x.copy() if type(x) is np.ndarray else x for i, x in enumerate(leaves)]
        solver, positions = self.solver, list(traced)  # the callback outlives the traced values, and must hold none
        structures: list[Any] = []

        def run(present: Callable[[Value, Kind], Any], *values: Value) -> list[Value]:
            given = dict(zip(positions, map(present, values, kinds)))
            arguments = [
                given[i] if i in given else x.copy() if type(x) is np.ndarray else x for i, x in enumerate(others)
            ]
            positional, named = tree.unflatten(structure, arguments)
            returned = run_staged(solver, positional, named) if present is as_argument else solver(*positional, **named)
            found, found_structure = flatten_values(returned, "what a solver returns")
            structures[:] = [found_structure]
            return (initial and initial.fitted(found, found_structure)) or found

        values = list(traced.values())
        if not any(isinstance(value, PrimitiveValue) for value in values):
            return list(map(constant, run(_as_plain, *values))), structures[0]
        try:
            graph, captured = trace("custom_root", lambda *given: run(as_argument, *given), map(type_of, values))
        except Exception:  # outside code fails on traced arrays in any way; a true fault recurs in the callback
            form = self._expected_form()
        else:
            return replay(graph, [*map(constant, captured), *values]), structures[0]

        snapshot = Snapshot("custom_root", [*[x for x in others if type(x) is not np.ndarray], solver])

        def call_back(*arrays: Any) -> tuple[Value, ...]:
            with snapshot.restored():
                found = run(_as_plain, *arrays)
            fitted = form.fitted(found, structures[0])
            if fitted is None:
                raise ShapeError(
                    f"the solver returned {_Form(structures[0], list(map(type_of, found)))}, not {form}. "
                    "Under jit and vmap, a solver that cannot be traced needs a first argument like its root."
                )
            return tuple(fitted)

        return list(apply(Primitive("solver", call_back, lambda *_: tuple(form.types)).bind(), values)), form.structure

    def _expected_form(self) -> _Form:
        """The first form for which the residual is square: that of the initial guess, a scalar, or an argument."""
        errors = []
        for form in filter(None, map(_Form.of, [self.initial, 0.0, *self.arguments[0]])):
            try:
                self.residual_at(form)
            except (TypeError, ValueError, IndexError) as error:
                errors.append(error)
            else:
                return form
        raise errors[0]


def _takes(function: Callable[..., Any], how: str, /, *arguments: Any, **keywords: Any) -> bool:
    try:
        getattr(inspect.signature(function), how)(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


def _as_plain(value: Value, kind: Kind) -> Any:
    return kind.weak(value) if kind.weak else as_result(value)
