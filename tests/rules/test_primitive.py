import functools
import traceback

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tidu

X = np.array([0.3, -1.2, 2.0])
jit = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)


def elementwise(impl, name="mine"):
    return tidu.Primitive(name, impl, lambda x, *others, **params: x)


softplus = elementwise(lambda x: np.logaddexp(0, x), "softplus")
softplus.def_derivative(lambda x: 1 / (1 + np.exp(-x)))
scale = tidu.Primitive("scale", impl=lambda a, x: a * x, infer=lambda a, x: x)
offset = elementwise(lambda x, b: x + b, "offset")
offset.def_linear(lambda ct: (ct, ct))
rounded = elementwise(np.round, "rounded")
rounded.def_derivative(None)


@scale.def_jvp
def _(builder, primals, outputs, tangents):
    (a, x), (da, dx) = primals, tangents
    terms = [builder.add_primitive(scale, pair)[0] for pair in ([da, x], [a, dx]) if all(v is not None for v in pair)]
    return [sum(terms[1:], terms[0])]


@scale.def_transpose
def _(builder, cotangents, inputs):
    (ct,), (a, x) = cotangents, inputs
    if isinstance(a, tidu.Linear):
        return [ct * np.conj(x.as_residual_value()), None]
    return [None, ct * np.conj(a.as_residual_value())]


def test_one_rule_gives_every_mode_and_order():
    slope = scipy.special.expit(X)
    assert_allclose(tidu.jvp(softplus, (X,), (X,))[1], slope * X)
    assert_allclose(tidu.jit(tidu.vmap(tidu.grad(softplus)))(X), slope)
    assert_allclose(tidu.hessian(lambda x: np.sum(softplus(x)))(X), np.diag(slope * (1 - slope)))
    assert tidu.grad(tidu.grad(lambda x: scale(x, scale(x, x))))(2.0) == 12


@pytest.mark.parametrize("wrap", [lambda f: f, jit, tidu.jit])
def test_several_results_integer_operands_and_parameters_work(wrap):
    pick = tidu.Primitive(
        "pick",
        lambda x, i, *, gain: (gain * x[i], np.sum(x**2), i + 1),
        lambda x, i, *, gain: (tidu.ArrayType(i.shape, x.dtype), tidu.ArrayType((), x.dtype), i),
    )
    pick.def_jvp(lambda builder, p, outputs, t, *, gain: [gain * t[0][p[1]], np.sum(2 * p[0] * t[0]), None])

    def loss(x, i):
        chosen, total, following = pick(x, i, gain=3.0)
        return np.sum(chosen * following) + total

    assert_allclose(wrap(tidu.grad(loss))(X, np.array([0, 2])), 2 * X + [3, 0, 9])


@pytest.mark.parametrize("name", ["self", "builder", "tangent", "inputs", "op", "role", "active", "name", "params"])
def test_a_parameter_may_have_any_name(name):
    by_derivative, linear = (elementwise(lambda x, /, **p: p[name] * x) for _ in range(2))
    by_derivative.def_derivative(lambda x, /, **p: p[name])
    linear.def_linear(lambda ct, /, **p: p[name] * ct)
    for op in (by_derivative, linear):
        assert_allclose(jit(tidu.vmap(tidu.grad(lambda x, op=op: op(x, **{name: 3.0}))))(X), 3)


def test_parameters_that_are_equal_but_not_alike_are_kept_apart():
    op = elementwise(lambda x, *, p: x + len(repr(p)))
    assert jit(lambda x: [op(x, p=p) for p in (1, 1.0, True, 0.0, -0.0)])(0.0) == [1, 3, 4, 3, 4]
    with pytest.raises(tidu.TraceError, match="hashable"):
        op(X, p=[1])


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_python_scalar_takes_the_precision_of_the_other_operands(wrap):
    assert wrap(scale)(2.0, X.astype(np.float32)).dtype == np.float32
    assert wrap(scale)(2j, X.astype(np.complex64)).dtype == np.complex64
    assert wrap(tidu.grad(scale, 1))(2.0, np.float32(1)).dtype == np.float32


def test_a_linear_primitive_may_be_given_another_as_its_transpose():
    prefix, suffix = elementwise(np.cumsum), elementwise(lambda x: np.cumsum(x[::-1])[::-1])
    prefix.def_linear(suffix)
    suffix.def_linear(prefix)
    ones = np.tril(np.ones((3, 3)))
    assert_allclose(tidu.hessian(lambda x: np.sum(prefix(x) ** 2))(X), 2 * ones.T @ ones)
    assert_allclose(tidu.grad(lambda x: np.sum(offset(x, X) ** 2))(X), 4 * X)


def test_batching_and_lowering_rules_replace_calls_of_the_impl():
    calls = []
    op = elementwise(lambda x: calls.append(x.shape) or 2 * x)
    assert_allclose(tidu.vmap(op)(X), 2 * X)
    op.def_batch(lambda values, axes: ([op(values[0])], axes))
    assert_allclose(tidu.vmap(op)(X), 2 * X)
    op.def_lowering(lambda x: x + x)
    assert_allclose(tidu.jit(op)(X), 2 * X)
    assert calls == [(), (), (), (3,)]


def test_effects_run_once_each_and_in_order():
    log = []
    note = tidu.Primitive("note", lambda x, *, tag: log.append(tag) or x, lambda x, *, tag: x, effectful=True)
    note.def_linear(lambda ct, *, tag: note(ct, tag=tag.upper()))

    def loss(x):
        note(x, tag="a")
        return np.sum(np.where(x > 0, np.sqrt(note(x, tag="b")), 0)) + np.sum(note(x, tag="b"))

    for gradient in (tidu.grad(loss), jit(tidu.grad(loss)), tidu.jit(tidu.grad(loss))):
        log.clear()
        with np.errstate(all="ignore"):
            gradient(X)
        assert "".join(log) == "abbBBA"


def test_a_new_rule_takes_effect():
    op = elementwise(lambda x: 2 * x)
    op.def_derivative(lambda x: x)
    assert tidu.grad(op)(5.0) == 5
    with pytest.raises(tidu.LinearityError):
        tidu.linear_transpose(op, 1.0)
    op.def_linear(lambda ct: 2 * ct)
    assert tidu.grad(op)(5.0) == 2
    assert tidu.linear_transpose(op, 1.0)(1.0) == (2,)


def test_an_impl_cannot_change_its_operands_and_is_held_to_its_infer():
    x = X.copy()
    elementwise(lambda x: np.negative(x, out=x))(x)
    assert_allclose(x, X)
    with pytest.raises(tidu.RuleError, match=r"returned float64\[2\], but its infer says float64\[3\]"):
        elementwise(lambda x: x[:2])(X)


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda b, p, y, t: [t[0] * t[0]], tidu.LinearityError, "not linear"),
        (lambda b, p, y, t: [np.abs(t[0])], tidu.LinearityError, "not linear"),
        (lambda b, p, y, t: [p[0] / t[0]], tidu.LinearityError, "not linear"),
        (lambda b, p, y, t: [t[0] + 1], tidu.LinearityError, "affine"),
        (lambda b, p, y, t: [np.where(p[0] > 0, t[0], p[0])], tidu.LinearityError, "affine"),
        (lambda b, p, y, t: [p[0]], tidu.LinearityError, "does not depend"),
        (lambda b, p, y, t: [softplus(t[0])], tidu.LinearityError, "applies softplus"),
        (lambda b, p, y, t: [scale(t[0], t[0])], tidu.LinearityError, "applies scale"),
        (lambda b, p, y, t: [rounded(t[0])], tidu.LinearityError, "applies rounded"),
        (lambda b, p, y, t: [offset(t[0], p[0])], tidu.LinearityError, "affine"),
        (lambda b, p, y, t: [t[0] if t[0][0] > 0 else -t[0]], tidu.LinearityError, "not linear"),
        (lambda b, p, y, t: [t[0] if t[0][0] else None], tidu.LinearityError, "a branch"),
        (lambda b, p, y, t: [t[0] if p[0][0] > 0 else None], tidu.TraceError, "np.where"),
        (lambda b, p, y, t: [t[0] + t[1]], tidu.RuleError, "computes with None"),
        (lambda b, p, y, t: t[0], tidu.RuleError, "must return a list"),
        (lambda b, p, y, t: [t[0], t[0]], tidu.RuleError, "returned 2 values"),
        (lambda b, p, y, t: [t[0][:2]], tidu.RuleError, r"float64\[2\]"),
        (lambda b, p, y, t: [t[0].astype(np.float32)], tidu.RuleError, "float32"),
    ],
)
@pytest.mark.parametrize("mode", [tidu.jacfwd, tidu.jacrev])
def test_a_faulty_jvp_rule_is_refused_at_its_line(rule, error, message, mode):
    op = elementwise(lambda x, y: x + y, "culprit")
    op.def_jvp(rule)
    with pytest.raises(error, match=message) as caught:
        mode(op)(X, X)
    assert "culprit" in caught.value.message
    assert caught.value.source.line == rule.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda b, c, xs: [c[0] * xs[0].as_residual_value()], tidu.LinearityError, "Linear input as data"),
        (lambda b, c, xs: [c[0] * np.conj(xs[0].as_residual_value())], tidu.LinearityError, "Linear input as data"),
        (lambda b, c, xs: [c[0] * xs[0].as_residual_value().T], tidu.LinearityError, "Linear input as data"),
        (lambda b, c, xs: [c[0] * xs[0].primal], tidu.LinearityError, "Linear input as data"),
        (lambda b, c, xs: [c[0] ** 2], tidu.LinearityError, "not linear"),
        (lambda b, c, xs: [], tidu.RuleError, "returned 0 values"),
        (lambda b, c, xs: [np.sum(c[0])], tidu.RuleError, r"float64\[\]"),
    ],
)
def test_a_faulty_transpose_rule_is_refused_at_its_line(rule, error, message):
    op = elementwise(lambda x: x, "culprit")
    op.def_jvp(lambda builder, primals, outputs, tangents: [op(tangents[0])])
    op.def_transpose(rule)
    with pytest.raises(error, match=message) as caught:
        tidu.jacrev(op)(X)
    assert "culprit" in caught.value.message
    assert caught.value.source.line == rule.__code__.co_firstlineno


def test_known_zeros_count_as_linear():
    op = elementwise(lambda x: x)
    op.def_jvp(lambda b, p, y, t: [sum([offset(np.where(p[0] > 0, t[0], 0.0), np.zeros_like(p[0]))])])
    assert_allclose(tidu.grad(lambda x: np.sum(op(x)))(X), X > 0)


def test_a_missing_rule_shows_the_lines_to_add():
    op = elementwise(lambda x: x, "bare")
    with pytest.raises(tidu.MissingRuleError, match=r"@bare\.def_jvp"):
        tidu.grad(op)(1.0)
    op.def_jvp(lambda builder, primals, outputs, tangents: [op(tangents[0])])
    assert tidu.jvp(op, (1.0,), (2.0,)) == (1, 2)
    with pytest.raises(tidu.MissingRuleError, match=r"@bare\.def_transpose"):
        tidu.grad(op)(1.0)
    with pytest.raises(tidu.RuleError, match="takes a function"):
        op.def_jvp(None)


@pytest.mark.parametrize("f", [np.sin, softplus, lambda x: x * x, lambda x: x + 1, lambda x: scale(x, x), np.ones_like])
def test_linear_transpose_refuses_what_is_not_linear(f):
    with pytest.raises(tidu.LinearityError):
        tidu.linear_transpose(f, X)


@pytest.mark.parametrize("transform", [tidu.grad, tidu.vmap, jit, lambda f: lambda x: tidu.vjp(f, x)])
def test_a_traceback_ends_at_the_users_line(transform):
    def model(x):
        return x + np.ones(2)

    with pytest.raises(tidu.ShapeError) as caught:
        transform(model)(np.ones((3, 3)))
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert frames[-1].line == "return x + np.ones(2)"
    assert transform is jit or {frame.filename for frame in frames} == {__file__}


def test_full_tracebacks_can_be_asked_for(monkeypatch):
    monkeypatch.setenv("TIDU_FULL_TRACEBACKS", "1")
    with pytest.raises(tidu.ShapeError) as caught:
        tidu.grad(lambda x: x + np.ones(2))(X)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].filename != __file__


@pytest.mark.parametrize(
    "transpose",
    [
        lambda b, *, p, q: p * q * b,
        lambda builder, p, q: p * q * builder,
        lambda first, cts, ins, *, p, q: [p * q * cts[0]],
        lambda *cotangents, p, q: p * q * cotangents[0],
    ],
)
def test_def_linear_tells_its_two_forms_apart_by_how_they_can_be_called(transpose):
    scale = tidu.Primitive("scale", lambda x, *, p, q: p * q * x, lambda x, *, p, q: x)
    scale.def_linear(transpose)
    assert tidu.grad(lambda x: scale(x, p=2.0, q=3.0))(1.0) == 6


@pytest.mark.parametrize("wrap", [jit, tidu.jit])
def test_an_infer_may_broadcast_symbolic_shapes(wrap):
    add = tidu.Primitive("add", np.add, lambda a, b: a.with_shape(np.broadcast_shapes(a.shape, b.shape)))
    compiled = wrap(lambda a, b: np.mean(add(a, b), axis=(0, 1)), shapes=["n 1 2", "m 2"])
    for n, m in ((3, 4), (1, 2)):
        a, b = np.arange(2.0 * n).reshape(n, 1, 2), np.ones((m, 2))
        assert_allclose(compiled(a, b), a.mean(axis=(0, 1)) + 1)
    with pytest.raises(tidu.ShapeError):
        wrap(add, shapes=["n", "m"])(X, X)


@pytest.mark.parametrize("length", [lambda n: len(range(0, n, 2)), lambda n: min(len(range(n)), 5)])
def test_an_infer_that_computes_with_the_value_of_a_size_is_refused(length):
    op = tidu.Primitive("op", lambda x: x[: length(len(x))], lambda x: x.with_shape([length(x.shape[0])]))
    with pytest.raises(tidu.ShapeError, match="symbolic"):
        jit(op, shapes=["n"])(X)
