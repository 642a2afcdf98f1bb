"""`Settings`, what counts as a pass, and the promises of a primitive besides its JVP rule."""

import ctypes

import numpy as np
import pytest
import scipy.sparse
from jaxtyping import Int64

import tidu
from tests.tidu.testing.rules import MATRIX, VECTOR, elementwise, linear
from tidu.testing import CheckFailure, Inconclusive, Settings, check, check_grads

SPARSE = scipy.sparse.csr_array([[2.0, 1.0], [0.0, 3.0]])


def broken_law(subject, *inputs, **options):
    try:
        check(subject, *inputs or [VECTOR], max_examples=5, **options)
    except CheckFailure as failure:
        return failure.law
    return None


@pytest.mark.parametrize(("wrt", "law"), [(1, None), ("b", None), ([-1], None), (0, "jvp"), ((0, 1), "jvp")])
def test_only_the_arguments_in_wrt_are_differentiated(wrt, law):
    product = elementwise(lambda a, b: a * b, None, lambda a, b: a)
    assert broken_law(product, VECTOR, VECTOR, settings=Settings(wrt=wrt)) == law


def test_only_the_laws_that_are_named_are_checked():
    op = elementwise(np.sin, np.sin, lowering=np.cos)
    assert broken_law(op, settings=Settings(laws=["type", "batching"])) is None
    assert broken_law(op, settings=Settings(laws="lowering")) == "lowering"
    with pytest.raises(Inconclusive, match="no rule"):
        check(elementwise(np.sin, np.cos), VECTOR, max_examples=3, settings=Settings(laws="lowering"))


@pytest.mark.parametrize(("error", "rtol", "law"), [(1e-3, 1e-2, None), (1e-6, None, None), (1e-6, 1e-8, "jvp")])
def test_rtol_is_the_error_that_a_rule_may_have(error, rtol, law):
    assert broken_law(elementwise(np.sin, lambda x: (1 + error) * np.cos(x)), settings=Settings(rtol=rtol)) == law


def test_the_snippet_keeps_the_settings():
    op = elementwise(np.arcsinh, lambda x: 1 / np.sqrt(1 + x * x))
    check_grads(op, (np.array([1.0, 1e200]),), order=1)
    with pytest.raises(CheckFailure) as caught:
        check_grads(op, (1e200,), settings=Settings(extremes=True))
    with pytest.raises(CheckFailure):
        exec("\n".join(map(str.strip, str(caught.value).splitlines()[-2:])), {"np": np, "tidu": tidu, "op": op})


@pytest.mark.parametrize(
    "call",
    [
        lambda: Settings(laws=["jpv"]),
        lambda: Settings(laws=[]),
        lambda: Settings(rtol=0),
        lambda: Settings(wrt=0.5),
        lambda: check_grads(np.sin, (1.0,), settings={"rtol": 0.1}),
        lambda: check_grads(np.sin, (1.0,), settings=Settings(wrt=1)),
    ],
)
def test_settings_that_make_no_sense_are_refused(call):
    with pytest.raises(tidu.TraceError):
        call()


def test_a_subject_may_have_its_own_parameter_named_settings():
    op = tidu.Primitive("scaled", lambda x, *, settings: settings * x, lambda x, *, settings: x)
    op.def_derivative(lambda x, *, settings: 2.0)
    assert [broken_law(op, settings=factor) for factor in (2.0, 3.0)] == [None, "jvp"]


def test_a_sparse_operand_is_checked_and_shown():
    op, inputs = tidu.Primitive("times", lambda a, x: a @ x, lambda a, x: x), (SPARSE, np.array([1.0, 2.0]))
    op.def_vjp(lambda primals, outputs, cts: [np.outer(cts[0], primals[1]), primals[0].T @ cts[0]])
    check_grads(op, inputs)
    op.def_vjp(lambda primals, outputs, cts: [np.outer(primals[1], cts[0]), primals[0].T @ cts[0]])
    with pytest.raises(CheckFailure) as caught:
        check_grads(op, inputs)
    names = {"np": np, "scipy": scipy, "tidu": tidu, "times": op}
    with pytest.raises(CheckFailure):
        exec("\n".join(map(str.strip, str(caught.value).splitlines()[-2:])), names)


def test_integers_alone_do_not_pass():
    sine = elementwise(np.sin, np.sin)
    with pytest.raises(Inconclusive, match="only floats"):
        check_grads(lambda x: sine(x * 1.0), (np.arange(3),))
    with pytest.raises(Inconclusive, match="only floats"):
        check(lambda x: sine(x * 1.0), Int64[np.ndarray, "n"], max_examples=3)
    assert broken_law(elementwise(np.negative, lowering=np.negative), Int64[np.ndarray, "n"]) is None


@pytest.mark.parametrize(("slope", "law"), [(np.cos, None), (lambda x: np.where(x > 30, 0, np.cos(x)), "jvp")])
def test_a_vjp_rule_is_held_to_differences(slope, law):
    sine = tidu.Primitive("sine", np.sin, lambda x: x)
    sine.def_vjp(lambda primals, outputs, cotangents: [cotangents[0] * slope(primals[0])])
    assert broken_law(sine) == law


@pytest.mark.parametrize(("function", "law"), [(np.sin, None), (np.tan, "lowering")])
def test_a_native_function_is_held_to_impl(function, law):
    sine = elementwise(np.sin, np.cos)
    sine.def_native(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(function))
    assert broken_law(sine) == law


@pytest.mark.parametrize(("impl", "law"), [(lambda x: 2 * x, None), (lambda x: x + x.sum(), "batching")])
def test_elementwise_is_held_to_a_loop_over_entries(impl, law):
    op = tidu.Primitive("op", impl, lambda x: x, elementwise=True)
    op.def_linear(lambda cotangent: op(cotangent))
    assert broken_law(op, MATRIX) == law


@pytest.mark.parametrize(("transposes", "law"), [(True, None), (False, "transpose")])
def test_a_sparse_matrix_may_be_a_parameter(transposes, law):
    product = tidu.Primitive("product", lambda x, *, a: a @ x, lambda x, *, a: x)
    product.def_linear(lambda cotangent, *, a: product(cotangent, a=a.T if transposes else a))
    upper = scipy.sparse.csr_array(np.triu(np.ones((3, 3))))
    assert broken_law(product, tidu.testing.arrays(VECTOR).filter(lambda x: len(x) == 3), a=upper) == law


def test_an_affine_impl_is_not_linear():
    assert broken_law(linear(lambda x: 2 * x + 1e-3, lambda cotangent: 2 * cotangent)) == "linearity"
