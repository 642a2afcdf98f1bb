import pickle
import random

import numpy as np
import pytest

import tidu
from tidu._tracing.record.tracer import Tracer
from tidu_rules.sizes import Size, assume_nonnegative, exact_quotient, provably_nonnegative, same, substitute, traced
from tidu_rules.types import broadcast_shapes

n, m = Size.named("n"), Size.named("m")


def polynomial(generator):
    return sum(generator.randint(-3, 3) * term for term in (1, n, m, n * m, n * n))


@pytest.mark.parametrize("seed", range(20))
def test_arithmetic_on_sizes_agrees_with_arithmetic_on_their_values(seed):
    generator = random.Random(seed)
    a, b = polynomial(generator), polynomial(generator)
    values = {"n": generator.randrange(9), "m": generator.randrange(9)}
    x, y = substitute(a, values), substitute(b, values)
    assert [substitute(size, values) for size in (a + b, a - b, a * b, a**2)] == [x + y, x - y, x * y, x**2]
    assert repr(exact_quotient(a * b, b)) == repr(a)


def test_a_constant_polynomial_is_an_integer_and_an_inexact_quotient_is_none():
    assert type(n + 2 - n) is int
    assert exact_quotient(n + 1, 2) is None
    assert exact_quotient(n, m) is None


def test_the_sizes_in_types_are_equal_if_they_are_one_polynomial():
    assert (n + 1) * m == m + m * n
    assert n not in (m, 0, 1, 2 * n)


def test_a_comparison_of_traced_sizes_is_answered_only_if_it_holds_for_every_size():
    n = traced(Size.named("n"))
    assert n + 1 > n
    assert n + 1 != 0
    assert not same((n, 1), (m, 1))
    equalities = lambda: n == m, lambda: m == n, lambda: 2 * n == n, lambda: m - n != 0, lambda: n**2 // n == 1
    for question in (*equalities, lambda: n > 0, lambda: bool(n), lambda: range(n)):
        with pytest.raises(tidu.ShapeError):
            question()


def test_an_assumed_bound_lasts_as_long_as_its_transform():
    with Tracer("test"):
        assert assume_nonnegative(n - 2)
        assert n > 1
        assert not assume_nonnegative(n - m)
    assert not provably_nonnegative(n - 2)


def test_equal_types_are_one_object_and_different_sizes_do_not_broadcast():
    vector = tidu.ArrayType([n], float)
    assert vector is tidu.ArrayType((n + 0,), np.float64) is pickle.loads(pickle.dumps(vector))
    assert vector.with_sizes({"n": 3}) is tidu.ArrayType((3,), float)
    with pytest.raises(tidu.ShapeError, match=r"n is not 2\*n"):
        broadcast_shapes("add", vector, tidu.ArrayType((2 * n,), float))
