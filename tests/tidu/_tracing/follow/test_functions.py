"""NumPy's constructors, `math`, `cmath` and the builtins take traced values, however they were imported."""

import cmath
import copy
import math
import operator
from math import sqrt as root

import numpy as np
import pytest
import scipy.linalg
from numpy import array as make
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, hermite, legendre, polynomial

import tidu
from tests.tidu._tracing.follow.comparing import POINTS, assert_differentiates

TABLE = np.array([[1.0, 2.0, 3.0], [-4.0, 0.5, 6.0]])


def weighed(result):
    """A number that depends on each entry, and on its place."""
    flat = np.ravel(result)
    return np.sum((flat.real + 2 * flat.imag) * np.cos(np.arange(flat.size))) + np.ndim(result)


# fmt: off
EXPRESSIONS = [
    lambda x: make([[x[0], 1], [2, x[1]]]),
    lambda x: np.array(x, ndmin=2, dtype=complex, order="F"),
    lambda x: np.array(x, copy=np._CopyMode.ALWAYS) + np.array(x, copy=np._CopyMode.IF_NEEDED),
    lambda x: np.array(x, copy=np._CopyMode.NEVER) + np.array(x, copy=None) + np.asarray(x, copy=False),
    lambda x: np.asarray((x, x)) + np.asanyarray([*x]) + np.ascontiguousarray(x[::-1]) + np.asfortranarray(x),
    lambda x: np.require(x, float, "C") + np.asarray_chkfinite(TABLE) * np.atleast_2d([x[0]]),
    lambda x: np.full((2, 3), x) + np.full_like(TABLE, x[0]),
    lambda x: np.linspace(0, x[0], 3) + np.geomspace(x[1], 2, 3) + np.logspace(0, x[2], 3),
    lambda x: np.fromiter((a * a for a in x), float) + np.fromfunction(lambda i: x[0] * i, (3,)),
    lambda x: np.diag([x[0], x[1]]) + np.block([[x[2], 1], [0, x[0]]]),
    lambda x: np.float64(x[0]) + np.complex128(x[1]) + np.sum([x[0], 2]) + np.exp([x[1], 1]),
    lambda x: np.r_[x, 0, x[0], 1:3],
    lambda x: np.r_["1,2,0", x, x] + np.c_[x, [1, 2, 3]],
    lambda x: np.mgrid[0:x[0]:3j] + np.ogrid[0:1:2j, x[1]:2:3j][1],
    lambda x: [value * index[0] for index, value in np.ndenumerate(x)],
    lambda x: np.vectorize(lambda a, b: math.exp(a) if a > b else b)(x, 0.5),
    lambda x: np.vectorize(lambda row, b: row * math.exp(b), signature="(n),()->(n)")(TABLE * x, x[:2]),
    lambda x: np.reshape([a * b for a, b in np.broadcast(x, TABLE)], np.broadcast(x, TABLE).shape),
    lambda x: polynomial.polyval(x, x) + chebyshev.chebval(x, [1, 2, 3]) + legendre.legval(0.5, x),
    lambda x: hermite.hermvander(x, 2),
    lambda x: polynomial.polyder(x),
    lambda x: Polynomial([1, 2, 3])(x) + Chebyshev([1, 2, 3], domain=[0, 2])(x),
    lambda x: Polynomial(x)(0.5),
    lambda x: np.poly1d([1, 2, 3])(x),
    lambda x: TABLE.dot(x),
    lambda x: TABLE.clip(x[0], 2 + x[1]),
    lambda x: TABLE[:, x.argmax()] * x[0] + TABLE.take(x.argmin()) + TABLE.flat[x.argmax()],
    lambda x: TABLE[0][TABLE[0].searchsorted(3 * x[0])] * x,
    lambda x: TABLE * [x[0], x[1], 1],
    lambda x: [1.5, 2.5, 4.0][x.argmax()] * x,
    lambda x: float(x[0]) * int(10 * x[1] + 0.25) + complex(x[1], x[2]) * bool(x[0]),
    lambda x: [min(x), max(x), min(x[0], 0.5), max(x[1], x[2], 0.5), max(x, key=lambda a: -a), min([], default=x[0])],
    lambda x: [sum(x), sum([x, x])[1], sum((a * a for a in x), x[0]), sum(a for a in x if a > 0.5)],
    lambda x: [sorted(x), sorted(x, key=lambda a: abs(a - 0.52), reverse=True)],
    lambda x: [abs(-x[0]), pow(x[0], x[1]), round(10 * x[2] + 0.2) * x[0], *divmod(x[0], 0.17)],
    lambda x: x * any(a > 0.75 for a in x) + x * x * all(x > 0.2),
    lambda x: x * [isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(x[0], float)],
    lambda x: x * [type(float(x[0])) is float, np.isscalar(x[0]), isinstance(x[0], np.ndarray)],
    lambda x: [math.fsum(x), math.prod(x), math.dist(x, [1, 2, 3]), math.hypot(*x), math.ldexp(x[0], 2), root(x[1])],
    lambda x: x * [math.floor(9 * x[0]), math.ceil(9 * x[1]), math.trunc(-9 * x[2])],
    lambda x: [*math.modf(9 * x[0]), math.log(x[0], x[1]), math.acosh(1 + x[2]), math.isclose(x[0], 0.3, rel_tol=1e-3)],
    lambda x: [*math.frexp(x[0]), math.copysign(x[1], -1)],
    lambda x: [*cmath.polar(complex(x[0], x[1])), cmath.rect(x[0], x[2]), cmath.isclose(x[0], 1j)],
]
# fmt: on


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda f: f"line {f.__code__.co_firstlineno}")
def test_an_expression_takes_traced_values(expression):
    assert_differentiates(lambda x: weighed(expression(x)))


BOTH = "exp log log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh atanh isnan isinf isfinite"
UNARY = [getattr(math, name) for name in f"{BOTH} exp2 expm1 log2 log1p cbrt fabs degrees radians".split()]
UNARY += [math.erf, math.erfc, math.gamma, math.lgamma]
BINARY = [math.atan2, math.pow, math.fmod, math.remainder]


@pytest.mark.parametrize("function", UNARY + BINARY, ids=lambda f: f.__name__)
def test_a_function_of_math(function):
    assert_differentiates(lambda x: function(*x[: 1 + (function in BINARY)]) * x[2])


@pytest.mark.parametrize("name", [*BOTH.split(), "acosh", "phase"])
def test_a_function_of_cmath(name):
    assert_differentiates(lambda x: weighed(getattr(cmath, name)(x[0] + 1j * x[1]) * x[2]))


@pytest.mark.parametrize(
    ("function", "x", "error"),
    [
        (math.sqrt, -1.0, ValueError),
        (math.log, 0.0, ValueError),
        (math.exp, 1e3, OverflowError),
        (int, np.nan, ValueError),
    ],
)
def test_outside_its_domain_a_function_raises_as_in_python(function, x, error):
    for transform in (tidu.grad, tidu.jit):
        with pytest.raises(error) as raised:
            transform(lambda x: function(x) * x)(x)
        assert not isinstance(raised.value, tidu.TraceError)


MAKERS = [
    lambda: np.zeros((2, 3)),
    lambda: np.ones((2, 3), order="F"),
    lambda: np.empty((2, 3)),
    lambda: np.ndarray((2, 3)),
    lambda: np.eye(2, 3, dtype=complex),
    lambda: np.arange(12.0).reshape(3, 4).T[::-2],
    lambda: np.array([[1.0, 2, 3], [4, 5, 6]]),
    lambda: np.zeros_like(TABLE),
    lambda: np.frombuffer(bytearray(48)).reshape(2, 3),
    lambda: np.random.default_rng(0).normal(size=(2, 3)),
    lambda: scipy.linalg.toeplitz([1.0, 2], [1, 3, 4]),
    lambda: TABLE.copy(),
    lambda: copy.deepcopy(TABLE),
    lambda: 2 * TABLE,
    lambda: TABLE[[1, 0]],
]


@pytest.mark.parametrize("maker", MAKERS, ids=lambda f: f"line {f.__code__.co_firstlineno}")
def test_an_array_made_by_any_means_can_be_written_to(maker):
    def function(x):
        array = maker()
        row, holder = array[1], {"array": array}
        array[0], row[:] = x, 1
        row[1:] *= x[:2]
        array.T[2, 0] += x[0] ** 2
        return weighed(holder["array"])

    assert_differentiates(function)


WRITES = [
    lambda a, x: a.fill(x[0]),
    lambda a, x: a.put([1, 4], x[:2]),
    lambda a, x: operator.setitem(a.flat, slice(1, 4), x),
    lambda a, x: np.multiply(TABLE, x, out=a),
    lambda a, x: np.exp(x, a[1]),
    lambda a, x: np.add.at(a, ([0, 0, 1], [2, 2, 0]), x),
    lambda a, x: np.copyto(a, x, where=TABLE > 1),
    lambda a, x: np.fill_diagonal(a, x[:2]),
    lambda a, x: np.cumsum(x, out=a[0]),
]


@pytest.mark.parametrize("write", WRITES, ids=lambda f: f"line {f.__code__.co_firstlineno}")
def test_a_function_that_writes_to_a_plain_array(write):
    assert_differentiates(lambda x: (a := np.ones((2, 3)), write(a, x), weighed(a))[-1])


@pytest.mark.filterwarnings("ignore:Setting the shape")
def test_flags_and_assignment_to_shape():
    def function(x):
        y, z = np.outer(x, x[:2]), np.zeros(6)
        view = z[:3]
        z[1:4] = x
        y.shape = z.shape = 2, 3
        view *= x
        layout = [y.flags.c_contiguous, y.T.flags["F_CONTIGUOUS"], y[:, ::2].flags.c_contiguous, z.flags.writeable]
        return weighed(y * z) + weighed(layout)

    assert_differentiates(function)


def test_a_flag_makes_a_traced_array_read_only():
    def function(x):
        y = 2 * x
        y.flags.writeable = False
        y[0] = 1

    with pytest.raises((ValueError, tidu.Error), match="read-only"):
        tidu.grad(function)(POINTS[0])
