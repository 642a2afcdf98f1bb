"""The table of elementwise operations: which there are, how close each comes to NumPy, and who writes it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType

import numpy as np

from tidu._backends.cpu.elements import angles, exponentials, logarithms, powers, trigonometry
from tidu._backends.cpu.elements.casts import cast, truth
from tidu._backends.cpu.elements.complex_numbers import COMPLEX, choose
from tidu._backends.cpu.elements.context import Context, Emitter
from tidu._backends.cpu.elements.element import Complex, DType, Element, has_registers, part_dtype, real_only
from tidu._backends.cpu.elements.floats import FLOAT
from tidu._backends.cpu.elements.integers import BOOLEAN, COMPARISONS, INTEGER, compare_mixed_signs
from tidu._backends.cpu.elements.special import special_emitter
from tidu._backends.cpu.llvm.builder import Function
from tidu._backends.cpu.llvm.target import Target
from tidu_rules.built_in import Elementwise, SpecialFunction
from tidu_rules.primitives import arithmetic, conversion, digits, logic, transcendental

_VECTOR: dict[Elementwise, Emitter] = {
    transcendental.exp: exponentials.exp,
    transcendental.exp2: exponentials.exp2,
    transcendental.expm1: exponentials.expm1,
    transcendental.sinh: exponentials.sinh,
    transcendental.cosh: exponentials.cosh,
    transcendental.tanh: exponentials.tanh,
    transcendental.expit: exponentials.expit,
    transcendental.expit_slope: exponentials.expit_slope,
    transcendental.tanh_slope: exponentials.tanh_slope,
    transcendental.erf: exponentials.erf,
    transcendental.log: logarithms.log,
    transcendental.log2: logarithms.log2,
    transcendental.log10: logarithms.log10,
    transcendental.log1p: logarithms.log1p,
    transcendental.logaddexp: logarithms.logaddexp,
    transcendental.arcsinh: logarithms.arcsinh,
    transcendental.arccosh: logarithms.arccosh,
    transcendental.arctanh: logarithms.arctanh,
    arithmetic.power: powers.power,
    arithmetic.cbrt: powers.cbrt,
    transcendental.sin: trigonometry.sin,
    transcendental.cos: trigonometry.cos,
    transcendental.tan: trigonometry.tan,
    transcendental.arcsin: angles.arcsin,
    transcendental.arccos: angles.arccos,
    transcendental.arctan: angles.arctan,
    transcendental.arctan2: angles.arctan2,
    arithmetic.hypot: angles.hypot,
}

_LOGICAL: dict[Elementwise, Emitter] = {
    logic.logical_and: lambda c, a, b: truth(a) & truth(b),
    logic.logical_or: lambda c, a, b: truth(a) | truth(b),
    logic.logical_xor: lambda c, a, b: truth(a) ^ truth(b),
    logic.logical_not: lambda c, x: ~truth(x),
}

_BY_KIND = {
    "b": BOOLEAN | _LOGICAL,
    "i": INTEGER | _LOGICAL,
    "u": INTEGER | _LOGICAL,
    "f": FLOAT | _VECTOR | _LOGICAL,
    "c": COMPLEX | _LOGICAL,
}

# The greatest error of each inexact operation, in units in the last place of the true result. For a complex result
# the unit is that of its modulus. logaddexp cancels and rounds the gap d between its operands, as NumPy's does, so its
# unit is that of the largest of the result, the greater operand and d exp(-d). Complex tan and tanh keep within this
# many eps of the modulus. Complex power follows NumPy's steps, and so has its error, which grows with the exponent.
# Of SciPy's functions, which are not listed, `xlogy` and `xlog1py` have the error of their logarithm, the others in
# `special.py` keep within 4 wherever they run in lanes, and the rest have the error of SciPy's double-precision code.
ULPS: Mapping[Elementwise, int] = MappingProxyType(
    {
        **dict.fromkeys(_VECTOR, 4),
        # These seven are inexact only on complex numbers.
        **dict.fromkeys((arithmetic.multiply, arithmetic.divide, arithmetic.reciprocal), 4),
        **dict.fromkeys((arithmetic.square, arithmetic.absolute, arithmetic.sqrt, arithmetic.sign), 4),
        # NumPy's own answer depends on the place in the array: for fmax and fmin, which of two zeros it is; for a
        # cast from a float to uint32, what becomes of a value out of range.
        **dict.fromkeys((arithmetic.fmax, arithmetic.fmin, conversion.cast), 0),
    }
)


def supports(primitive: Elementwise, dtypes: Sequence[DType], result_dtype: DType) -> bool:
    """Whether `apply` can write this operation. Ask before loading cached code too: it links what the code calls."""
    return _emitter(primitive, tuple(dtypes), result_dtype) is not None


def is_exact(primitive: Elementwise, dtypes: Sequence[DType], result_dtype: DType) -> bool:
    """Whether the operation gives NumPy's bits on every input, but for the sign and payload of a NaN."""
    if not supports(primitive, dtypes, result_dtype):
        return False
    kind = dtypes[0].kind
    if primitive is conversion.cast:
        return not (kind in "fc" and result_dtype == np.uint32)
    if primitive in (conversion.where, conversion.real, conversion.imag, conversion.make_complex, *_LOGICAL):
        return True
    if kind == "f":
        return primitive in FLOAT and primitive not in (arithmetic.fmax, arithmetic.fmin)
    return kind != "c" or primitive not in ULPS


def apply(
    f: Function,
    target: Target,
    primitive: Elementwise,
    operands: Sequence[Element],
    dtypes: Sequence[DType],
    result_dtype: DType,
) -> Element:
    """Writes the operation on operands of equal width. A lane's result depends on neither the width nor its neighbours.

    The code may branch, so it may end in another block than it began in.
    """
    emitter = _emitter(primitive, tuple(dtypes), result_dtype)
    if emitter is None:
        raise NotImplementedError(f"no native {primitive.name}({', '.join(map(str, dtypes))}) -> {result_dtype}")
    return emitter(Context(f, target, part_dtype(dtypes[0])), *operands)


def apply_by_call(
    f: Function,
    target: Target,
    primitive: Elementwise,
    operands: Sequence[Element],
    dtypes: Sequence[DType],
    result_dtype: DType,
) -> Element:
    """As `apply`, but an operation on real numbers is written once for the module, as a function."""
    if result_dtype.kind != "f" or any(dtype != result_dtype for dtype in dtypes):
        return apply(f, target, primitive, operands, dtypes, result_dtype)
    values = list(map(real_only, operands))
    type = values[0].type
    name = f"{primitive.name}.{result_dtype.name}.{type.lanes}"
    if name not in f.module.functions:
        callee = f.module.function(name, type, [type] * len(values), "internal")
        callee.finish(real_only(apply(callee, target, primitive, callee.parameters, dtypes, result_dtype)))
    return f.call(name, type, *values)


@functools.cache
def _emitter(primitive: Elementwise, dtypes: tuple[DType, ...], result: DType) -> Emitter | None:
    if not dtypes or not all(map(has_registers, (*dtypes, result))):
        return None
    first = dtypes[0]
    match primitive:
        case conversion.cast:
            return partial(cast, result) if len(dtypes) == 1 else None
        case conversion.where:
            return _where if dtypes[1:] == (result, result) else None
        case conversion.real | conversion.imag:
            return partial(_part, primitive) if len(dtypes) == 1 and result == part_dtype(first) else None
        case conversion.make_complex:
            is_loop = result.kind == "c" and dtypes == (part_dtype(result),) * 2
            return (lambda c, real, imag: Complex(real, imag)) if is_loop else None
        case digits.ldexp | digits.binary_exponent:  # between floats and integers
            return FLOAT[primitive] if first.kind == "f" else None
    if primitive in COMPARISONS and set(dtypes) == {np.dtype(np.int64), np.dtype(np.uint64)} and result.kind == "b":
        return partial(compare_mixed_signs, primitive)
    if isinstance(primitive, SpecialFunction):
        return special_emitter(primitive.name, dtypes, result)
    if any(dtype != first for dtype in dtypes):
        return None
    emitter = _BY_KIND[first.kind].get(primitive)
    if primitive.ufunc:
        return emitter if emitter and _is_loop(primitive.ufunc, dtypes, result) else None
    return emitter if result == first else None


def _is_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...], result: DType) -> bool:
    return f"{''.join(dtype.char for dtype in dtypes)}->{result.char}" in ufunc.types


def _where(c: Context, condition: Element, a: Element, b: Element) -> Element:
    chosen = truth(condition)
    if isinstance(a, Complex) and isinstance(b, Complex):
        return choose(c, chosen, a, b)
    return c.f.select(chosen, real_only(a), real_only(b))


def _part(primitive: Elementwise, c: Context, x: Element) -> Element:
    if isinstance(x, Complex):
        return x.real if primitive is conversion.real else x.imag
    return x if primitive is conversion.real else c.like(x, 0)
