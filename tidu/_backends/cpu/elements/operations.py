"""The table of elementwise operations: which there are, how close each comes to NumPy, and who writes it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType

import numpy as np

from tidu._backends.cpu.elements import angles, exponentials, logarithms, powers, trigonometry
from tidu._backends.cpu.elements.casts import cast, truth
from tidu._backends.cpu.elements.complex_numbers import COMPLEX
from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.elements.element import Complex, DType, Element, has_registers, part_dtype, real_only
from tidu._backends.cpu.elements.floats import FLOAT
from tidu._backends.cpu.elements.integers import BOOLEAN, COMPARISONS, INTEGER, compare_mixed_signs
from tidu._backends.cpu.elements.libraries import call_libm, call_scipy, scipy_symbol
from tidu._backends.cpu.llvm.builder import Function
from tidu._backends.cpu.llvm.target import Target

_VECTOR: dict[str, Emitter] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "expit": exponentials.expit,
    "expit_slope": exponentials.expit_slope,
    "tanh_slope": exponentials.tanh_slope,
    "erf": exponentials.erf,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "logaddexp": logarithms.logaddexp,
    "power": powers.power,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "arctan": angles.arctan,
    "arctan2": angles.arctan2,
    "hypot": angles.hypot,
}

_INVERSES = ("arcsin", "arccos", "arcsinh", "arccosh", "arctanh")
_LIBM: dict[str, Emitter] = {name: partial(call_libm, name.replace("arc", "a")) for name in ("cbrt", "tan", *_INVERSES)}

_LOGICAL: dict[str, Emitter] = {
    "logical_and": lambda c, a, b: truth(a) & truth(b),
    "logical_or": lambda c, a, b: truth(a) | truth(b),
    "logical_xor": lambda c, a, b: truth(a) ^ truth(b),
    "logical_not": lambda c, x: ~truth(x),
}

_BY_KIND = {
    "b": BOOLEAN | _LOGICAL,
    "i": INTEGER | _LOGICAL,
    "u": INTEGER | _LOGICAL,
    "f": FLOAT | _VECTOR | _LIBM | _LOGICAL,
    "c": COMPLEX | _LOGICAL,
}

# The greatest error of each inexact operation, in units in the last place of the true result. For a complex result
# the unit is that of its modulus. logaddexp cancels and rounds the gap d between its operands, as NumPy's does, so its
# unit is that of the largest of the result, the greater operand and d exp(-d). Functions that are not listed call
# SciPy's own double-precision code, and have its error.
ULPS: Mapping[str, int] = MappingProxyType(
    {
        **dict.fromkeys([*_VECTOR, *_LIBM], 4),
        **dict.fromkeys(("multiply", "divide", "reciprocal", "square", "absolute", "sqrt"), 4),  # when complex
        # NumPy's own answer depends on the place in the array: for fmax and fmin, which of two zeros it is; for a
        # cast from a float to uint32, what becomes of a value out of range.
        **dict.fromkeys(("fmax", "fmin", "cast"), 0),
    }
)


def supports(name: str, dtypes: Sequence[DType], result_dtype: DType) -> bool:
    """Whether `apply` can write this operation. Ask before loading cached code too: it links what the code calls."""
    return _emitter(name, tuple(dtypes), result_dtype) is not None


def is_exact(name: str, dtypes: Sequence[DType], result_dtype: DType) -> bool:
    """Whether the operation gives NumPy's bits on every input, but for the sign and payload of a NaN."""
    if not supports(name, dtypes, result_dtype):
        return False
    kind = dtypes[0].kind
    if name == "cast":
        return not (kind in "fc" and result_dtype == np.uint32)
    if name in ("where", "real", "imag", "complex") or name in _LOGICAL or kind in "biu":
        return True
    return name not in ULPS if kind == "c" else name in FLOAT and name not in ("fmax", "fmin")


def apply(
    f: Function, target: Target, name: str, operands: Sequence[Element], dtypes: Sequence[DType], result_dtype: DType
) -> Element:
    """Writes the operation on operands of equal width. A lane's result depends on neither the width nor its neighbours.

    The code may branch, so it may end in another block than it began in.
    """
    emitter = _emitter(name, tuple(dtypes), result_dtype)
    if emitter is None:
        raise NotImplementedError(f"no native {name}({', '.join(map(str, dtypes))}) -> {result_dtype}")
    return emitter(Context(f, target, part_dtype(dtypes[0])), *operands)


@functools.cache
def _emitter(name: str, dtypes: tuple[DType, ...], result: DType) -> Emitter | None:
    if not dtypes or not all(map(has_registers, (*dtypes, result))):
        return None
    first = dtypes[0]
    match name:
        case "cast":
            return partial(cast, result) if len(dtypes) == 1 else None
        case "where":
            return _where if dtypes[1:] == (result, result) else None
        case "real" | "imag":
            return partial(_part, name) if len(dtypes) == 1 and result == part_dtype(first) else None
        case "complex":
            is_loop = result.kind == "c" and dtypes == (part_dtype(result),) * 2
            return (lambda c, real, imag: Complex(real, imag)) if is_loop else None
    if name in COMPARISONS and set(dtypes) == {np.dtype(np.int64), np.dtype(np.uint64)} and result.kind == "b":
        return partial(compare_mixed_signs, name)
    if any(dtype != first for dtype in dtypes):
        return None
    if isinstance(ufunc := getattr(np, name, None), np.ufunc):
        emitter = _BY_KIND[first.kind].get(name)
        return emitter if emitter and _is_loop(ufunc, dtypes, result) else None
    if first.kind != "f" or result != first:
        return None
    if name in _BY_KIND["f"]:
        return _BY_KIND["f"][name] if len(dtypes) == (2 if name == "logaddexp_by_libm" else 1) else None
    symbol = scipy_symbol(name, len(dtypes))
    return partial(call_scipy, symbol) if symbol else None


def _is_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...], result: DType) -> bool:
    return f"{''.join(dtype.char for dtype in dtypes)}->{result.char}" in ufunc.types


def _where(c: Context, condition: Element, a: Element, b: Element) -> Element:
    chosen = truth(condition)
    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(c.f.select(chosen, a.real, b.real), c.f.select(chosen, a.imag, b.imag))
    return c.f.select(chosen, real_only(a), real_only(b))


def _part(name: str, c: Context, x: Element) -> Element:
    if isinstance(x, Complex):
        return x.real if name == "real" else x.imag
    return x if name == "real" else c.like(x, 0)
