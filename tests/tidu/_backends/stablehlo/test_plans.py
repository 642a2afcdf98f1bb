import functools
import sys

import hypothesis
import numpy as np
import pytest

import tidu
from tests.tidu._backends import fuzzing
from tests.tidu._backends.models import MODELS, assert_same, assert_same_gradient
from tests.tidu.programs import cases
from tidu._backends.stablehlo import translate
from tidu_rules.primitives import reductions

jax = pytest.importorskip("jax", reason="running StableHLO needs the xla extra")
XLA = tidu.Backend.STABLEHLO
on_xla = functools.partial(tidu.jit, backend=XLA)
draw = np.random.default_rng(0).normal


def exported(function, *arguments):
    return tidu.jit(function, backend=tidu.Backend.REFERENCE).plan(*arguments).stablehlo()


@pytest.mark.parametrize("name", MODELS)
def test_gradients_agree_with_the_reference(name):
    assert_same_gradient(name, XLA)


@hypothesis.settings(max_examples=3, derandomize=True, deadline=None, database=None)
@hypothesis.given(cases(transforms=2))
def test_random_programs_agree_with_python_unless_their_tape_grows(case):
    try:
        result = on_xla(case.function(on_xla))(case.x)
    except tidu.Error as error:
        hypothesis.assume("arrays that grow" not in str(error))
        raise
    np.testing.assert_allclose(result, case.expected(), rtol=1e-8, atol=1e-10)


def by_hand(x, scale, mean=None, variance=None):
    mean = x.mean((0, 2), keepdims=True) if mean is None else mean
    variance = np.square(x - mean).mean((0, 2), keepdims=True) if variance is None else variance
    return (x - mean) / np.sqrt(variance + 1e-5) * scale, mean, variance


@pytest.mark.parametrize(
    ("operation", "function", "arguments"),
    [
        ("dot_general", lambda a, b: (a[:, :, None] * b).sum(1), (draw(size=(6, 7)), draw(size=(7, 8)))),
        ("convolution", tidu.nn.conv2d, (draw(size=(1, 2, 5, 5)), draw(size=(3, 2, 2, 2)))),
        ("reduce_window", lambda x: x.reshape(2, 3, 2, 4, 2).max((2, 4)), (draw(size=(2, 6, 8)),)),
        ("batch_norm_training", by_hand, (draw(100, 0.003, (4, 3, 5)), draw(size=(3, 1)))),
        ("batch_norm_inference", by_hand, (draw(size=(4, 3, 5)), *1e-6 * draw(size=(3, 3, 1)) ** 2)),
    ],
)
def test_patterns_are_raised_and_keep_their_digits(operation, function, arguments):
    assert f'"stablehlo.{operation}"' in exported(function, *arguments)
    assert_same(function, arguments, XLA, rtol=1e-10)


@pytest.mark.parametrize(
    "pick",
    [
        np.max,
        lambda y: y.min(0).sum(),
        lambda y: y.max(1).sum(),
        lambda y: y.ravel()[y.argmax()],
        lambda y: y.reshape(2, 2, 3, 2).max((1, 3)).sum(),
    ],
)
def test_the_gradient_of_an_extremum_survives_a_backend_that_rounds_it_differently(pick, monkeypatch):
    def rounding_up(rule):
        return lambda *operands, **params: rule(*operands, **params) * (1 + 2**-52)

    for primitive in (reductions.reduce_max, reductions.reduce_min):
        monkeypatch.setitem(translate._RULES, primitive, rounding_up(translate._RULES[primitive]))
    monkeypatch.setattr("tidu._backends.stablehlo.translate.RAISED", {})
    gradient, arguments = tidu.grad(lambda x, s, b: pick(x * s + b)), (draw(size=(4, 6)), *draw(size=(2, 6)))
    np.testing.assert_allclose(on_xla(gradient)(*arguments), gradient(*arguments))


def test_a_value_that_is_compared_with_its_own_running_maximum_is_computed_once():
    gradient = tidu.grad(lambda x, s: np.maximum.accumulate(x * s + 1).sum())
    assert exported(gradient, np.ones(3), np.ones(3)).count("optimization_barrier") == 1
    assert "optimization_barrier" not in exported(tidu.grad(lambda x: np.maximum(x * x - 1, 0).sum()), np.ones(3))


def test_a_comparison_with_the_maximum_keeps_ties_and_nan():
    x = np.array([[1.0, 3, 3], [1, np.nan, 2], [-np.inf] * 3])
    for compare in (lambda y: y == y.max(1, keepdims=True), lambda y: y == y.max(1), lambda y: y.min(0) == y):
        np.testing.assert_array_equal(on_xla(lambda x, compare=compare: compare(x + 1))(x), compare(x + 1))


def test_values_and_slopes_are_on_numpys_side_of_a_branch_cut():
    def on_cuts(z):
        return [tidu.jvp(f, (z,), (z,)) for f in (np.sqrt, np.arcsin, np.arccos, np.arcsinh, np.arccosh)]

    z = np.array([complex(*pair) for x in (-2, -0.5, 2) for zero in (0.0, -0.0) for pair in ((x, zero), (zero, x))])
    np.testing.assert_allclose(on_xla(on_cuts)(z), on_cuts(z), rtol=1e-12)


def test_the_exported_main_has_just_the_inputs_and_outputs_and_needs_no_jax(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "jax", None)
        text = exported(lambda x, i: x[i], np.ones(3, np.float32), np.int64(0))
        with pytest.raises(tidu.Error, match=r'pip install "\.\[xla\]"'):
            on_xla(np.sin)(1.0)
    from jaxlib import xla_client

    device = jax.local_devices()[0]
    loaded = device.client.compile_and_load(text, xla_client.DeviceList((device,)), xla_client.CompileOptions())
    with jax.enable_x64(True):
        assert loaded.execute([jax.device_put(x) for x in (np.float32([4, 5, 6]), np.int64(-1))]) == [6]


def test_results_have_64_bits_and_jax_keeps_its_settings():
    before = jax.config.jax_enable_x64
    total, count = on_xla(lambda x, n: (x + 1, n + 1))(np.array([1e-12]), 2**40)
    assert (total[0], count, total.flags.writeable) == (1 + 1e-12, 2**40 + 1, True)
    assert jax.config.jax_enable_x64 == before


def test_an_index_out_of_range_ends_a_loop_and_names_its_line():
    def walk(x, start):
        def step(i):
            return tidu.cond(i > 0, lambda: i + x[i], lambda: -i)

        return tidu.while_loop(lambda i: i != 0, step, start)

    compiled = on_xla(walk)
    assert compiled(np.array([1, 1, -2]), 1) == 0
    with pytest.raises(IndexError, match=r"test_plans.py:\d+ +return tidu.cond"):
        compiled(np.array([1, 1, 1]), 1)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: np.linalg.cholesky(a - 2), np.linalg.LinAlgError),
        (lambda a: tidu.linalg.solve_triangular(a - 1, a), np.linalg.LinAlgError),
        (lambda a: a.astype(int) ** -a.astype(int), ValueError),
    ],
)
def test_what_numpy_refuses_at_run_time_raises_the_same_error(function, error):
    with pytest.raises(error):
        on_xla(function)(np.eye(2))


def halved(a):
    return tidu.while_loop(lambda b: b.sum() > 1, lambda b: np.sin(b) / 2, a).sum()


opaque = tidu.Primitive("add", impl=np.sin, infer=lambda x: x)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.eigvals(a),
        lambda a: np.linalg.svd(a),
        lambda a: np.linalg.qr(a),
        lambda a: np.linalg.solve(a, a),
        lambda a: opaque(a),
        lambda a: a.astype(np.longdouble) * 2,
        lambda a: tidu.grad(halved)(a),
    ],
)
def test_what_has_no_counterpart_is_refused_with_its_line(function):
    with pytest.raises(tidu.Error, match=r"(?s)StableHLO.*test_plans.py:\d+"):
        exported(function, np.eye(3))


def test_exact_numerics_are_refused():
    with pytest.raises(tidu.Error, match="EXACT"):
        on_xla(np.sin, numerics=tidu.Numerics.EXACT)(1.0)


def test_named_sizes_are_fixed_at_each_call_and_cannot_be_exported():
    compiled = on_xla(lambda x: np.mean(x[1:]), shapes=["n"])
    assert (compiled(np.arange(3.0)), compiled(np.arange(5.0))) == (1.5, 2.5)
    with pytest.raises(tidu.ShapeError, match="fixed sizes"):
        compiled.plan(np.ones(3)).stablehlo()


def test_the_name_of_a_file_stays_text():
    function = eval(compile("lambda x: x + 1", 'a") \\ é\n.py', "eval"))
    assert on_xla(function)(1.0) == 2.0


# Multiples of 5 also ask for exact numerics.
@pytest.mark.parametrize("seed", [1, 2, 11, 23])
def test_random_array_programs_in_any_layout_agree_with_the_reference(seed):
    fuzzing.compare(seed, on_xla)
