"""A dependence without an influence, which makes sure that derivatives reach an effect."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.values import Linear

# Its result is its first operand, but carries a derivative whenever any of the others, its anchors, does.
tie = BuiltIn("tie", lambda x, *anchors: x, lambda x, *anchors: x, [sample((3,), (2,))])
tie.def_linearity(lambda active: [i for i, flag in enumerate(active) if flag or i == 0])
tie.def_lowering(lambda x, *anchors: x)


@tie.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    if tangents[0] is not None:
        return [tangents[0]]
    return [tie(np.zeros_like(primals[0]), next(tangent for tangent in tangents if tangent is not None))]


@tie.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    return [cotangents[0] if isinstance(inputs[0], Linear) else None, *[None] * (len(inputs) - 1)]


tie.def_batch(lambda values, axes: ([tie(*values)], [axes[0]]))
