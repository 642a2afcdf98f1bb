"""A jitted function never answers from a trace of what has since changed."""

import dataclasses
import functools
import sys
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

import tidu

GAIN = 2.0


def helper(x):
    return GAIN * x


class Model:
    shared = 2.0

    def __init__(self):
        self.gain = 2.0

    @property
    def doubled(self):
        return 2 * self.gain

    def __call__(self, x):
        return self.gain * x


class Slotted:
    __slots__ = ("gain",)


def a_global(patch):
    return lambda x: helper(x), lambda gain: patch.setattr(sys.modules[__name__], "GAIN", gain)


def a_helper_redefined(patch):
    return lambda x: helper(x), lambda gain: patch.setattr(sys.modules[__name__], "helper", lambda x: gain * x)


def a_cell(patch):
    gain = 2.0

    def change(new):
        nonlocal gain
        gain = new

    return lambda x: gain * x, change


def an_attribute(patch):
    return (model := Model()), functools.partial(setattr, model, "gain")


def a_property(patch):
    model = Model()
    return lambda x: model.doubled * x, functools.partial(setattr, model, "gain")


def a_class_attribute(patch):
    model = Model()
    return lambda x: model.shared * x, functools.partial(patch.setattr, Model, "shared")


def a_slot(patch):
    (model := Slotted()).gain = 2.0
    return lambda x: model.gain * x, functools.partial(setattr, model, "gain")


def an_attribute_of_a_librarys_object(patch):
    model = scipy.stats.norm()
    model.gain = 2.0
    return lambda x: model.gain * x, functools.partial(setattr, model, "gain")


def a_nested_entry(patch):
    settings = SimpleNamespace(layers=[{"gain": 2.0}])
    return lambda x: settings.layers[0]["gain"] * x, functools.partial(settings.layers[0].__setitem__, "gain")


def a_list_that_grows(patch):
    gains = [2.0]
    return lambda x: sum(gains) * x, gains.append


def an_argument_of_partial(patch):
    table = {"gain": 2.0}
    return functools.partial(lambda table, x: table["gain"] * x, table), functools.partial(table.__setitem__, "gain")


HOLDERS = (
    *(a_global, a_helper_redefined, a_cell, an_attribute, a_property, a_class_attribute, a_slot, a_nested_entry),
    *(a_list_that_grows, an_argument_of_partial, an_attribute_of_a_librarys_object),
)


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_is_bound_again_is_seen(holder, monkeypatch):
    f, change = holder(monkeypatch)
    compiled, slope, around = tidu.jit(f), tidu.jit(tidu.grad(f)), tidu.grad(tidu.jit(f))
    for gain in (3.0, 5.0):
        for _ in range(4):  # later calls take a shorter way in
            assert compiled(1.0) == slope(1.0) == around(1.0) == f(1.0)
        change(gain)
    assert compiled(1.0) == f(1.0)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_traced_value_put_there_has_its_derivative(holder, monkeypatch):
    f, change = holder(monkeypatch)
    compiled = tidu.jit(f)
    for _ in range(3):
        compiled(7.0)

    def outer(gain):
        change(gain)
        return compiled(7.0)

    assert tidu.grad(outer)(3.0) == (14 if holder is a_property else 7)


def test_an_equal_number_needs_no_new_trace(monkeypatch):
    f, change = a_cell(monkeypatch)
    compiled = tidu.jit(f)
    for _ in range(3):
        change(float("2.5"))
        assert compiled(2.0) == 5
    assert compiled.cache_info().compiles == 1


@pytest.mark.parametrize(
    "make", [Model, dataclasses.make_dataclass("Settings", [("gain", float, 2.0)], unsafe_hash=True)]
)
def test_a_static_argument_changed_in_place(make):
    compiled, settings = tidu.jit(lambda settings, x: settings.gain * x, static_argnums=0), make()
    for settings.gain in (2.0, 3.0, 2.0):
        assert [compiled(settings, 1.0) for _ in range(4)] == [settings.gain] * 4


@tidu.tree.register_dataclass
@dataclasses.dataclass
class Batch:
    columns: dict


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_the_order_of_a_dict_inside_a_dataclass(kind):
    compiled = tidu.jit(lambda batches: np.array(list(batches[0].columns.values())))
    for keys in ("ab", "ab", "ab", "ba", "ab"):
        columns = kind((key, float(ord(key))) for key in keys)
        assert list(compiled([Batch(columns)])) == list(columns.values())
