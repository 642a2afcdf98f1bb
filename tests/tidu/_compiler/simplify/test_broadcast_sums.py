import numpy as np
import pytest

import tidu
from tests.tidu._compiler.recognise.written_by_hand import core_graph, normal
from tidu._compiler.lower.validity import check_core
from tidu._compiler.recognise import recognise
from tidu._compiler.simplify import broadcast_sums
from tidu._compiler.simplify.rewriter import rewrite
from tidu._tracing.record.replay import replay


def rewritten_gradient(loss, a, b):
    gradient = tidu.grad(lambda a, b: loss((a[:, :, None] * b).sum(1)), (0, 1))
    graph = rewrite(core_graph(gradient, a, b), broadcast_sums.RULES, exact=False)
    check_core(graph)
    with np.errstate(invalid="ignore"):
        results = replay(graph, [a, b])
        np.testing.assert_allclose(results, gradient(a, b), atol=1e-10)
    return graph, results


def test_the_gradient_of_a_products_total_never_spans_all_three_axes():
    graph, _ = rewritten_gradient(np.sum, *normal((9, 9), (9, 9)))
    assert max(type.size for type in graph.types) == 81


@pytest.mark.parametrize("entry", [1.0, np.inf, np.nan])
def test_a_masked_gradient_is_a_matrix_product_and_still_discards_what_is_not_finite(entry):
    a, b = normal((64, 64), (64, 64))
    b[3, 0] = entry
    graph, results = rewritten_gradient(lambda c: np.sum(np.sin(c[:, 1:])), a, b)
    assert [match.kind for match in recognise(graph)] == [tidu.PatternKind.MATMUL] * 3
    assert np.isfinite(results).all()
