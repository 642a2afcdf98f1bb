import copy
import json
import pickle

import numpy as np
import pytest

import tidu
from tests.tidu._tracing.surface.numerical_calls import table

SINGLE = np.ones(2, np.float32)


def returned(number):
    return tidu.jit(lambda n: n, backend=tidu.Backend.REFERENCE)(number)


def step(p, state):
    count, rate, phase = state["count"] + 1, state["rate"] * 0.5, state["phase"] * 1j
    return p * rate / (1 - 0.9**count) + phase.real, {"count": count, "rate": rate, "phase": phase}


def test_numbers_fed_back_give_pythons_dtypes_with_one_compile_through_the_native_entry(monkeypatch):
    jitted = tidu.jit(step)
    found = expected = start = SINGLE, {"count": 0, "rate": 1.0, "phase": 1j}
    for trip in range(5):
        if trip == 2:
            monkeypatch.setattr(type(jitted), "_dispatch", lambda *_: pytest.fail("the native entry declined"))
        found, expected = jitted(*found), step(*expected)
        assert found[0].dtype == np.float32 and found[1] == expected[1]
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-5)
    assert jitted(*start)[1] == step(*start)[1]
    assert jitted.cache_info().compiles == 1


def decayed(p, n):
    return p * 0.9**n, n + 1


@table(
    lambda p, n: tidu.fori_loop(0, 2, lambda _, carry: decayed(*carry), (p, n)),
    lambda p, n: tidu.while_loop(lambda carry: carry[1] < n + 2, lambda carry: decayed(*carry), (p, n)),
    lambda p, n: tidu.scan(lambda carry, _: (decayed(*carry), None), (p, n), length=2)[0],
    lambda p, n: tidu.cond(p[0] > 0, decayed, lambda p, n: (p, 0), *decayed(p, n)),
    lambda p, n: tidu.checkpoint(decayed)(*decayed(p, n)),
    lambda p, n: tidu.grad(lambda p: (p.sum(), decayed(*decayed(p, n))), has_aux=True)(p)[1],
)
def test_a_counter_stays_weak_through_the_other_transforms(call):
    jitted = tidu.jit(call, backend=tidu.Backend.REFERENCE)
    for function in call, jitted:
        p, n = function(*function(SINGLE, 0))
        assert p.dtype == np.float32 and n == 4
        np.testing.assert_allclose(p, 0.9**6, rtol=1e-6)
    assert jitted.cache_info().compiles == 1


def test_a_compiled_python_loop_may_start_from_a_returned_number():
    start = returned(1)

    def shrunk(p):
        n = start
        while p[0] > 0.1:
            p, n = p / n, n + 1
        return p, n

    p, n = tidu.jit(shrunk, backend=tidu.Backend.REFERENCE)(SINGLE)
    assert p.dtype == np.float32 and n == 5 and p[0] == pytest.approx(1 / 24)


def test_a_numpy_scalar_stays_one_beside_a_python_number():
    scale = tidu.jit(lambda p, n: (p * n, n + 1))
    for _ in range(3):
        for number, dtype in (2.0, np.float32), (np.float64(2), np.float64):
            product, after = scale(SINGLE, number)
            assert product.dtype == scale(SINGLE, after)[0].dtype == dtype
    assert scale.cache_info().compiles == 2


@pytest.mark.parametrize("number", [3, 2.5, 1 + 2j])
@table(
    lambda n: SINGLE * n,
    lambda n: n / np.float32(2),
    lambda n: np.float32(2) - n,
    lambda n: np.multiply(n, SINGLE),
    lambda n: SINGLE * (1 - 0.9 ** (n + 1)) * abs(-n) * n**-1,
    lambda n: SINGLE * np.sqrt(n),
    lambda n: tidu.vmap(lambda p: np.where(p > 0, p, n))(SINGLE),
    lambda n: SINGLE * copy.deepcopy(n) * pickle.loads(pickle.dumps(n)),
    lambda n: tidu.value_and_grad(lambda p: np.sum(abs(p * n)))(SINGLE)[0],
    lambda n: tidu.vmap(lambda p, k: p * k + k * p, (0, None))(SINGLE, n),
    lambda n: tidu.jit(lambda p, k: p * (k * n), backend=tidu.Backend.REFERENCE)(SINGLE, 2.0),
    lambda n: tidu.fori_loop(0, 2, lambda _, c: (c[0] * c[1], c[1] + 1), (SINGLE * n, n))[0],
)
def test_a_returned_number_promotes_as_pythons_does(call, number):
    found, expected = call(returned(number)), call(number)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_returned_number_has_the_attributes_of_a_numpy_scalar():
    count, rate = returned(3), returned(0.5)
    assert (count.dtype, count.shape, count.ndim, count.item(), count.astype(float)) == (np.int64, (), 0, 3, 3.0)
    assert isinstance(count, np.int64) and isinstance(rate, np.float64) and repr(rate) == "np.float64(0.5)"
    assert ["a"] * count == list("aaa") and range(9)[count] == {3: 3}[count] and json.dumps(rate) == "0.5"


def test_the_attributes_of_pythons_numbers():
    def f(x):
        assert not hasattr(x, "numerator") and not hasattr(x * np.ones(2), "is_integer")
        return x * x if x.is_integer() else x

    assert [tidu.grad(f)(x) for x in (2.0, 2.5)] == [tidu.jit(tidu.grad(f))(x) for x in (2.0, 2.5)] == [4, 1]
    assert tidu.grad(lambda x: x * np.sum(x * np.ones(5) > 0).bit_length())(1.0) == 3
    with pytest.raises(tidu.TraceError, match="as_integer_ratio"):
        tidu.grad(lambda x: x.as_integer_ratio()[0] * x)(0.5)
