import numpy as np
import pytest
import scipy.special

from tests.tidu._backends.cpu.elements.harness import (
    DTYPES,
    FLOATS,
    HOST,
    UNFUSED,
    assert_same_bits,
    run,
    samples,
)
from tests.tidu._backends.differential import BUILT_INS
from tidu._backends.cpu import system
from tidu._backends.cpu.elements import ULPS, is_exact, supports

UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and u.nout == 1 and not u.signature},
    key=lambda u: u.__name__,
)
BOOL, INT64, UINT64, FLOAT64 = map(np.dtype, ("?", "i8", "u8", "f8"))


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def loops(dtypes):
    """The name and result dtype of each supported loop that NumPy has for these operands."""
    prefix = "".join(dtype.char for dtype in dtypes) + "->"
    found = {(u.__name__, np.dtype(loop[-1])): None for u in UFUNCS for loop in u.types if loop.startswith(prefix)}
    return [(name, result) for name, result in found if name in BUILT_INS and supports(BUILT_INS[name], dtypes, result)]


def check(operations, operands, reference, target=HOST):
    for operation, actual in zip(operations, run(operations, operands, target)):
        assert_same_bits(actual, reference(*operation[:2]), operation, operands)


@pytest.mark.parametrize("arity", [1, 2])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ufuncs_give_numpys_bits(dtype, arity):
    dtypes = [dtype] * arity
    operands = samples(dtypes)
    widths = (1, 3, 16) if dtype.kind == "f" else (1, 5)
    exact = [
        (*loop, lanes) for loop in loops(dtypes) if is_exact(BUILT_INS[loop[0]], dtypes, loop[1]) for lanes in widths
    ]
    assert len(exact) >= 6 * len(widths)
    check(exact, operands, lambda name, _: getattr(np, name)(*operands))


@pytest.mark.parametrize("dtypes", [(INT64, UINT64), (UINT64, INT64)], ids=str)
def test_signed_and_unsigned_integers_compare_by_value(dtypes):
    operands = samples(dtypes)
    names = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    check([(name, BOOL, 4) for name in names], operands, lambda name, _: getattr(np, name)(*operands))


@pytest.mark.parametrize("target", [HOST, UNFUSED], ids=["host", "unfused"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_remainders_are_exact_next_to_whole_quotients(dtype, target):
    rng = np.random.default_rng(1)
    b = rng.normal(size=20000).astype(dtype)
    a = b * np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant + 3, len(b))).astype(dtype)
    a = np.nextafter(a, a * rng.choice(np.array([0, 1, 2], dtype), len(b))) * rng.choice(
        np.array([-1, 1], dtype), len(b)
    )
    operations = [(name, dtype, 4) for name in ("fmod", "remainder", "floor_divide")]
    check(operations, [a, b], lambda name, _: getattr(np, name)(a, b), target)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fmax_and_fmin_ignore_nan(dtype):
    a, b = samples([dtype, dtype])
    larger, smaller = run([("fmax", dtype, 4), ("fmin", dtype, 3)], [a, b])
    np.testing.assert_array_equal(larger, np.fmax(a, b))
    np.testing.assert_array_equal(smaller, np.fmin(a, b))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts_give_what_astype_gives(dtype):
    (x,) = samples([dtype])
    operations = [("cast", result, lanes) for result in DTYPES for lanes in (1, 7)]
    for (_, result, _), actual in zip(operations, run(operations, [x])):
        defined = ... if is_exact(BUILT_INS["cast"], [dtype], result) else (x.real > -1) & (x.real < 2**32)
        if dtype.kind in "fc" and result.kind in "iu" and not (system.LINUX and HOST.triple.startswith("x86")):
            # Out of range, what NumPy gives depends on its compiler, and on Arm on the length of the array.
            defined = (x.real >= np.iinfo(result).min) & (x.real < np.float64(np.iinfo(result).max + 1))
        assert_same_bits(actual[defined], x.astype(result)[defined], result, [x[defined]])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_where_chooses_between_its_operands(dtype):
    operands = samples([BOOL, dtype, dtype], 100)
    check([("where", dtype, 1), ("where", dtype, 6)], operands, lambda *_: np.where(*operands))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_numbers_come_apart_and_go_together(dtype):
    (z,) = samples([np.dtype(dtype)])
    for x in (z, z.real):
        check([("real", z.real.dtype, 3), ("imag", z.real.dtype, 3)], [x], lambda name, _, x=x: getattr(x, name))
    check([("complex", z.dtype, 3)], [z.real, z.imag], lambda *_: z)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "names",
    ["j0 j1 k0 k0e dawsn erfi gamma logit log_expit", "xlogy xlog1py"],
    ids=["unary", "binary"],
)
def test_special_functions_are_scipys_in_double_precision(dtype, names):
    functions = [getattr(scipy.special, name) for name in names.split()]
    operands = samples([dtype] * functions[0].nin, 500)
    for function, actual in zip(functions, run([(f.__name__, dtype, 3) for f in functions], operands)):
        expected = function(*(x.astype(np.float64) for x in operands)).astype(dtype)
        np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps, err_msg=function.__name__)


def test_every_inexact_ufunc_has_a_stated_envelope():
    for dtypes in [[dtype] * arity for dtype in DTYPES for arity in (1, 2)]:
        for name, result in loops(dtypes):
            assert is_exact(BUILT_INS[name], dtypes, result) or BUILT_INS[name] in ULPS


@pytest.mark.parametrize(
    ("name", "operands", "result"),
    [
        ("add", "ee", "e"),
        ("cast", "d", "e"),
        pytest.param("exp", "g", "g", marks=pytest.mark.skipif(np.dtype("g") == FLOAT64, reason="it is a double")),
        ("exp", "l", "d"),
        ("add", "df", "d"),
        ("add", "d", "d"),
        ("less", "dd", "d"),
        ("less", "DD", "?"),
        ("subtract", "??", "?"),
        ("power", "ll", "l"),
        ("gammaln", "dd", "d"),
        ("gamma", "D", "D"),
        ("spacing", "d", "d"),
    ],
)
def test_what_has_no_native_loop_is_declined(name, operands, result):
    dtypes = [np.dtype(char) for char in operands]
    assert not supports(BUILT_INS[name], dtypes, np.dtype(result))
    assert not is_exact(BUILT_INS[name], dtypes, np.dtype(result))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("integer", ["i4", "i8"])
def test_binary_exponents_come_off_and_go_on_as_in_numpy(dtype, integer):
    edges = np.array([0, 126, 149, 277, 1022, 1074, 2098, np.iinfo(integer).max - 1])[:, None] + [-1, 0, 1]
    x, n = (a.ravel() for a in np.meshgrid(*samples([dtype], 60), np.append(edges, -edges).astype(integer)))
    with np.errstate(all="ignore"):
        for lanes in (1, 5):
            assert_same_bits(*run([("ldexp", dtype, lanes)], [x, n]), np.ldexp(x, n), "ldexp")
            np.testing.assert_array_equal(*run([("binary_exponent", np.dtype("i4"), lanes)], [x]), np.frexp(x)[1])
