"""grad, jvp, vjp, vmap and jit for the NumPy code that you already have."""

import importlib as _importlib
import typing as _typing

from tidu import tree
from tidu._backends.backend import Backend
from tidu._backends.coverage import Coverage, Dispatch, Fidelity, Formula, Numerics, PatternKind
from tidu._diagnosis.why_nan import why_nan
from tidu._plan.jit import Jitted, jit
from tidu._transforms.batching import vmap
from tidu._transforms.control.branches import cond, switch
from tidu._transforms.control.checkpoint import checkpoint
from tidu._transforms.control.custom_root import custom_root
from tidu._transforms.control.loops import fori_loop, scan, while_loop
from tidu._transforms.custom.jvp import custom_jvp
from tidu._transforms.custom.vjp import custom_vjp
from tidu._transforms.definition import definition
from tidu._transforms.forward import jvp
from tidu._transforms.graphs import make_graph
from tidu._transforms.jacobians import hessian, hvp, jacfwd, jacrev
from tidu._transforms.reverse import grad, linear_transpose, linearize, stop_gradient, value_and_grad, vjp
from tidu_rules import (
    ArrayType,
    Error,
    Linear,
    LinearityError,
    MissingRuleError,
    Primitive,
    PrimitiveBuilder,
    Residual,
    RuleError,
    ShapeError,
    TraceError,
)

if _typing.TYPE_CHECKING:
    from tidu import ad as ad
    from tidu import distributed as distributed
    from tidu import linalg as linalg
    from tidu import nn as nn
    from tidu import numpy as numpy
    from tidu import random as random
    from tidu import special as special
    from tidu import testing as testing
    from tidu._backends.compiled import PlannedKernel
    from tidu._elect import Choice
    from tidu._explain.profile import Profile
    from tidu._plan.plan import Plan
    from tidu._recognise import PatternMatch

__version__ = "0.1.0"

__all__ = [
    "ArrayType",
    "Backend",
    "Choice",
    "Coverage",
    "Dispatch",
    "Error",
    "Fidelity",
    "Formula",
    "Jitted",
    "Linear",
    "LinearityError",
    "MissingRuleError",
    "Numerics",
    "PatternKind",
    "PatternMatch",
    "Plan",
    "PlannedKernel",
    "Primitive",
    "PrimitiveBuilder",
    "Profile",
    "Residual",
    "RuleError",
    "ShapeError",
    "TraceError",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "definition",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "linear_transpose",
    "linearize",
    "make_graph",
    "scan",
    "stop_gradient",
    "switch",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "why_nan",
]

_LOADED_AT_FIRST_USE = ("ad", "distributed", "linalg", "nn", "numpy", "random", "special", "testing")
_HOMES_OF_TYPES = {
    "Choice": "_elect",
    "PatternMatch": "_recognise",
    "Plan": "_plan.plan",
    "PlannedKernel": "_backends.compiled",
    "Profile": "_explain.profile",
}


def _load(name: str) -> _typing.Any:
    if name in _LOADED_AT_FIRST_USE:
        return _importlib.import_module(f"tidu.{name}")
    if name in _HOMES_OF_TYPES:
        return getattr(_importlib.import_module(f"tidu.{_HOMES_OF_TYPES[name]}"), name)
    raise AttributeError(f"module 'tidu' has no attribute {name!r}")


if not _typing.TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *_LOADED_AT_FIRST_USE, *_HOMES_OF_TYPES})
