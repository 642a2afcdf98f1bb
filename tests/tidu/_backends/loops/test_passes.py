"""What each pass decides, seen in the nests that it leaves. The fuzzer checks that their results are right."""

import numpy as np
import pytest

import tidu
from tidu._backends.loops.expressions import Affine
from tidu._backends.loops.fusion import common_loops, fuse
from tidu._backends.loops.listing import coalesced_loops, expressions_of, list_nest
from tidu._backends.loops.overwrite import Overwriter
from tidu._backends.loops.stages import build_stages
from tidu._backends.loops.storage import Operands
from tidu_rules.facts import facts_of
from tidu_rules.primitives.transcendental import exp
from tidu_rules.sizes import Size

MATRIX = np.ones((200, 300))


def stages_of(function, *arguments):
    graph = tidu.jit(function).plan(*arguments).core
    return build_stages(graph, lambda node: Operands.FUSED if facts_of(node).fusible else Operands.DENSE)


def nests_of(function, *arguments):
    return fuse(Overwriter(stages_of(function, *arguments)).finish())


def operations_in(nest):
    return [expr.op for expr in expressions_of(nest)]


def test_a_chain_of_maps_and_views_into_a_sum_is_one_nest():
    (nest,) = nests_of(lambda x: np.sum(np.exp(x.T[1:] * 2)[::-1]), MATRIX)
    assert nest.extents == (299, 200) and len(nest.statements) == 1


def test_sibling_reductions_share_a_pass_and_their_operand_stays_in_registers():
    def sums(x):
        y = np.exp(x)
        return y.sum(0), y.sum(1), y.max()

    (nest,) = nests_of(sums, MATRIX)
    assert len(nest.statements) == 3 and operations_in(nest).count(exp) == 1


@pytest.mark.parametrize(("function", "stores"), [(np.exp, 2), (lambda x: 2 * x + 1, 1)])
def test_a_value_that_two_passes_need_is_stored_only_if_it_is_costly(function, stores):
    first, _ = nests_of(lambda x: function(x) / np.sum(function(x)), MATRIX)
    assert len(first.statements) == stores


def test_a_short_last_axis_is_unrolled_so_pairs_are_never_stored():
    energy = tidu.grad(lambda x: np.sum(1 / (1 + np.sum((x[:, None] - x) ** 2, axis=2))))
    nests = nests_of(energy, np.ones((100, 3)))
    assert nests[0].extents == (100, 100)
    assert max(statement.slot.type.size for nest in nests for statement in nest.statements) == 300


def test_tiny_arrays_become_scalars():
    (nest,) = nests_of(lambda y: np.sum(np.stack([y[1] * y[0], -y[0]]) + y), np.ones(2))
    assert nest.extents == () and len(nest.statements) == 1


def test_a_roll_is_a_guard_and_not_a_copy():
    (nest,) = nests_of(lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 1), MATRIX)
    assert operations_in(nest).count("guard") == 2


@pytest.mark.parametrize("transform", [lambda f: f, tidu.grad])
def test_small_writes_do_work_in_proportion_to_their_number(transform):
    def chain(x):
        y = np.sin(x)
        for i in range(1, 40):
            y[i] = y[i] * y[i - 1]
        return np.sum(y * y)

    large = [nest for nest in nests_of(transform(chain), np.ones(5000)) if nest.extents]
    assert len(large) <= 4


def test_an_update_copies_an_array_that_is_still_needed():
    def both(x):
        old = np.cumsum(x)
        new = old.copy()
        new[0] = -1
        return np.cumsum(new) + old

    np.testing.assert_array_equal(tidu.jit(both)(np.ones(30))[:2], [0, 3])


@pytest.mark.parametrize(
    ("step", "shares"), [(lambda u: u * 2, True), (lambda u: u + u[::-1], False), (lambda u: u, True)]
)
def test_an_output_takes_an_inputs_memory_only_if_each_entry_is_read_before_it_is_written(step, shares):
    assert Overwriter(stages_of(step, MATRIX)).share(0, 0) is shares


def test_nests_that_differ_only_in_their_memory_have_one_fingerprint():
    def fingerprint(function):
        (nest,) = nests_of(function, MATRIX)
        expressions = expressions_of(nest)
        return list_nest(nest, expressions, coalesced_loops(nest, expressions)).listing.fingerprint

    assert fingerprint(lambda x: x[3] * 2) == fingerprint(lambda x: x[77] * 2) != fingerprint(lambda x: x[3] * 3)


def test_common_loops_refine_both_shapes():
    n = Size.named("n")
    assert common_loops((6, 4), (2, 12)) == (2, 3, 4)
    assert common_loops((3 * n,), (n, 3)) == (n, 3)
    assert common_loops((6, 4), (4, 6)) is None


def test_the_sign_of_an_index_is_known_only_if_it_never_changes():
    assert [Affine(offset, (1,)).is_negative((5,)) for offset in (-5, -4, 0)] == [True, None, False]
