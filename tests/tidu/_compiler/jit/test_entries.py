"""Calls that Python has to take apart still go round the slow way in, and only when they are like an earlier one."""

import collections
import dataclasses
import gc
import weakref

import numpy as np
import pytest

import tidu
from tidu._backends.cpu.runtime import c_api
from tidu._compiler.jit.signature import StaticArguments

X = np.arange(3.0)


@tidu.tree.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    power: int = dataclasses.field(default=1, metadata={"static": True})


def applied(layer, x, *, shift=0.0):
    return Layer(layer.weight**layer.power * x + shift, layer.power), 2 * shift


def in_order(*dicts, **keywords):
    return np.stack([value * np.size(key) for each in (*dicts, keywords) for key, value in each.items()])


def scaled(x, n=1, *, negate=False):
    return -x * n if negate else x * n


# Each function has calls that differ in just one thing.
CASES = [
    (
        applied,
        {},
        [
            ((Layer(X), X), {}),
            ((Layer(X + 1), X), {}),
            ((Layer(X, 2), X), {}),
            ((Layer(X, 2.0), X), {}),
            ((Layer(X), 2), {}),
            ((Layer(X),), {"x": X[:1]}),
            ((Layer(X), X), {"shift": 0.5}),
            ((Layer(X), X), {"shift": np.float32(0.5)}),
        ],
    ),
    (
        in_order,
        {},
        [
            ((), {"a": X, "b": -X}),
            ((), {"b": -X, "a": X}),
            (({"a": X, "b": -X},), {"c": X}),
            (({"b": -X, "a": X},), {"c": X}),
            ((collections.OrderedDict(a=X, b=-X),), {}),
            ((collections.OrderedDict(b=-X, a=X),), {}),
        ],
    ),
    (
        scaled,
        {"static_argnames": ["n", "negate"]},
        [
            ((X,), {"n": 2}),
            ((X,), {"n": 3}),
            ((X, 2), {"negate": True}),
            ((X, 2), {"negate": False}),
            ((X, 3), {"negate": True}),
            ((), {"x": X}),
            ((X,), {}),
        ],
    ),
]


@pytest.mark.parametrize(("function", "options", "calls"), CASES)
def test_each_call_gets_its_own_plan_and_then_skips_the_slow_way(function, options, calls, monkeypatch):
    jitted = tidu.jit(function, **options)
    for round in range(4):
        if round == 3 and c_api.OBJECTS_ARE_KNOWN:
            monkeypatch.setattr(StaticArguments, "split", None)
        for arguments, keywords in calls:
            (actual, form), (expected, expected_form) = (
                tidu.tree.flatten(f(*arguments, **keywords)) for f in (jitted, function)
            )
            assert form == expected_form
            for a, b in zip(actual, expected):
                np.testing.assert_array_equal(a, b, strict=True)


def test_a_class_is_only_ever_built_from_arrays():
    @tidu.tree.register_dataclass
    @dataclasses.dataclass
    class Checked:
        weight: object

        def __post_init__(self):
            seen.append(self.weight.__class__)

    seen, doubled = [], tidu.jit(lambda node: Checked(2 * node.weight))
    assert [doubled(Checked(X)).weight[1] for _ in range(3)] == [2, 2, 2]
    assert set(seen) == {np.ndarray}


def test_an_entry_keeps_no_argument_alive():
    jitted, x = tidu.jit(applied), X.copy()
    reference = weakref.ref(x)
    for _ in range(3):
        jitted(Layer(x), x=x)
    del x
    gc.collect()
    assert reference() is None


def test_a_static_argument_that_cannot_be_hashed_is_still_refused():
    jitted = tidu.jit(scaled, static_argnames="n")
    for _ in range(3):
        jitted(X, n=2)
    with pytest.raises(tidu.TraceError, match="must be hashable"):
        jitted(X, n=[2])
