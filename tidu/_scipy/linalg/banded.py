"""Matrices that are given by their diagonals."""

from __future__ import annotations

import operator
from typing import Any

import scipy.linalg

from tidu._scipy.serving import serves
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.linalg_operands import described, solved_in_one_batch
from tidu_rules.errors import ShapeError
from tidu_rules.primitives import banded


@serves(scipy.linalg.solve_banded)
def solve_banded(l_and_u: Any, ab: Any, b: Any) -> Any:
    (lower, upper), ab, b = map(operator.index, l_and_u), asarray(ab), asarray(b)
    if min(lower, upper) < 0 or b.ndim == 0 or ab.shape[-2:] != (lower + upper + 1, b.shape[-2:][0]):
        raise ShapeError(
            f"{described(ab)} is not {lower} lower and {upper} upper bands of a system for {described(b)}."
        )
    return solved_in_one_batch("solve_banded", lambda a, b: banded.banded_solve(a, b, lower=lower, upper=upper), ab, b)
