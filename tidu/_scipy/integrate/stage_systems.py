"""The linear systems of a stiff step, whose matrix is `I - scale * J`: dense, banded or sparse, as the rate is."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from tidu._scipy.callbacks import traced
from tidu._scipy.sparse.direct import TracedLU, warning_if_singular
from tidu._scipy.sparse.entries import Entries
from tidu._scipy.sparse.patterns import Pattern
from tidu._scipy.sparse.traced import TracedSparse
from tidu._tracing.array.operands import as_value
from tidu._tracing.record.replay import replay
from tidu._transforms.jacobians import jacfwd
from tidu._transforms.sparsity.compression import colouring_of, entries_of, product_of
from tidu.ad._tape import linearize_values
from tidu_rules.primitives.banded import banded_solve
from tidu_rules.types import ArrayType

Solve: TypeAlias = Callable[[Any], Any]

_MOST_DENSE_UNKNOWNS = 100
_DENSEST = 1 / 8  # the share of its entries that a sparse matrix may have
_MOST_BANDS = 17  # each stage factorises bands again, so wider ones cost more than SuperLU's one factorisation


def finite(slopes: Any) -> Any:
    """An infinite slope, as of a square root at 0, is left out. The error estimate then keeps the step short."""
    return np.where(np.isfinite(slopes), slopes, 0)


def stage_solver(rate: Callable[[Any], Any], y: Any, scale: Any) -> Solve:
    """Where `J` is the Jacobian of `rate` at `y`."""
    if y.size > _MOST_DENSE_UNKNOWNS:
        state = ArrayType(y.shape, y.dtype)
        graph, captured = traced(lambda y: [rate(y)], [state])
        if colouring := colouring_of(product_of(graph), int(_DENSEST * y.size**2)):
            tape = linearize_values("solve_ivp", lambda y: replay(graph, [*captured, y]), [as_value(y)])[1]
            return _sparse_solver(colouring.pattern, -scale * finite(entries_of(tape, state, state, colouring)))
    return partial(np.linalg.solve, np.eye(y.size) - scale * finite(jacfwd(rate)(y)))


def _sparse_solver(pattern: Any, entries: Any) -> Solve:
    """For the identity plus this matrix. Bands are solved in compiled code, in an order that keeps them few."""
    size, (i, j) = pattern.shape[0], pattern.tocoo().coords
    orders = np.arange(size), reverse_cuthill_mckee(pattern)
    places = min(map(np.argsort, orders), key=lambda places: np.abs(places[i] - places[j]).max(initial=0))
    offsets = places[i] - places[j]
    lower, upper = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
    if lower + upper + 1 > _MOST_BANDS:
        matrix: Any = TracedSparse(Entries(Pattern(pattern), entries))
        return TracedLU(warning_if_singular, matrix + sparse.eye_array(size)).solve
    sources = np.full((lower + upper + 1, size), pattern.nnz)
    sources[upper + offsets, places[j]] = np.arange(pattern.nnz)
    bands = np.append(entries, 0)[sources] + np.eye(len(sources), 1, -upper)
    return lambda b: banded_solve(bands, b[np.argsort(places), None], lower=lower, upper=upper)[places, 0]
