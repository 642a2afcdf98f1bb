"""grad, jvp, vjp, vmap and jit for the NumPy code that you already have."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from tidu import _moved

if _typing.TYPE_CHECKING:
    from tidu import ad as ad
    from tidu import debug as debug
    from tidu import distributed as distributed
    from tidu import linalg as linalg
    from tidu import nn as nn
    from tidu import numpy as numpy
    from tidu import random as random
    from tidu import special as special
    from tidu import testing as testing
    from tidu import tree
    from tidu._backends.backend import Backend
    from tidu._backends.compiled import PlannedKernel
    from tidu._backends.coverage import Coverage, Dispatch, Fidelity, Formula, Numerics, PatternKind
    from tidu._compiler.elect import Choice
    from tidu._compiler.explain.profile import Profile
    from tidu._compiler.jit.jitted import Jitted, jit
    from tidu._compiler.jit.plan import Plan
    from tidu._compiler.recognise import PatternMatch
    from tidu._tracing.follow.substitutes import substitute
    from tidu._transforms.as_is import as_is
    from tidu._transforms.batching import vmap
    from tidu._transforms.control.branches import cond, switch
    from tidu._transforms.control.checkpoint import checkpoint
    from tidu._transforms.control.custom_root import custom_root
    from tidu._transforms.control.loops import fori_loop, scan, while_loop
    from tidu._transforms.custom.jvp import custom_jvp
    from tidu._transforms.custom.vjp import custom_vjp
    from tidu._transforms.definition import definition
    from tidu._transforms.diagnosis.why_nan import why_nan
    from tidu._transforms.disable_jit import disable_jit
    from tidu._transforms.forward import jvp
    from tidu._transforms.graphs import eval_shape, make_graph
    from tidu._transforms.jacobians import hessian, hvp, jacfwd, jacrev
    from tidu._transforms.reverse import grad, linear_transpose, linearize, stop_gradient, value_and_grad, vjp
    from tidu._transforms.sparsity.jacobians import sparse_hessian, sparse_jacobian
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
    "as_is",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "definition",
    "disable_jit",
    "eval_shape",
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
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "substitute",
    "switch",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "why_nan",
]

# Everything is loaded at first use, so a program pays only for the parts that it needs.
_MODULES = ("ad", "debug", "distributed", "linalg", "nn", "numpy", "random", "special", "testing", "tree")
_NAMES_BY_HOME = {
    "tidu._backends.backend": "Backend",
    "tidu._backends.compiled": "PlannedKernel",
    "tidu._backends.coverage": "Coverage Dispatch Fidelity Formula Numerics PatternKind",
    "tidu._transforms.diagnosis.why_nan": "why_nan",
    "tidu._compiler.elect": "Choice",
    "tidu._compiler.explain.profile": "Profile",
    "tidu._compiler.jit.jitted": "Jitted jit",
    "tidu._compiler.jit.plan": "Plan",
    "tidu._compiler.recognise": "PatternMatch",
    "tidu._tracing.follow.substitutes": "substitute",
    "tidu._transforms.as_is": "as_is",
    "tidu._transforms.batching": "vmap",
    "tidu._transforms.control.branches": "cond switch",
    "tidu._transforms.control.checkpoint": "checkpoint",
    "tidu._transforms.control.custom_root": "custom_root",
    "tidu._transforms.control.loops": "fori_loop scan while_loop",
    "tidu._transforms.custom.jvp": "custom_jvp",
    "tidu._transforms.custom.vjp": "custom_vjp",
    "tidu._transforms.definition": "definition",
    "tidu._transforms.disable_jit": "disable_jit",
    "tidu._transforms.forward": "jvp",
    "tidu._transforms.graphs": "eval_shape make_graph",
    "tidu._transforms.jacobians": "hessian hvp jacfwd jacrev",
    "tidu._transforms.reverse": "grad linear_transpose linearize stop_gradient value_and_grad vjp",
    "tidu._transforms.sparsity.jacobians": "sparse_hessian sparse_jacobian",
    "tidu_rules": "ArrayType Linear Primitive PrimitiveBuilder Residual",
    "tidu_rules.errors": "Error LinearityError MissingRuleError RuleError ShapeError TraceError",
}
_HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}


def _load(name: str) -> _typing.Any:
    if name in _MODULES:
        return _importlib.import_module(f"tidu.{name}")
    if name == "_in_main":  # pickles call it
        return _importlib.import_module("tidu._tracing.record.pickling").in_main
    if name in _HOMES:
        return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name]), name))
    raise AttributeError(f"module 'tidu' has no attribute {name!r}")


if not _typing.TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _load


_sys.meta_path.insert(0, _moved.OldPaths())


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, *_HOMES})
