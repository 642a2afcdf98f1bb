import math

import numpy as np
import pytest

from tests.tidu._backends.cpu.elements.harness import (
    FLOATS,
    HOST,
    UNFUSED,
    assert_same_bits,
    run,
    samples,
    special_values,
)
from tests.tidu._backends.differential import BUILT_INS
from tidu._backends.cpu.elements import ULPS

needs_extended_precision = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="the reference needs it")
pytestmark = needs_extended_precision

IN_LANES = ["exp", "sin", "cos", "sinh", "cosh", "sign", "sqrt"]  # on complex numbers


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def erf(x):
    """A series of positive terms, so that nothing cancels."""
    x = np.clip(x, -6.5, 6.5)
    term = total = x
    for n in range(1, 130):
        term = term * (2 * x * x) / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def expit(x):
    return 1 / (1 + np.exp(-x))


def power(x, y):
    """glibc's extended-precision function mistakes (-inf) ** -2**63, so infinite bases go in double precision."""
    return np.where(np.isinf(x), x.astype(float) ** y.astype(float), x**y)


REFERENCES = {
    "power": power,
    "erf": erf,
    "expit": expit,
    "expit_slope": lambda x: expit(x) * expit(-x),
    "tanh_slope": lambda x: 1 / np.cosh(x) ** 2,
}
VECTOR = [
    "erf",
    "expit",
    "expit_slope",
    "tanh_slope",
    "exp",
    "exp2",
    "expm1",
    "tanh",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "sinh",
    "cosh",
    "arctan",
    "tan",
    "arcsin",
    "arccos",
    "arcsinh",
    "arccosh",
    "arctanh",
    "cbrt",
]
TARGETS = pytest.mark.parametrize("target", [HOST, UNFUSED], ids=["host", "unfused"])


def hard_arguments(dtype, count):
    """Special and random values; then those near 1, near overflow and underflow, and next to the zeros of sine."""
    rng, info = np.random.default_rng(2), np.finfo(dtype)
    scaled = rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant - 5, 2, count)
    edges = np.array([info.maxexp, info.minexp, info.minexp - info.nmant])
    edges = rng.choice(np.concatenate([edges * scale for scale in (1, math.log(2), math.log(2) / 2)]), count)
    quarter_turns = np.rint(2 ** rng.uniform(0, 34, count)) * (2 * np.arctan(np.longdouble(1)))
    more = [scaled, 1 + scaled, scaled - 1, rng.uniform(-2, 2, count), edges + rng.normal(size=count), quarter_turns]
    return np.concatenate([samples([dtype], 2 * count)[0], *(x.astype(dtype) for x in more)])


def errors_in_ulps(actual, truth, scale=None):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    rounded, info = truth.astype(actual.dtype), np.finfo(actual.dtype)
    magnitude = np.clip(np.abs(truth) if scale is None else scale, info.tiny, info.max)
    errors = np.abs(actual - truth) / np.ldexp(np.longdouble(info.eps), np.frexp(magnitude)[1] - 1)
    agrees = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    errors = np.where(np.isfinite(actual) & np.isfinite(rounded), errors, np.where(agrees, 0, np.inf))
    return np.where((rounded == 0) & (np.signbit(actual.real) != np.signbit(rounded.real)), np.inf, errors)


def assert_within_envelope(name, actual, operands, scale=None):
    wide = np.clongdouble if operands[0].dtype.kind == "c" else np.longdouble
    truth = (REFERENCES.get(name) or getattr(np, name))(*(x.astype(wide) for x in operands))
    errors = errors_in_ulps(actual, truth, scale)
    worst = errors.argmax()
    assert errors[worst] <= ULPS[BUILT_INS[name]], (name, [x[worst] for x in operands], actual[worst], truth[worst])


def run_at_widths(name, operands, result_dtype, target=HOST, widths=(1, 3, 16)):
    first, *others = run([(name, result_dtype, lanes) for lanes in widths], operands, target)
    for other in others:
        assert_same_bits(other, first, name, operands)
    return first


@TARGETS
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", VECTOR)
def test_vector_functions_keep_their_envelope_and_their_bits_at_any_width(name, dtype, target):
    x = hard_arguments(dtype, 2000)
    actual = run_at_widths(name, [x], dtype, target, (1, 3, 16) if target is HOST else (4,))
    assert_within_envelope(name, actual, [x])


@TARGETS
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_cube_roots_that_are_whole_come_out_exactly(dtype, target):
    roots = np.arange(-255, 256).astype(dtype)
    assert_same_bits(*run([("cbrt", dtype, 4)], [roots * roots * roots], target), roots, "cbrt")


@TARGETS
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["hypot", "arctan2"])
def test_lengths_and_angles_keep_their_envelope(name, dtype, target):
    near = np.random.default_rng(3).uniform(-2, 2, (2, 20000)).astype(dtype)
    operands = [np.concatenate(pair) for pair in zip(samples([dtype, dtype]), near)]
    assert_within_envelope(name, run_at_widths(name, operands, dtype, target), operands)


@TARGETS
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logaddexp_keeps_its_envelope(dtype, target):
    a, b = samples([dtype, dtype], 20000)
    scale = np.fmax(np.abs(np.maximum(a, b)), np.abs(np.logaddexp(a, b)))
    # The gap is rounded, in NumPy too, and exp magnifies that error wherever the greater operand does not hide it.
    wide_gap = np.abs(a.astype(np.longdouble) - b)
    scale = np.fmax(scale, np.nan_to_num(wide_gap * np.exp(-wide_gap)))
    assert_within_envelope("logaddexp", run_at_widths("logaddexp", [a, b], dtype, target), [a, b], scale)


@TARGETS
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_power_keeps_its_envelope_up_to_overflow(dtype, target):
    rng, (x, y) = np.random.default_rng(3), samples([dtype, dtype])
    base = hard_arguments(dtype, 1000)
    exponent = (rng.uniform(-1.1, 1.1, len(base)) * np.finfo(dtype).maxexp / np.log2(np.abs(base))).astype(dtype)
    operands = [np.concatenate([x, base]), np.concatenate([y, np.where(base < 0, np.rint(exponent), exponent)])]
    assert_within_envelope("power", run_at_widths("power", operands, dtype, target), operands)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_that_are_floats_come_out_exactly(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    whole = [(base, n, base**n) for base in range(-300, 300) for n in range(53) if abs(base**n) <= limit]
    roots = [(base * base, 0.5, base) for base in range(4096)]
    identities = [(x, 1, x) for x in samples([dtype], 5000)[0]]
    x, y, expected = np.array(whole + roots + identities, dtype).T
    assert_same_bits(*run([("power", dtype, 4)], [x, y]), expected, "power", [x, y])


@TARGETS
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logarithms_of_whole_powers_are_whole(dtype, target):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(math.ceil(math.log10(info.tiny)), int(math.log10(info.max)) + 1)
    powers_of_two, powers_of_ten = np.ldexp(dtype.type(1), twos), np.array([f"1e{n}" for n in tens], dtype)
    np.testing.assert_array_equal(*run([("log2", dtype, 4)], [powers_of_two], target), twos)
    np.testing.assert_array_equal(*run([("exp2", dtype, 4)], [twos.astype(dtype)], target), powers_of_two)
    np.testing.assert_array_equal(*run([("log10", dtype, 4)], [powers_of_ten], target), tens)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_bounded_functions_never_pass_their_bounds(dtype):
    x = hard_arguments(dtype, 5000)
    names = ["sin", "cos", "tanh", "erf", "expit", "tanh_slope"]
    for name, actual in zip(names, run([(name, dtype, 8) for name in names], [x])):
        assert np.nanmax(np.abs(actual)) == 1, name


@pytest.mark.parametrize("dtype", [np.dtype("c8"), np.dtype("c16")], ids=str)
@pytest.mark.parametrize("name", ["multiply", "divide", "reciprocal", "square", "absolute", "log", *IN_LANES])
def test_complex_functions_keep_their_envelope_and_numpys_special_values(name, dtype):
    ufunc, count = getattr(np, name), 4000
    operands = samples([dtype] * ufunc.nin, count)
    expected = ufunc(*operands)
    actual = run_at_widths(name, operands, expected.dtype, widths=(1, 3))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual[:-count]), part(expected[:-count]), rtol=4 * np.finfo(dtype).eps)
    moderate = np.isfinite(expected) & (np.abs(expected) > 0) & (np.arange(len(actual)) >= len(actual) - count // 2)
    assert_within_envelope(name, actual[moderate], [x[moderate] for x in operands])


@TARGETS
@pytest.mark.parametrize("dtype", [np.dtype("c8"), np.dtype("c16")], ids=str)
@pytest.mark.parametrize("name", IN_LANES)
def test_complex_functions_hold_from_tiny_arguments_to_past_overflow(name, dtype, target):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edge = np.log(info.max) * rng.uniform(-1.1, 1.1, (2, 3000))
    parts = np.hstack(
        [edge, rng.normal(size=(2, 3000)) * 10 ** rng.uniform(-12, 12, (2, 3000)), [[0, -0.0], [-0.0, 0]]]
    )
    z = np.ascontiguousarray(parts.T, info.dtype).view(dtype)[:, 0]
    actual, expected = run_at_widths(name, [z], dtype, target, (1, 8)), getattr(np, name)(z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual), part(expected), rtol=8 * info.eps, atol=info.tiny)
        np.testing.assert_array_equal(np.signbit(part(actual)), np.signbit(part(expected)))
    is_normal = (np.abs(expected) > info.tiny) & (np.abs(expected) < info.max)
    assert_within_envelope(name, actual[is_normal], [z[is_normal]])


def assert_same_parts(actual, expected):
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual), part(expected), rtol=4 * np.finfo(actual.dtype).eps)
        is_zero = part(expected) == 0
        np.testing.assert_array_equal(np.signbit(part(actual)[is_zero]), np.signbit(part(expected)[is_zero]))


@TARGETS
@pytest.mark.parametrize("dtype", [np.dtype("c8"), np.dtype("c16")], ids=str)
@pytest.mark.parametrize(("name", "centre"), [("log", 1), ("tan", np.pi / 2), ("tanh", 0.5j * np.pi)])
def test_complex_functions_hold_near_their_zeros_and_poles_and_far_from_them(name, centre, dtype, target):
    rng, ufunc, special = np.random.default_rng(0), getattr(np, name), special_values(dtype)
    offsets = np.exp(rng.uniform(-12, 8, 3000) + 1j * rng.uniform(-4, 4, 3000))
    z = np.hstack([special, offsets, centre + offsets]).astype(dtype)
    of_special, actual = np.split(run_at_widths(name, [z], dtype, target, (1, 4)), [len(special)])
    assert_same_parts(of_special, ufunc(special))
    truth = ufunc(z[len(special) :].astype(np.clongdouble))
    assert (np.abs(actual - truth) <= ULPS[BUILT_INS[name]] * np.finfo(dtype).eps * np.abs(truth)).all()


@pytest.mark.parametrize("dtype", [np.dtype("c8"), np.dtype("c16")], ids=str)
def test_complex_power_has_numpys_special_values_and_its_error(dtype):
    rng, special = np.random.default_rng(0), special_values(dtype)
    exponents = np.hstack([special, np.arange(-6, 7), [-100, -99, 63, 64, 99, 100, 0.5, 2 + 0.3j]]).astype(dtype)
    bases = np.hstack([special, np.exp(rng.normal(size=30) / 5 + 1j * rng.uniform(-4, 4, 30))]).astype(dtype)
    z, w = (x.ravel() for x in np.meshgrid(bases, exponents))
    actual, expected = run_at_widths("power", [z, w], dtype, widths=(1, 3)), np.power(z, w)
    # Long powers of 2.5 overflow in single precision, and what is then left of the other part is chance.
    is_finite, is_short = np.isfinite(expected), ~(np.abs(w) > 50) | ~np.isfinite(w)
    allowed = 4 * np.finfo(dtype).eps * (1 + np.nan_to_num(np.abs(w * np.log(z)))) * np.abs(expected)
    assert (np.abs(actual - expected) <= allowed + np.finfo(dtype).tiny)[is_finite].all()
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(actual)[~is_finite & is_short], part(expected)[~is_finite & is_short])
