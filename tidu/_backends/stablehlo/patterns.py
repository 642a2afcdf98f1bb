"""Pooling and batch norm, raised to the operations that StableHLO has for them. Election has raised the products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._backends.coverage import PatternKind
from tidu._backends.stablehlo.sequences import reduce, reduce_window
from tidu._backends.stablehlo.writer import Tensor
from tidu_rules.built_in import combiner_named
from tidu_rules.primitives.arithmetic import add


def _pooling(x: Tensor, *, combine: str, window: Any, stride: Any, dilation: Any) -> list[Tensor]:
    return [reduce_window(combiner_named(combine), x, window, stride, dilation, [(0, 0)] * x.ndim)]


def _parts(operands: Sequence[Tensor], roles: Sequence[str], axis: int) -> dict[str, Tensor]:
    given, x = dict(zip(roles, operands)), operands[0]
    absent = {role: number for role, number in (("scale", 1), ("shift", 0)) if role not in given}
    return given | {role: x.full(number, [x.shape[axis]]) for role, number in absent.items()}


def _epsilon(eps: float) -> tuple[float, str]:
    """The attribute is a float32, whatever the operands are."""
    rounded = float(np.float32(eps))
    return rounded, f"{np.format_float_scientific(rounded, trim='0')} : f32"


def _training(*operands: Tensor, axis: int, eps: float, roles: Sequence[str]) -> list[Tensor]:
    """XLA takes the variance as the mean square less the squared mean, which cancels unless `x` is centred first."""
    parts, x, (rounded, attribute) = _parts(operands, roles, axis), operands[0], _epsilon(eps)
    centre = reduce(add, x, axes=[i for i in range(x.ndim) if i != axis]) / (x.type.size // x.shape[axis])
    centred = x - centre.broadcast(x.shape, [axis])
    # In this unit the rounded epsilon is the true one.
    unit = math.sqrt(rounded / eps) if x.dtype == np.float64 and rounded != eps else None
    y, mean, variance = x.writer.emit(
        "batch_norm_training",
        [centred * unit if unit else centred, parts["scale"], parts["shift"]],
        [x.type, centre.type, centre.type],
        epsilon=attribute,
        feature_index=axis,
    )
    return [y, centre + mean, variance / unit**2 if unit else variance]


def _inference(*operands: Tensor, axis: int, eps: float, roles: Sequence[str]) -> list[Tensor]:
    parts, x, (rounded, attribute) = _parts(operands, roles, axis), operands[0], _epsilon(eps)
    variance = parts["variance"] + (eps - rounded) if x.dtype == np.float64 and rounded != eps else parts["variance"]
    others = parts["scale"], parts["shift"], parts["mean"], variance
    return [x.derive("batch_norm_inference", x.shape, *others, epsilon=attribute, feature_index=axis)]


RAISED: dict[PatternKind, Callable[..., list[Tensor]]] = {
    PatternKind.REDUCE_WINDOW: _pooling,
    PatternKind.BATCH_NORM_TRAINING: _training,
    PatternKind.BATCH_NORM_INFERENCE: _inference,
}
