"""One entry of each elementwise primitive, in C++."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import Elementwise
from tidu_rules.primitives import arithmetic, conversion, logic, transcendental
from tidu_rules.primitives.special import PRIMITIVES as SCIPY

DType: TypeAlias = np.dtype[Any]

_LIBRARY_NAMES = {
    arithmetic.sqrt: "sqrt",
    arithmetic.cbrt: "cbrt",
    arithmetic.rint: "rint",
    transcendental.exp: "exp",
    transcendental.exp2: "exp2",
    transcendental.expm1: "expm1",
    transcendental.log: "log",
    transcendental.log2: "log2",
    transcendental.log10: "log10",
    transcendental.log1p: "log1p",
    transcendental.sin: "sin",
    transcendental.cos: "cos",
    transcendental.tan: "tan",
    transcendental.sinh: "sinh",
    transcendental.cosh: "cosh",
    transcendental.tanh: "tanh",
    transcendental.arcsin: "asin",
    transcendental.arccos: "acos",
    transcendental.arctan: "atan",
    transcendental.arcsinh: "asinh",
    transcendental.arccosh: "acosh",
    transcendental.arctanh: "atanh",
    transcendental.erf: "erf",
    SCIPY[special.erfc]: "erfc",
    SCIPY[special.erfcx]: "erfcx",
    SCIPY[special.erfinv]: "erfinv",
    SCIPY[special.erfcinv]: "erfcinv",
    SCIPY[special.ndtr]: "normcdf",
    SCIPY[special.ndtri]: "normcdfinv",
}
_COMPARISONS = {
    logic.equal: "==",
    logic.not_equal: "!=",
    logic.less: "<",
    logic.less_equal: "<=",
    logic.greater: ">",
    logic.greater_equal: ">=",
}

# By the kinds of the first operand, whose type is `T`. `f` is the suffix of float32 functions.
# Integers are computed in the unsigned `U`, where overflow is defined. The result is converted to its own type.
FORMS: dict[Elementwise, dict[str, str]] = {
    **{primitive: {"f": function + "{f}({0})"} for primitive, function in _LIBRARY_NAMES.items()},
    **{primitive: {"biuf": "{0} " + sign + " {1}"} for primitive, sign in _COMPARISONS.items()},
    arithmetic.floor: {"biu": "{0}", "f": "floor{f}({0})"},
    arithmetic.ceil: {"biu": "{0}", "f": "ceil{f}({0})"},
    arithmetic.trunc: {"biu": "{0}", "f": "trunc{f}({0})"},
    arithmetic.hypot: {"f": "hypot{f}({0}, {1})"},
    arithmetic.copysign: {"f": "copysign{f}({0}, {1})"},
    arithmetic.nextafter: {"f": "nextafter{f}({0}, {1})"},
    conversion.where: {"b": "{0} ? {1} : {2}"},
    conversion.cast: {"biuf": "{0}"},
    arithmetic.add: {"b": "{0} || {1}", "iu": "({U}){0} + ({U}){1}", "f": "{0} + {1}"},
    arithmetic.subtract: {"iu": "({U}){0} - ({U}){1}", "f": "{0} - {1}"},
    arithmetic.multiply: {"b": "{0} && {1}", "iu": "({U}){0} * ({U}){1}", "f": "{0} * {1}"},
    arithmetic.square: {"iu": "({U}){0} * ({U}){0}", "f": "{0} * {0}"},
    arithmetic.negative: {"iu": "0 - ({U}){0}", "f": "-{0}"},
    arithmetic.divide: {"f": "{0} / {1}"},
    arithmetic.reciprocal: {"iu": "truncated_quotient<{T}>(1, {0})", "f": "1 / {0}"},
    arithmetic.power: {"iu": "integer_power({0}, {1})", "f": "pow{f}({0}, {1})"},
    arithmetic.absolute: {"bu": "{0}", "i": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}", "f": "fabs{f}({0})"},
    arithmetic.sign: {"u": "{0} != 0", "if": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)"},
    arithmetic.floor_divide: {"iu": "floored_quotient({0}, {1})", "f": "real_floored_quotient({0}, {1})"},
    arithmetic.remainder: {"iu": "floored_rest({0}, {1})", "f": "real_floored_rest({0}, {1})"},
    arithmetic.fmod: {"iu": "truncated_rest({0}, {1})", "f": "fmod{f}({0}, {1})"},
    arithmetic.maximum: {"biuf": "{0} >= {1} || {0} != {0} ? {0} : {1}"},
    arithmetic.minimum: {"biuf": "{0} <= {1} || {0} != {0} ? {0} : {1}"},
    arithmetic.fmax: {"biuf": "{0} >= {1} || {1} != {1} ? {0} : {1}"},
    arithmetic.fmin: {"biuf": "{0} <= {1} || {1} != {1} ? {0} : {1}"},
    logic.isnan: {"biuf": "{0} != {0}"},
    logic.isinf: {"biu": "false", "f": "isinf({0})"},
    logic.isfinite: {"biu": "true", "f": "isfinite({0})"},
    logic.signbit: {"f": "signbit({0})"},
    logic.logical_and: {"biuf": "{0} && {1}"},
    logic.logical_or: {"biuf": "{0} || {1}"},
    logic.logical_xor: {"biuf": "!{0} != !{1}"},
    logic.logical_not: {"biuf": "!{0}"},
    logic.bitwise_and: {"biu": "{0} & {1}"},
    logic.bitwise_or: {"biu": "{0} | {1}"},
    logic.bitwise_xor: {"biu": "{0} ^ {1}"},
    logic.invert: {"b": "!{0}", "iu": "~{0}"},
    logic.left_shift: {"iu": "(u64){1} < {bits} ? ({U}){0} << {1} : 0"},
    logic.right_shift: {
        "i": "{0} >> ((u64){1} < {bits} ? {1} : {bits} - 1)",
        "u": "(u64){1} < {bits} ? {0} >> {1} : 0",
    },
    transcendental.arctan2: {"f": "atan2{f}({0}, {1})"},
    transcendental.tanh_slope: {"f": "4 * bell({0} + {0})"},
    transcendental.expit: {"f": "1 / (1 + exp{f}(-{0}))"},
    transcendental.expit_slope: {"f": "bell({0})"},
    SCIPY[special.log_expit]: {"f": "({0} < 0 ? {0} : 0) - log1p{f}(exp{f}(-fabs{f}({0})))"},
    transcendental.logaddexp: {
        "f": "{0} == {1} ? {0} + ({T})0.6931471805599453 : fmax{f}({0}, {1}) + log1p{f}(exp{f}(-fabs{f}({0} - {1})))"
    },
    SCIPY[special.gammaln]: {"f": "isinf({0}) ? {0} : lgamma{f}({0})"},
    SCIPY[special.xlogy]: {"f": "{0} == 0 && {1} == {1} ? 0 : {0} * log{f}({1})"},
}


def has_arithmetic(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def c_type(dtype: DType) -> str:
    if not has_arithmetic(dtype):
        return f"Bytes<{dtype.itemsize}>"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _form(primitive: Elementwise, dtype: DType) -> str | None:
    return next((form for kinds, form in FORMS.get(primitive, {}).items() if dtype.kind in kinds), None)


def supports(primitive: Elementwise, dtypes: Sequence[DType]) -> bool:
    return _form(primitive, dtypes[0]) is not None and len(set(dtypes)) == 1


def expression(primitive: Elementwise, operands: Sequence[str], dtype: DType, result: DType) -> str:
    """`operands` are variables, of which the first has `dtype`."""
    form = str(_form(primitive, dtype))
    if primitive is conversion.cast and dtype.kind == "f" and result.kind in "iu" and result.itemsize < 8:
        form = "(i64){0}"  # NumPy wraps where the device would saturate
    suffix, unsigned = "f" if dtype.char == "f" else "", "u64" if dtype.itemsize == 8 else "u32"
    return (
        f"({c_type(result)})({form.format(*operands, f=suffix, T=c_type(dtype), U=unsigned, bits=8 * dtype.itemsize)})"
    )


def literal(number: Any) -> str:
    dtype = number.dtype
    if not has_arithmetic(dtype):
        return c_type(dtype) + "{{" + ", ".join(map(str, number.tobytes())) + "}}"
    if dtype.kind != "f":
        return f"({c_type(dtype)}){int(number) % 2**64}ull"
    if np.isfinite(number):
        return repr(float(number)) + ("f" if dtype.char == "f" else "")
    return f"({c_type(dtype)})__longlong_as_double((i64){np.float64(number).view(np.uint64)}ull)"
