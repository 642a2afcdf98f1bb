import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from numpy.lib.mixins import NDArrayOperatorsMixin

import tidu
from tests.tidu._tracing.array.oracle import X, assert_as_plain, staged, under_each_transform
from tests.tidu._tracing.surface.numerical_calls import table

units = pint.UnitRegistry()
V = np.array([1.0, 2.0, 4.0])
angles = 15 * V * units.degree


class Doubled(NDArrayOperatorsMixin):
    """Stands for twice its entries, which `__array__` forgets."""

    def __init__(self, halves):
        self.halves = halves

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.halves, dtype)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*[2 * x.halves if type(x) is Doubled else x for x in inputs], **options)

    def __array_function__(self, function, types, arguments, options):
        return function(*[2 * x.halves if type(x) is Doubled else x for x in arguments], **options)


class Choosy(Doubled):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return 0.0 if all(type(x) in (Choosy, np.ndarray) for x in inputs) else NotImplemented


class Table:
    ndim, shape = 2, (2, 3)

    def __array__(self, dtype=None, copy=None):
        return np.array([V, V**2], dtype)


class Readings(np.ma.MaskedArray):
    pass


class Logarithms(np.ndarray):
    def sum(self, *arguments, **options):
        return np.logaddexp.reduce(np.asarray(self))


class Annotated(np.ndarray):
    def __array_finalize__(self, source):
        self.note = getattr(source, "note", "")


def with_first(x, value):
    y = x.copy()
    y[0] = value
    return y


def scaled_in_place(x, factor):
    y = x.copy()
    y *= factor
    return y


@table(
    lambda x: np.sum(np.sin(x[0] * angles)),
    lambda x: np.sum(np.sin(angles * x)).magnitude,
    lambda x: np.sum(np.cos(np.multiply(x, angles))).magnitude,
    lambda x: (x * units.km + 3 * units.m).sum().m_as("m"),
    lambda x: np.dot(x, angles).m_as("rad"),
    lambda x: np.sum(np.concatenate([x * angles, angles.to("rad")])).magnitude,
    lambda x: np.sum(x + 5 * units.percent).magnitude,
    lambda x: np.sum(x * Doubled(V)) + np.sum(Doubled(V) / x) + np.sum(scaled_in_place(x, Doubled(V))),
    lambda x: np.dot(x, Doubled(V)) + np.sum(np.where(x > 0.42, Doubled(V), x)) + np.sum(np.add.outer(x, Doubled(V))),
    lambda x: with_first(x, 30 * units.percent) @ x,
    lambda x: np.sum(x * Table()),
    lambda x: np.sum(x * V.view(Annotated)) + np.dot(V.view(Annotated), x),
)
def test_a_type_that_overrides_numpy_does_the_work(call):
    assert_as_plain(call)


SPECIAL = [np.ma.array(V, mask=[0, 1, 0]), Readings(V, mask=[0, 1, 0]), V.view(Logarithms), V[None].view(np.matrix)]


@pytest.mark.parametrize("special", SPECIAL, ids=lambda x: type(x).__name__)
@table(
    lambda x, a: (x + a).sum(),
    lambda x, a: (a - x).sum(),
    lambda x, a: np.maximum(a, x).sum(),
    lambda x, a: np.diff(x, prepend=a).sum(),
    lambda x, a: x.clip(a).sum(),
)
def test_a_subclass_that_computes_otherwise_is_refused_as_an_operand(call, special):
    for run in under_each_transform(lambda x: call(x, special)):
        with pytest.raises(tidu.TraceError):
            run()


@pytest.mark.parametrize("special", [*SPECIAL, angles, Doubled(V)], ids=lambda x: type(x).__name__)
def test_what_would_lose_its_meaning_is_refused_as_an_argument_or_a_result(special):
    for transform in tidu.grad, staged, tidu.vmap:
        for function, argument in (np.sum, special), (lambda x: special, X):
            with pytest.raises(tidu.TraceError, match=type(special).__name__):
                transform(function)(argument)


def test_an_argument_that_is_not_differentiated_or_mapped_keeps_its_units():
    def wave(x, angle):
        return np.sin(x * angle).magnitude

    assert tidu.grad(wave)(1.0, 30 * units.degree) == pytest.approx(np.pi / 6 * np.cos(np.pi / 6))
    np.testing.assert_allclose(tidu.vmap(wave, (0, None))(X, 30 * units.degree), np.sin(X * np.pi / 6))


def test_a_ratio_of_quantities_is_the_number_that_it_stands_for():
    assert tidu.value_and_grad(lambda x: x * units.km / (2 * units.m))(3.0) == pytest.approx((1500, 500))


def test_a_type_that_declines_traced_arrays_is_named():
    for run in under_each_transform(lambda x: x * Choosy(V)):
        with pytest.raises(tidu.TraceError, match="Choosy"):
            run()


@table(
    lambda x: np.sum(np.sin(x * xr.DataArray(angles))),
    lambda x: np.sum(np.sin(pd.Series(V) * x * angles)),
    lambda x: np.ma.masked_less(x, 0.5).sum(),
)
def test_two_meanings_at_once_and_a_mask_on_traced_values_are_refused(call):
    for run in under_each_transform(call):
        with pytest.raises(tidu.TraceError):
            run()


def test_a_file_in_memory_is_plain_data(tmp_path):
    mapped = np.memmap(tmp_path / "entries", float, "w+", shape=3)
    mapped[:] = V
    assert_as_plain(lambda x: np.sum(mapped * x) + np.sum(x / mapped))
    assert staged(np.sum)(mapped) == 7
