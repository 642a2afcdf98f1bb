"""One entry of each elementwise primitive, in C++."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

_LIBRARY_NAMES = {
    **{name: name for name in ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "rint")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ndtr": "normcdf",
    "ndtri": "normcdfinv",
}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}

# By name, and by the kinds of the first operand. `f` is the suffix of float32 functions, and `T` that operand's type.
# Integers are computed in the unsigned `U`, where overflow is defined. The result is converted to its own type.
_FORMS: dict[str, dict[str, str]] = {
    **{name: {"f": function + "{f}({0})"} for name, function in _LIBRARY_NAMES.items()},
    **{name: {"biuf": "{0} " + sign + " {1}"} for name, sign in _COMPARISONS.items()},
    **{name: {"biu": "{0}", "f": name + "{f}({0})"} for name in ("floor", "ceil", "trunc")},
    **{name: {"f": name + "{f}({0}, {1})"} for name in ("hypot", "copysign", "nextafter")},
    "where": {"b": "{0} ? {1} : {2}"},
    "cast": {"biuf": "{0}"},
    "add": {"b": "{0} || {1}", "iu": "({U}){0} + ({U}){1}", "f": "{0} + {1}"},
    "subtract": {"iu": "({U}){0} - ({U}){1}", "f": "{0} - {1}"},
    "multiply": {"b": "{0} && {1}", "iu": "({U}){0} * ({U}){1}", "f": "{0} * {1}"},
    "square": {"iu": "({U}){0} * ({U}){0}", "f": "{0} * {0}"},
    "negative": {"iu": "0 - ({U}){0}", "f": "-{0}"},
    "divide": {"f": "{0} / {1}"},
    "reciprocal": {"iu": "truncated_quotient<{T}>(1, {0})", "f": "1 / {0}"},
    "power": {"iu": "integer_power({0}, {1})", "f": "pow{f}({0}, {1})"},
    "absolute": {"bu": "{0}", "i": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}", "f": "fabs{f}({0})"},
    "sign": {"u": "{0} != 0", "if": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)"},
    "floor_divide": {"iu": "floored_quotient({0}, {1})", "f": "real_floored_quotient({0}, {1})"},
    "remainder": {"iu": "floored_rest({0}, {1})", "f": "real_floored_rest({0}, {1})"},
    "fmod": {"iu": "truncated_rest({0}, {1})", "f": "fmod{f}({0}, {1})"},
    "maximum": {"biuf": "{0} >= {1} || {0} != {0} ? {0} : {1}"},
    "minimum": {"biuf": "{0} <= {1} || {0} != {0} ? {0} : {1}"},
    "fmax": {"biuf": "{0} >= {1} || {1} != {1} ? {0} : {1}"},
    "fmin": {"biuf": "{0} <= {1} || {1} != {1} ? {0} : {1}"},
    "isnan": {"biuf": "{0} != {0}"},
    "isinf": {"biu": "false", "f": "isinf({0})"},
    "isfinite": {"biu": "true", "f": "isfinite({0})"},
    "signbit": {"f": "signbit({0})"},
    "logical_and": {"biuf": "{0} && {1}"},
    "logical_or": {"biuf": "{0} || {1}"},
    "logical_xor": {"biuf": "!{0} != !{1}"},
    "logical_not": {"biuf": "!{0}"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "invert": {"b": "!{0}", "iu": "~{0}"},
    "left_shift": {"iu": "(u64){1} < {bits} ? ({U}){0} << {1} : 0"},
    "right_shift": {"i": "{0} >> ((u64){1} < {bits} ? {1} : {bits} - 1)", "u": "(u64){1} < {bits} ? {0} >> {1} : 0"},
    "arctan2": {"f": "atan2{f}({0}, {1})"},
    "tanh_slope": {"f": "4 * bell({0} + {0})"},
    "expit": {"f": "1 / (1 + exp{f}(-{0}))"},
    "expit_slope": {"f": "bell({0})"},
    "log_expit": {"f": "({0} < 0 ? {0} : 0) - log1p{f}(exp{f}(-fabs{f}({0})))"},
    "logaddexp": {
        "f": "{0} == {1} ? {0} + ({T})0.6931471805599453 : fmax{f}({0}, {1}) + log1p{f}(exp{f}(-fabs{f}({0} - {1})))"
    },
    "gammaln": {"f": "isinf({0}) ? {0} : lgamma{f}({0})"},
    "xlogy": {"f": "{0} == 0 && {1} == {1} ? 0 : {0} * log{f}({1})"},
}
NAMES = frozenset(_FORMS)


def has_arithmetic(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def c_type(dtype: DType) -> str:
    if not has_arithmetic(dtype):
        return f"Bytes<{dtype.itemsize}>"
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _form(name: str, dtype: DType) -> str | None:
    return next((form for kinds, form in _FORMS.get(name, {}).items() if dtype.kind in kinds), None)


def supports(name: str, dtypes: Sequence[DType]) -> bool:
    return _form(name, dtypes[0]) is not None and len(set(dtypes)) == 1


def expression(name: str, operands: Sequence[str], dtype: DType, result: DType) -> str:
    """`operands` are variables, of which the first has `dtype`."""
    form = str(_form(name, dtype))
    if name == "cast" and dtype.kind == "f" and result.kind in "iu" and result.itemsize < 8:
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
