"""The iterative solvers. SciPy's own routine iterates, on plain values, for the solution and for each derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tidu._scipy.serving import public_name, serves, unsupported
from tidu._scipy.sparse.entries import in_sorted_rows
from tidu._scipy.sparse.matrices import dense_array
from tidu._scipy.sparse.patterns import known
from tidu._scipy.sparse.systems import drift, linear_solve
from tidu._scipy.sparse.traced import TracedSparse, entries_of, holds_traced
from tidu._tracing.array.operands import as_value, as_values
from tidu._tracing.array.traced_array import TracedArray, as_arrays
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.scalars import python_scalar
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.replay import as_python, replay
from tidu._tracing.record.tidy import trace
from tidu._transforms.batcher import vmap_values, with_batch
from tidu._transforms.control.jacobian_systems import transposed_product
from tidu._transforms.staging.entry import run_staged
from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.errors import Error, ShapeError
from tidu_rules.operation import ArrayGraph
from tidu_rules.primitives.checks import Failure, check
from tidu_rules.primitives.matrices import total
from tidu_rules.scope import current_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

_SOLVERS = "cg cgs bicg bicgstab gmres lgmres gcrotmk minres qmr tfqmr"
# These watch the iterations, or carry state from one solve to the next.
_REFUSED = ("callback", "callback_type", "show", "outer_v", "CU", "discard_C", "M1", "M2")
_DEFAULT_TOLERANCE = 1e-5  # SciPy's


class _Operator:
    """A graph that is linear in its last input. Its adjoint is derived, so no `rmatvec` is needed."""

    def __init__(self, graph: ArrayGraph) -> None:
        self.graph, self.count = graph, len(graph.inputs) - 1

    @cached_property
    def adjoint(self) -> ArrayGraph:
        return transposed_product(self.graph)

    @cached_property
    def _forward(self) -> Callable[..., Sequence[Any]]:
        return as_python(self.graph)

    @cached_property
    def _backward(self) -> Callable[..., Sequence[Any]]:
        return as_python(self.adjoint)

    def for_scipy(self, arrays: Sequence[Any], adjoint: bool) -> Any:
        type = self.graph.input_types[-1]

        def apply(backward: bool, x: np.ndarray) -> np.ndarray:
            function = self._backward if backward else self._forward
            return np.array(function(*arrays, np.array(x, type.dtype).reshape(-1))[0])

        return linalg.LinearOperator(
            type.shape * 2, partial(apply, adjoint), partial(apply, not adjoint), dtype=type.dtype
        )


class _Iteration:
    """A system whose arrays are those of the matrix and of the preconditioner, and last the tolerance of a solve.

    That is NaN if the solve that is being differentiated has not converged.
    """

    def __init__(self, solver: Any, matrix: _Operator, preconditioner: Any, options: dict[str, Any]) -> None:
        self._solver, self.matrix, self._preconditioner, self._options = solver, matrix, preconditioner, options
        self._source = current_source()

    def __repr__(self) -> str:
        return self._solver.__name__

    def not_converged(self, which: str) -> Error:
        return Error(
            f"{public_name(self._solver)} has not converged on {which}, so there is no derivative. Raise maxiter, "
            "loosen rtol, or give a preconditioner.",
            self._source,
        )

    def run(self, b: Any, x0: Any, arrays: Sequence[Any], adjoint: bool, **tolerances: float) -> tuple[Any, int, float]:
        """SciPy's results, and the relative tolerance that was met."""
        count, options = self.matrix.count, self._options | tolerances
        A, M = self.matrix.for_scipy(arrays[:count], adjoint), self._preconditioner
        if M is not None:
            options["M"] = M.for_scipy(arrays[count:], adjoint) if type(M) is _Operator else M
        x, info = self._solver(
            A, np.array(b), x0, **{key: value for key, value in options.items() if key in self._names}
        )
        size, rtol, atol = np.linalg.norm(b), options["rtol"], options.get("atol", 0)
        # Some solvers report success by an estimate that fails for a matrix which does not suit them.
        is_near = np.linalg.norm(b - A.matvec(x)) <= max(max(rtol, np.finfo(b.dtype).eps) ** 0.5 * size, 2 * atol)
        tolerance = max(rtol, min(atol / size if size else atol, _DEFAULT_TOLERANCE))
        return x.astype(b.dtype), info, tolerance if info == 0 and is_near else np.nan

    @cached_property
    def _names(self) -> Any:
        return inspect.signature(self._solver).parameters

    def times(self, x: Any, arrays: Sequence[Any], adjoint: bool) -> Any:
        graph, given = self.matrix.adjoint if adjoint else self.matrix.graph, as_values(arrays[: self.matrix.count])
        rows = vmap_values(lambda column: replay(graph, [*given, column]), [as_value(x.T)], [True], x.shape[1])
        return as_arrays(with_batch(*rows, [True], x.shape[1]))[0].T

    def solve(self, b: np.ndarray, arrays: Sequence[np.ndarray], adjoint: bool) -> np.ndarray:
        """A derivative has a scale of its own, so each column is solved at size 1 and to a relative tolerance."""
        *arrays, tolerance = arrays
        if np.isnan(tolerance) and (b.any() or not adjoint):  # a cotangent of zero is that of a result not in use
            raise self.not_converged("the system")
        result = np.zeros_like(b)
        for column, size in enumerate(np.max(np.abs(b), axis=0, initial=0)):
            if not np.isfinite(size):
                result[:, column] = np.nan
            elif size:
                x, _, met = self.run(b[:, column] / size, None, arrays, adjoint, rtol=float(tolerance), atol=0)
                if np.isnan(met):
                    raise self.not_converged(f"the {'adjoint' if adjoint else 'tangent'} system")
                result[:, column] = size * x
        return result


def _recorded(function: Callable[[Any], Any], type: ArrayType) -> Recording:
    def product(x: Value) -> list[Value]:
        return [
            as_value(dense_array(run_staged(function, [TracedArray(x).copy()])).reshape(type.shape).astype(type.dtype))
        ]

    return trace("a linear operator", product, [type])


def _iterate(b: Any, x0: Any, *arrays: Any, system: _Iteration) -> tuple[Any, Any, Any]:
    x, info, tolerance = system.run(b, np.array(x0), arrays, adjoint=False)
    return x, np.int64(info), np.float64(tolerance)


_VECTOR = ArrayType((3,), np.float64)
_SAMPLE = _Operator(trace("sample", lambda d, x: [as_value(TracedArray(d) * TracedArray(x))], [_VECTOR] * 2).graph)

# The solution from the guess `x0`, SciPy's `info`, and the tolerance for the derivatives.
iterate = BuiltIn(
    "iterate",
    _iterate,
    lambda b, *rest, system: (b, ArrayType((), np.int64), ArrayType((), np.float64)),
    [sample(*[(3,)] * 3, low=1, kinds="f", system=_Iteration(linalg.cg, _SAMPLE, None, {"rtol": 1e-14}))],
    holds_data=True,
)


@iterate.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, system: _Iteration) -> list[Any]:
    """The result is independent of the guess and the preconditioner only if it has converged, so that is checked."""
    (x, _, tolerance), arrays, db, count = outputs, primals[2:], tangents[0], system.matrix.count
    moved = drift(system, x[:, None], arrays[:count], tangents[2 : 2 + count], adjoint=False)
    if moved is None and db is None:
        check(np.isnan(tolerance), failure=Failure(system.not_converged("the system"), None))
        return [None] * 3
    rhs = total(None if db is None else db[:, None], moved)
    return [linear_solve(rhs, *arrays, tolerance, system=system, adjoint=False)[:, 0], None, None]


def _as_operator(A: Any) -> Any:
    """Something with a shape, a dtype and `@`."""
    if sparse.issparse(A):
        a = entries_of(A)
        return TracedSparse(a if a.pattern.format in ("csr", "csc") else in_sorted_rows(a))
    return np.atleast_2d(dense_array(A)) if isinstance(A, np.ndarray) else followed(linalg.aslinearoperator)(A)


def _product_of(A: Any) -> Callable[[Any], Any]:
    return A.matvec if isinstance(A, linalg.LinearOperator) else A.dot


def _preconditioner(M: Any, type: ArrayType) -> tuple[Any, Sequence[Value]]:
    """One that cannot be traced is called as it is, for the adjoint too. It affects only the speed."""
    try:
        graph, captured = _recorded(_product_of(_as_operator(M)), type)
    except Exception:  # outside code fails on traced arrays in any way it likes, and a true fault recurs in the solve
        if holds_traced([M]):
            raise
        return M, ()
    return _Operator(graph), captured


@serves(*[getattr(linalg, name) for name in _SOLVERS.split()], when=holds_traced)
def _(routine: Any, A: Any, b: Any, x0: Any, M: Any = None, shift: Any = 0, **options: Any) -> tuple[Any, Any]:
    for name in _REFUSED:
        if (value := options.pop(name, None)) is not None and value is not False:
            raise unsupported(routine, f"the argument `{name}`")
    A, b = _as_operator(A), dense_array(b)
    if A.shape != b.shape[:1] * 2 or b.shape[1:] not in ((), (1,)):
        raise ShapeError(f"{public_name(routine)} cannot solve a system of shape {A.shape} for one of shape {b.shape}.")
    dtypes = [dtype if dtype.kind in "fc" else float for dtype in (np.dtype(A.dtype), b.dtype)]
    type = ArrayType(b.shape[:1], np.result_type(*dtypes))
    b, product = b.reshape(-1).astype(type.dtype), _product_of(A)

    def shifted(x: Any) -> Any:
        return run_staged(product, [x.copy()]) - shift * x

    graph, captured = _recorded(shifted if holds_traced([shift]) or shift else product, type)
    preconditioner, more = (None, ()) if M is None else _preconditioner(M, type)
    if isinstance(x0, str):  # "Mb"
        x0 = b if M is None else run_staged(_product_of(_as_operator(M)), [b])
    x0 = np.zeros_like(b) if x0 is None else dense_array(x0).reshape(b.shape).astype(b.dtype)
    options = {
        name: known(value, f"the argument `{name}` of {public_name(routine)}") for name, value in options.items()
    }
    system = _Iteration(routine, _Operator(graph), preconditioner, options)
    x, info, _ = iterate(b, x0, *as_arrays([*captured, *more]), system=system)
    return x, python_scalar(info, int)
