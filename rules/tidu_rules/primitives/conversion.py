"""Selection, casts, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import Elementwise, sample
from tidu_rules.types import real_dtype

where = Elementwise(
    "where",
    sample(np.array([True, False, True]), (2, 3), ()),
    impl=np.where,
    dtype=lambda condition, a, b: a,
    cost=1,
    harmless=True,
)
where.linear_in((1, 2))


@where.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    zero = outputs[0].dtype.type(0)
    chosen = where(primals[0], *[zero if tangent is None else tangent for tangent in tangents[1:]])
    return [np.broadcast_to(chosen, outputs[0].shape)]


@where.def_masked_transpose
def _(builder: Any, cotangents: Any, masks: Any, inputs: Any) -> tuple[list[Any], list[Any]]:
    (ct,), (mask,), condition = cotangents, masks, inputs[0].primal
    results = [None, np.where(condition, ct, 0), np.where(condition, 0, ct)]
    chosen = np.broadcast_to(condition, ct.shape)
    return results, [None, chosen, ~chosen] if mask is None else [None, mask & chosen, mask & ~chosen]


# The cotangents of these are converted to their operands' dtypes with the rest of `Elementwise`'s summing down.
cast = Elementwise(
    "cast",
    sample((5,), kinds="f", dtype=np.dtype(complex)),
    impl=lambda x, *, dtype: x.astype(dtype),
    dtype=lambda x, *, dtype: dtype,
    cost=1,
)
cast.linear_in((0,))
cast.def_transpose(lambda builder, cotangents, inputs, *, dtype: cotangents)
cast.def_linearity(lambda active, *, dtype: (0,) if dtype.kind in "fc" else None)

real = Elementwise("real", sample((5,), kinds="c"), impl=np.real, dtype=real_dtype, cost=1)
real.linear_in((0,))
real.def_transpose(lambda builder, cotangents, inputs: cotangents)

imag = Elementwise("imag", sample((5,), kinds="c"), impl=np.imag, dtype=real_dtype, cost=1)
imag.linear_in((0,))
imag.def_transpose(lambda builder, cotangents, inputs: [make_complex(0.0, cotangents[0])])

conjugate = Elementwise(np.conjugate, sample((5,), kinds="c"), cost=1)
conjugate.linear_in((0,))
conjugate.def_transpose(lambda builder, cotangents, inputs: [np.conj(cotangents[0])])


def _make_complex(re: Any, im: Any) -> Any:
    result = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re, np.complex64))
    result.real, result.imag = re, im
    return result


make_complex: Elementwise = Elementwise(
    "complex",
    sample((2, 3), (3,), kinds="f"),
    impl=_make_complex,
    dtype=lambda re, im: np.result_type(re, np.complex64),
    cost=1,
)
make_complex.linear_in((0, 1))
make_complex.def_transpose(lambda builder, cotangents, inputs: [np.real(cotangents[0]), np.imag(cotangents[0])])

stop_gradient = Elementwise("stop_gradient", sample((5,), kinds="i"), impl=lambda x: x, cost=0)
stop_gradient.def_derivative(None)
stop_gradient.def_lowering(lambda x: x)
