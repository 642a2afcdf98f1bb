import itertools

import numpy as np
import pytest

import tidu

UFUNCS = sorted(
    {x for x in vars(np).values() if isinstance(x, np.ufunc) and x.signature is None and x is not np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
FLOATS = np.array([0.0, -0.0, 0.5, -2.0, 3.25, np.inf, -np.inf, np.nan])
OPERANDS = [
    FLOATS,
    FLOATS.astype(np.float32),
    np.array([0, 1, 2, 3, 100, 7, 5, 127], np.int8),
    np.arange(8) % 3 == 0,
    np.arange(8) * (0.5 - 0.25j) + 0.1,
]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_promotes_and_treats_special_values_as_numpy_does(ufunc):
    pairs = [(x[:, None], y) for x in OPERANDS for y in (x, OPERANDS[2], 2, 1.5)]
    compared = 0
    for operands in pairs if ufunc.nin == 2 else itertools.product(OPERANDS):
        with np.errstate(all="ignore"):
            try:
                expected = ufunc(*operands)
            except TypeError:
                with pytest.raises(tidu.TraceError):
                    tidu.make_graph(ufunc)(*operands)
                continue
            got = tidu.vmap(ufunc, (0, None)[: ufunc.nin])(*operands)
        for a, b in zip(tidu.tree.leaves(got), tidu.tree.leaves(expected), strict=True):
            tolerance = 8 * np.finfo(b.dtype).eps if b.dtype.kind in "fc" else 0
            np.testing.assert_allclose(a, b, rtol=tolerance, strict=True, err_msg=str(operands))
            compared += 1
    assert compared
