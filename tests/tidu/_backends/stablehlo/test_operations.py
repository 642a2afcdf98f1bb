import numpy as np
import pytest

import tidu
from tests.tidu._backends.differential import BUILT_INS, edge_values, on_edges, require_agreement, sampled, structural
from tidu._backends.stablehlo.compile import compile_graph
from tidu._backends.stablehlo.functions import ENTRYWISE
from tidu._backends.stablehlo.linear_algebra import LINEAR_ALGEBRA
from tidu._backends.stablehlo.movement import MOVEMENT
from tidu._backends.stablehlo.sequences import SEQUENCES
from tidu_rules.primitives.sources import constant, iota

pytest.importorskip("jax", reason="running StableHLO needs the xla extra")


def on_xla(graph):
    return compile_graph(graph, tidu.Numerics.FAST, {})


def test_operations_that_are_not_entrywise_agree_with_the_reference_on_their_samples():
    require_agreement(sampled([*MOVEMENT, *SEQUENCES, *LINEAR_ALGEBRA, constant, iota]), on_xla)


def test_complex_functions_agree_with_the_reference_on_their_samples():
    served = [primitive for primitive, rules in ENTRYWISE.items() if "c" in "".join(rules)]
    require_agreement([(op, xs) for op, xs in sampled(served) if xs[0].dtype.kind == "c"], on_xla)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float64"])
def test_entrywise_operations_keep_numpys_meaning_on_awkward_values(dtype):
    # XLA on a CPU flushes subnormal numbers to zero, which is within the absolute tolerance.
    require_agreement(on_edges(ENTRYWISE, dtype), on_xla)


def test_half_precision_is_computed_as_in_numpy():
    names = ["add", "floor_divide", "hypot", "log2", "cast", "less"]
    require_agreement(on_edges(map(BUILT_INS.get, names), "float16"), on_xla)


def test_signed_and_unsigned_integers_compare_exactly():
    signed, unsigned = edge_values("int64"), edge_values("uint64")[:, None]
    names, orders = ["less", "greater_equal", "equal", "not_equal"], [[signed, unsigned], [unsigned, signed]]
    require_agreement([(BUILT_INS[name].bind(), pair) for name in names for pair in orders], on_xla)


def test_ties_nans_repeated_indices_and_empty_axes_are_treated_as_in_numpy():
    require_agreement(structural(["float64", "bool", "uint8"]), on_xla)


def test_the_tails_of_the_normal_distribution_keep_their_digits():
    def tails(p, x):
        return tidu.special.ndtri(p), tidu.special.log_ndtr(x), tidu.special.erfcx(-x), np.log2(2.0 ** np.round(x))

    arguments = np.array([1e-300, 1e-40, 1e-9, 0.1, 0.126, 0.6, 1 - 1e-12]), np.array([-300, -40, -3.1, -2.9, 2, 9])
    results = tidu.jit(tails, backend=tidu.Backend.STABLEHLO)(*arguments)
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(tails(*arguments)), rtol=1e-13)
    np.testing.assert_array_equal(results[3], np.round(arguments[1]))
