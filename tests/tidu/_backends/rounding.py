"""How far rounding may move each result of a program, found by running the reference with its roundings disturbed.

An operation is disturbed in its own precision. So a result in double precision gets a single-precision tolerance only
if single-precision rounding reaches it, and one that is only moved or selected gets none.
"""

import functools
import math
from unittest import mock

import numpy as np

from tidu._backends import reference
from tidu_rules.built_in import combiner
from tidu_rules.facts import TRANSCENDENTAL, Structure, facts_of
from tidu_rules.primitives.arithmetic import add, divide, multiply, reciprocal, sqrt, square, subtract
from tidu_rules.primitives.conversion import cast
from tidu_rules.roles import ADJOINT

RUNS = 4
ULPS = 4  # of one operation: the CPU's envelope for maps
MARGIN = 8  # times the largest movement in those runs, which are only a sample


def tolerances(run):
    """An absolute tolerance for each of the arrays that `run()` computes on the reference backend."""
    expected, moved = run(), []
    for seed in range(RUNS):
        with mock.patch.object(reference, "run_node", functools.partial(_run_disturbed, reference.run_node, seed)):
            moved.append([_largest(np.subtract(x, y, dtype=complex)) for x, y in zip(run(), expected)])
    return MARGIN * np.max(moved, axis=0)


def _largest(x):
    return np.max(np.abs(x), initial=0, where=np.isfinite(x))


def _run_disturbed(run_node, seed, node, operands, sizes):
    facts, ulps = facts_of(node), ULPS
    is_product = facts.structure is Structure.MATRIX_PRODUCT
    adds_cotangents = node.role is ADJOINT and node.operation.primitive is add  # which a compiler may regroup
    if is_product or adds_cotangents or combiner(node.operation) is add:
        # A sum in another order is the exact sum of terms that are a little off. Their errors make a random walk.
        terms = operands[0].shape[-1] if is_product else max(x.size for x in operands) / max(node.type.size, 1)
        ulps += math.sqrt(terms)
        operands = [_disturbed(x, ulps, seed, spares_short=True) for x in operands]
        is_correctly_rounded = not is_product and facts.structure is not Structure.REDUCTION
    elif node.operation.primitive in (add, subtract, multiply, divide, square, reciprocal, sqrt, cast):
        is_correctly_rounded = True
    elif facts.structure is Structure.ELEMENTWISE and facts.cost >= TRANSCENDENTAL:
        is_correctly_rounded = False
    else:
        return run_node(node, operands, sizes)
    return [_disturbed(x, ulps, seed, spares_short=is_correctly_rounded) for x in run_node(node, operands, sizes)]


def _disturbed(x, ulps, seed, spares_short):
    """Equal numbers are moved alike, so that ties stay ties. A short one, which ends in zero bits, was not rounded."""
    x = np.asarray(x)
    if x.dtype.kind == "c":
        return _disturbed(x.real, ulps, seed, spares_short) + 1j * _disturbed(x.imag, ulps, seed, spares_short)
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"u{x.itemsize}").astype(np.uint64)
    hashed = (bits ^ bits >> 32) * (np.random.default_rng(seed).integers(1 << 63, dtype=np.uint64) | 1)
    factor = 1 + ulps * float(np.finfo(x.dtype).eps) * (hashed / 2.0**63 - 1)
    return np.where(spares_short & (bits % 256 == 0), x, x * factor).astype(x.dtype)
