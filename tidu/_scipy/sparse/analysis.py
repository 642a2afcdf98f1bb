"""The rest of `scipy.sparse.linalg`: norms, and what is refused."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tidu._scipy.serving import refuse, serves, unsupported
from tidu._scipy.sparse.entries import distinct
from tidu._scipy.sparse.traced import entries_of, holds_traced


@serves(linalg.norm, when=holds_traced)
def _(x: Any, ord: Any, axis: Any) -> Any:
    if not sparse.issparse(x):
        return NotImplemented
    a = entries_of(x)
    is_of_matrix = (len(a.pattern.shape) if axis is None else np.size(axis)) == 2
    if is_of_matrix and ord == 2:
        raise unsupported(linalg.norm, "the spectral norm")
    if (is_of_matrix or axis is None) and ord in (None, "f", "fro"):
        return np.linalg.norm(distinct(a).values)
    return NotImplemented


_ITERATING = "eigs eigsh svds lobpcg lsqr lsmr onenormest expm expm_multiply funm_multiply_krylov"
refuse(
    *[getattr(linalg, name) for name in _ITERATING.split() if hasattr(linalg, name)],
    because="it iterates towards its answer, and tidu has no rule for that. Use a dense routine on .toarray().",
)
