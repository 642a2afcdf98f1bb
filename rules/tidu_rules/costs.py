"""What work is taken to cost. These guesses steer only speed and memory, and never decide what is computed.

Times are for one core. Mostly their ratios matter, and close calls on large products are measured instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tidu_rules.built_in import Movement
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitives import arithmetic, convolution, products, shapes, sources
from tidu_rules.sizes import Dim, Size
from tidu_rules.types import ArrayType

TYPICAL_SIZE = 512  # stands in for a named size

TYPICAL_RAGGED_SIZE = 8  # stands in for one that is data, such as the length of a row of a sparse matrix

# Loop nests
NANOSECONDS_AN_INSTRUCTION = 0.17  # two simple vector instructions in a cycle, at 3 GHz
NANOSECONDS_A_CACHED_BYTE = 0.02
NANOSECONDS_A_MEMORY_BYTE = 0.05
LOOP_STEP_INSTRUCTIONS = 2  # to count, and to branch
LOOP_ENTRY_INSTRUCTIONS = 6
SCALAR_ACCESS_INSTRUCTIONS = 3  # for each lane, where lanes are not near each other
NANOSECONDS_A_PART = 20  # for a thread to take one more part of a kernel

# A step of a loop that is no larger loses more by a call of its own than it gains from hand-made lanes and threads.
ENTRIES_IN_A_SMALL_STEP = 1024
TRANSCENDENTALS_IN_A_SMALL_STEP = 9

# Products. A byte is one of an operand, taken into a multiply-add.
NANOSECONDS_A_FUSED_BYTE = 1 / 32  # by a loop nest
NANOSECONDS_A_TILED_BYTE = 1 / 160  # by a kernel that keeps a tile of the result in registers
TILE_ROWS, TILE_ROW_BYTES = 6, 32  # such a kernel works on whole tiles
NANOSECONDS_A_PACKED_BYTE = 0.06  # to copy an operand into the order in which tiles read it
NANOSECONDS_A_MATRIX = 40  # to set up for one matrix of a batch
NANOSECONDS_A_BLAS_MATRIX = 400  # the same in BLAS, which checks its arguments and finds buffers for packing
THIN_SIDE = 4  # with a side no longer, a product is better left to fuse with its neighbours

# Other routines
NANOSECONDS_A_LAPACK_CALL = 150.0
LAPACK_FLOPS_A_NANOSECOND = 20.0
NANOSECONDS_A_COMPARISON = 0.3  # in a sort or a binary search, which make many at once
NANOSECONDS_A_BUTTERFLY = 0.15  # for each entry of a Fourier transform, and each halving of its length
NANOSECONDS_A_SEARCHED_ENTRY = 0.5  # in argmax
NANOSECONDS_A_SERIAL_STEP = 1.0  # one instruction that waits for the last, as in a running total
NANOSECONDS_A_RECURRENCE_STEP = 3.0
NANOSECONDS_A_LOGADDEXP = 25.0  # through the C library

# Copies between pageable host memory and a GPU
TRANSFER_LATENCY_SECONDS, TRANSFER_BYTES_A_SECOND = 1e-5, 1e10

# Storing a value and loading it again takes as long as this many instructions for each entry,
_STORAGE_INSTRUCTIONS = 4
# or as a product or a reduction of operands with this many entries.
_FEW_ENTRIES = 64


def estimate(dim: Dim) -> int:
    """`dim`, with each named size at its typical value."""
    if not isinstance(dim, Size):
        return dim
    return sum(factor * TYPICAL_SIZE ** len(names) for names, factor in dim.terms)


def is_costly(graph: ArrayGraph, node: ArrayNode) -> bool:
    """Whether computing `node` again would cost more than storing and loading its results."""
    facts = facts_of(node)
    if facts.structure in (Structure.REDUCTION, Structure.MATRIX_PRODUCT):
        return any(graph.types[id].symbolic or graph.types[id].size > _FEW_ENTRIES for id in node.inputs)
    if facts.structure is Structure.ELEMENTWISE:
        return node.types[0].inexact and facts.cost > _STORAGE_INSTRUCTIONS and not _is_small_power(graph, node)
    return not (facts.structure is Structure.SOURCE or isinstance(node.operation.primitive, Movement))


def _is_small_power(graph: ArrayGraph, node: ArrayNode) -> bool:
    """Such a power compiles to a product or two."""
    exponent = graph.producers.get(node.inputs[-1]) if node.operation.primitive is arithmetic.power else None
    is_number = exponent is not None and exponent.operation.primitive is sources.constant and not exponent.type.ndim
    return exponent is not None and is_number and exponent.operation.params["literal"].value in (2, 3, 4)


def product_sides(left: ArrayType, right: ArrayType) -> tuple[int, int, int, int]:
    """Batch, rows, depth and columns."""
    *batch, rows, depth, columns = map(estimate, (*left.shape, right.shape[-1]))
    return math.prod(batch), rows, depth, columns


def filter_shape(operation: Operation, operands: Sequence[ArrayType]) -> list[int]:
    """Of a convolution, or of either of its gradients."""
    is_result = operation.primitive is convolution.convolve_filter_gradient
    return list(map(estimate, operation.params["shape"] if is_result else operands[1].shape))


def nanoseconds(operation: Operation, operands: Sequence[ArrayType], result: ArrayType) -> float:
    """What an application adds to a plan, for choosing between ways to compute one value."""
    primitive, itemsize = operation.primitive, result.dtype.itemsize
    match primitive._facts.structure:
        case Structure.MATRIX_PRODUCT:
            batch, rows, depth, columns = product_sides(*operands)
            setup = NANOSECONDS_A_BLAS_MATRIX if primitive is products.blas_matmul else NANOSECONDS_A_MATRIX
            tiled = _round_up(rows, TILE_ROWS) * depth * _round_up(columns * itemsize, TILE_ROW_BYTES)
            return batch * (setup + tiled * NANOSECONDS_A_TILED_BYTE) + _traffic(*operands, result)
        case Structure.CONVOLUTION:
            given = operands[0] if primitive is convolution.convolve_input_gradient else operands[1]
            outputs = result if primitive is convolution.convolve else given
            terms = estimate(outputs.size) * math.prod(filter_shape(operation, operands)[1:])
            return NANOSECONDS_A_MATRIX + terms * itemsize * NANOSECONDS_A_TILED_BYTE + _traffic(*operands, result)
        case Structure.REDUCTION:
            return estimate(operands[0].nbytes) * NANOSECONDS_A_FUSED_BYTE + _traffic(result)
        case Structure.ELEMENTWISE | Structure.SOURCE | Structure.VIEW:
            # These fuse into whatever reads them. But windows are copied for a product, and added back after one.
            if primitive not in (shapes.windows, arithmetic.add):
                return 0.0
    return max(map(_traffic, (*operands, result)))


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _traffic(*types: ArrayType) -> float:
    return sum(estimate(type.nbytes) for type in types) * NANOSECONDS_A_MEMORY_BYTE
