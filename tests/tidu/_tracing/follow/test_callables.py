"""Every kind of Python code is followed. `exp` is that of `math`, which takes a traced value only in converted code."""

import collections.abc
import contextlib
import dataclasses
import enum
import functools
import itertools
import operator
import statistics
import threading
import typing
from math import exp

import numpy as np
import pytest
import scipy.optimize
import scipy.spatial.distance
import scipy.stats
from scipy import linalg

import tidu
from tests.tidu._tracing.follow.comparing import POINTS, assert_differentiates


def plain(x, scale=2.0, *more, offset=0.0, **others):
    return scale * exp(x) + offset + sum(more) + sum(others.values())


def closure_over(a):
    return lambda b: exp(a * b)


def recursive(x, depth):
    return exp(x) if depth == 0 else x * recursive(x, depth - 1)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 2 * float(function(*arguments))

    return wrapper


@doubled
def decorated(x):
    return exp(x)


def with_decorator_inside(x):
    @(lambda factor: lambda function: lambda y: factor * function(y))(exp(x[0]))
    def inner(y):
        return exp(y)

    return inner(x[1])


def generator(xs):
    yield exp(xs[0])
    yield from (exp(x) for x in xs[1:])


def with_one_buffer(x):
    buffer = np.zeros(2)

    def filled(value):
        buffer[:] = value
        return buffer

    return sum(filled(x[i] ** 2) for i in range(3))[0] + sum(map(filled, x))[1]


@contextlib.contextmanager
def managed(x):
    yield exp(x)


def in_a_with(x):
    with managed(x[0]) as y:
        return y * x[1]


def in_a_match(x):
    match (x[0], "grow"):
        case (rate, "shrink"):
            return -rate
        case (rate, _) if exp(x[1]) is not None:
            return exp(rate)


@functools.singledispatch
def dispatched(x):
    return 0.0


@dispatched.register
def _(x: float):
    return exp(x)


class Exponential:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return exp(getattr(instance, self.name))

    def __set__(self, instance, value):
        setattr(instance, self.name, float(value))


class Model:
    described = Exponential()

    def __init__(self, rate):
        self.__rate, self.described = float(rate), rate

    def method(self, x):
        return exp(self.__rate * x)

    __call__ = __mul__ = __rsub__ = __getitem__ = method

    def __neg__(self):
        return -self.method(1)

    __abs__ = __float__ = __neg__

    def __lt__(self, other):
        return float(self) < float(other)

    def __bool__(self):
        return bool(exp(self.__rate) > 1.5)

    def __contains__(self, x):
        return exp(x) < exp(self.__rate)

    def __iter__(self):
        return (self.method(k) for k in range(2))

    def __getattr__(self, name):
        if name != "absent":
            raise AttributeError(name)
        return self.method(3)

    @property
    def growth(self):
        return exp(self.__rate)

    @growth.setter
    def growth(self, value):
        self.__rate = exp(value)

    @functools.cached_property
    def cached(self):
        return exp(-self.__rate)

    @classmethod
    def of_logarithm(cls, x):
        return cls(exp(x))

    @staticmethod
    def static(x):
        return exp(x)

    partly = functools.partialmethod(method, 2.0)


class Derived(Model):
    def __new__(cls, rate):
        (instance := super().__new__(cls)).made = exp(rate)
        return instance

    def __init__(self, rate):
        super().__init__(exp(rate))

    def method(self, x):
        return super().method(x) + super().growth + self.made


def through_a_setter(x):
    model = Model(x[0])
    model.growth += x[1]
    return model.growth


@dataclasses.dataclass(frozen=True)
class Record:
    x: float
    y: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "y", exp(self.x))


class Pair(typing.NamedTuple):
    x: float
    y: float

    def total(self):
        return exp(self.x) + self.y


class Powers(collections.abc.Sequence):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return 3

    def __getitem__(self, k):
        return exp(self.x * range(3)[k])


class Order(enum.Enum):
    FIRST, SECOND = 1, 2

    def of(self, x):
        return exp(self.value * x)


def with_a_local_class(x):
    class Local(Model):
        def method(self, y):
            return super().method(exp(y))

    return Local(x[0]).method(x[1])


CALLABLES = {
    "arguments of every kind": lambda x: plain(x[0], x[1], *x, offset=x[2], **{"other": x[0]}),
    "closure": lambda x: closure_over(x[0])(x[1]),
    "recursion": lambda x: recursive(x[0], 3),
    "decorator": lambda x: decorated(x[0]),
    "decorator inside": with_decorator_inside,
    "generator": lambda x: sum(generator(x)),
    "generator with one buffer": with_one_buffer,
    "comprehensions": lambda x: [exp(a * b) for a in x for b in x][5] + {k: exp(a) for k, a in enumerate(x)}[1],
    "context manager": in_a_with,
    "match": in_a_match,
    "singledispatch": lambda x: dispatched(x[0]),
    "partial": lambda x: functools.partial(plain, x[0], offset=x[1])(x[2]),
    "map": lambda x: sum(map(plain, x, x)),
    "reduce": lambda x: functools.reduce(plain, x),
    "accumulate": lambda x: list(itertools.accumulate(x, plain))[-1] + sum(map(plain, x, x)),
    "map over a class": lambda x: sum(map(Order.of, Order, x)),
    "operator": lambda x: operator.mul(Model(x[0]), x[1]),
    "method": lambda x: Model(x[0]).method(x[1]) + Model.method(Model(x[1]), x[2]),
    "classmethod and staticmethod": lambda x: Model.of_logarithm(x[0]).static(x[1]) + Model.of_logarithm(x[0]).growth,
    "partialmethod": lambda x: Model(x[0]).partly(),
    "callable object": lambda x: Model(x[0])(x[1]),
    "operators": lambda x: Model(x[0]) * x[1] + (2 - Model(x[1])) + -Model(x[2]) + Model(x[0])[x[2]],
    "abs and float": lambda x: abs(Model(x[0])) * float(Model(x[1])),
    "truth": lambda x: x[1] if Model(x[0]) else x[2],
    "in": lambda x: x[1] if x[1] in Model(x[0]) else x[2],
    "iteration": lambda x: sum(Model(x[0])) + list(Model(x[1]))[1] + sum(a * b for a, b in zip(Model(x[2]), x)),
    "properties": lambda x: Model(x[0]).growth * Model(x[1]).cached,
    "setter": through_a_setter,
    "descriptor and __getattr__": lambda x: Model(x[0]).described * Model(x[1]).absent,
    "super and __new__": lambda x: Derived(x[0]).method(x[1]),
    "dataclass": lambda x: Record(x[0]).y + dataclasses.replace(Record(1.0), x=x[1]).y,
    "named tuple": lambda x: Pair(x[0], 1.0)._replace(y=x[1]).total(),
    "abstract base class": lambda x: sum(Powers(x[0])),
    "local class": with_a_local_class,
    "callback of NumPy's": lambda x: np.apply_along_axis(lambda row: exp(row[0]), 1, np.outer(x, x)).sum(),
    "two names for linalg": lambda x: exp(np.linalg.norm(linalg.block_diag(x, x))),
    "scipy.optimize": scipy.optimize.rosen,
    "scipy.spatial": lambda x: scipy.spatial.distance.cosine(x, [1, 2, 3]),
    "scipy.stats": lambda x: scipy.stats.norm.logpdf(x[0], x[1], x[2]),
}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_callable_is_followed(name):
    assert_differentiates(CALLABLES[name], hides_values=name != "scipy.stats")


def test_what_sorts_or_needs_values_is_followed_under_grad():
    def sorted_in_place(x):
        (items := list(x)).sort(key=exp)
        return items[0]

    assert_differentiates(sorted_in_place, hides_values=False)
    assert_differentiates(lambda x: sorted(map(Model, x))[0].growth, hides_values=False)
    assert_differentiates(lambda x: statistics.fmean(x) + statistics.median(x), hides_values=False)


def filled(x):
    y = np.zeros(3)
    y[1:] = exp(x[0]), float(x[1]) ** 2
    return y.dot(y)


VALUE, SLOPE = filled(POINTS[0]), np.array([2 * exp(0.6), 4 * 0.7**3, 0])
CURVATURE = np.diag([4 * exp(0.6), 12 * 0.7**2, 0])
TRANSFORMS = {
    "jvp": (lambda x: tidu.jvp(filled, (x,), (x,))[1], SLOPE @ POINTS[0]),
    "vjp": (lambda x: tidu.vjp(filled, x)[1](1.0)[0], SLOPE),
    "linearize": (lambda x: tidu.linearize(filled, x)[1](x), SLOPE @ POINTS[0]),
    "linear_transpose": (lambda x: tidu.linear_transpose(lambda y: np.array([y[1]]), x)(np.ones(1))[0], [0, 1, 0]),
    "jacfwd": (tidu.jacfwd(filled), SLOPE),
    "jacrev": (tidu.jacrev(filled), SLOPE),
    "hessian": (tidu.hessian(filled), CURVATURE),
    "hvp": (lambda x: tidu.hvp(filled, (x,), (x,)), CURVATURE @ POINTS[0]),
    "jit": (tidu.jit(filled), VALUE),
    "jit of grad": (tidu.jit(tidu.grad(filled)), SLOPE),
    "grad of jit": (tidu.grad(tidu.jit(filled)), SLOPE),
    "checkpoint": (tidu.grad(tidu.checkpoint(filled)), SLOPE),
    "scan": (lambda x: tidu.scan(lambda total, row: (total + filled(row), None), 0.0, x[None])[0], VALUE),
    "cond": (tidu.grad(lambda x: tidu.cond(x[0] > 0, filled, np.sum, x)), SLOPE),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_follows_calls(name):
    transformed, expected = TRANSFORMS[name]
    np.testing.assert_allclose(transformed(POINTS[0]), expected, rtol=1e-12)


def test_the_checker_and_why_nan_follow_calls():
    tidu.testing.check_grads(filled, (POINTS[0],))
    report = tidu.why_nan(lambda x: np.sqrt(-filled(x)))(POINTS[0])
    assert report.operation == "sqrt"


def test_nothing_is_patched():
    code, seen = filled.__code__, []

    def look():
        seen.extend([type(np.zeros(3)), np.zeros, float, filled.__code__, filled(POINTS[0])])

    def function(x):
        (thread := threading.Thread(target=look)).start()
        thread.join()
        return filled(x)

    expected = [np.ndarray, np.zeros, float, code, VALUE]
    tidu.grad(function)(POINTS[0])
    look()
    assert seen == 2 * expected
