"""Estimates of seconds on one core. Only their ratios matter, and close calls on large work are measured instead."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tidu._compiler.elect.products import BLAS, OWN
from tidu_rules.operation import Operation
from tidu_rules.sizes import Dim, estimate
from tidu_rules.types import ArrayType

TYPICAL_SIZE = 256  # stands in for a named size
THIN_SIDE = 4  # a hand-written product with a side no longer than this stays fused with its neighbours
MOST_TAPS = 1024  # a convolution kernel lists its taps, so wider hand-written windows stay as they are
MEMORY_BYTES_A_SECOND = 20e9
# Of operand, taken into multiply-adds.
FUSED_BYTES_A_SECOND = 32e9
TILED_BYTES_A_SECOND = 160e9
TILE_ROWS, TILE_BYTES = 6, 32
CALL_SECONDS = {OWN: 40e-9, BLAS: 400e-9}  # for each matrix of a batch

_WINDOWS = frozenset(["windows", "overlap_add", "concatenate", "embed", "update", "add"])


def typical(dims: Iterable[Dim]) -> list[int]:
    return [estimate(n, TYPICAL_SIZE) for n in dims]


def product_sides(left: ArrayType, right: ArrayType) -> tuple[int, int, int, int]:
    """Batch, rows, depth and columns."""
    *batch, rows, depth, columns = typical((*left.shape, right.shape[-1]))
    return math.prod(batch), rows, depth, columns


def filter_shape(convolution: Operation, operands: Sequence[ArrayType]) -> list[int]:
    return typical(convolution.params["shape"] if convolution.name == "convolve_filter_gradient" else operands[1].shape)


def seconds(operation: Operation, operands: Sequence[ArrayType], result: ArrayType) -> float:
    """Views and elementwise work cost nothing of their own, since they fuse into whatever reads them."""
    name, itemsize = operation.name, result.dtype.itemsize
    if name in CALL_SECONDS:
        batch, rows, depth, columns = product_sides(*operands)
        tiled = _round_up(rows, TILE_ROWS) * depth * _round_up(columns * itemsize, TILE_BYTES)
        return batch * (CALL_SECONDS[name] + tiled / TILED_BYTES_A_SECOND) + _traffic(*operands, result)
    if name.startswith("convolve"):
        outputs = {"convolve": result, "convolve_input_gradient": operands[0]}.get(name, operands[1])
        terms = math.prod(typical(outputs.shape) + filter_shape(operation, operands)[1:])
        return CALL_SECONDS[OWN] + terms * itemsize / TILED_BYTES_A_SECOND + _traffic(*operands, result)
    if name == "reduce_sum":
        return _bytes(operands[0]) / FUSED_BYTES_A_SECOND + _traffic(result)
    return _traffic(max(*operands, result, key=_bytes)) if name in _WINDOWS else 0.0


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _bytes(type: ArrayType) -> int:
    return typical([type.nbytes])[0]


def _traffic(*types: ArrayType) -> float:
    return sum(map(_bytes, types)) / MEMORY_BYTES_A_SECOND
