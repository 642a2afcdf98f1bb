"""All that converted code can name."""

# ruff: noqa: F401
from __future__ import annotations

from builtins import slice
from functools import partial
from operator import (
    add,
    and_,
    eq,
    floordiv,
    ge,
    getitem,
    gt,
    iadd,
    iand,
    ifloordiv,
    ilshift,
    imatmul,
    imod,
    imul,
    ior,
    ipow,
    irshift,
    isub,
    itruediv,
    ixor,
    le,
    lshift,
    lt,
    matmul,
    mod,
    mul,
    ne,
    or_,
    pow,
    rshift,
    sub,
    truediv,
    xor,
)  # fmt: skip

# Importing these registers their substitutes.
from tidu._tracing.follow import labelled_operators, math_functions, numpy_objects, python_builtins
from tidu._tracing.follow.access import holder, indexed, iterated, target, updated
from tidu._tracing.follow.calls import call
from tidu._tracing.follow.operators import operand, operands, searched, tested, updating
from tidu_rules.values import current
