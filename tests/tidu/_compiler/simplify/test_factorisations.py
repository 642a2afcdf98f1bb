import numpy as np
import pytest

import tidu

X = np.random.default_rng(0).normal(size=(4, 3, 3))


def factorisations(function, **options):
    compiled = tidu.jit(function, **options)
    for found, wanted in zip(tidu.tree.leaves(compiled(X)), tidu.tree.leaves(function(X)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-13)
    return sorted(kernel.name for kernel in compiled.plan(X).kernels if kernel.name.startswith(("eig", "svd")))


@pytest.mark.parametrize(("values", "whole"), [(np.linalg.eigvalsh, "eigh"), (np.linalg.svdvals, "svd")])
def test_values_and_their_gradient_share_one_factorisation(values, whole):
    both = tidu.value_and_grad(lambda x: np.sum(values(x) ** 3))
    assert factorisations(both) == [whole]
    assert factorisations(lambda x: tidu.scan(lambda y, row: (both(y + row)[1] / 9, None), x[0], x)) == [whole]
    assert factorisations(values) == [values.__name__]
    assert len(factorisations(both, numerics=tidu.Numerics.EXACT)) == 2


def test_those_of_another_matrix_or_triangle_stay_apart():
    def several(x):
        return np.linalg.eigvalsh(x, "U"), np.linalg.eigvalsh(x + 1), np.linalg.eigh(x)

    assert factorisations(several) == ["eigh", "eigvalsh", "eigvalsh"]
