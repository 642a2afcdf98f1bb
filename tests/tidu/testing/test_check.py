"""What a check raises, and how it behaves as a part of someone's test suite."""

import functools
import io
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import Float64
from rich.console import Console

import tidu
from tests.tidu.testing.rules import (
    COMPLEX,
    MATRIX,
    VECTOR,
    bilinear,
    elementwise,
    linear,
    untraceable,
    with_backward,
    with_jvp,
)
from tidu.testing import CheckFailure, Inconclusive, arrays, check, check_grads

cosine = tidu.Primitive("cosine", lambda x: np.cos(x), lambda x: x)


@cosine.def_jvp
def flipped(builder, primals, outputs, tangents):
    return [tangents[0] * np.sin(primals[0])]


def failure_of(subject, *inputs, **options):
    with pytest.raises(CheckFailure) as caught:
        check(subject, *inputs, **{"max_examples": 10} | options)
    return caught.value


def test_a_failure_is_shrunk_and_names_the_law_the_rule_and_the_entry():
    failure = failure_of(cosine, MATRIX)
    assert isinstance(failure, AssertionError) and isinstance(failure, tidu.Error)
    assert [x.tolist() for x in failure.inputs] == [[[1.0]]]
    place = f"test_check.py:{flipped.__code__.co_firstlineno}"
    for part in ('cosine breaks the "jvp" law', place, "d result[0, 0] / d x[0, 0]", "-0.841470985", "sign is flipped"):
        assert part in str(failure)
    assert "\x1b" not in str(failure)


def test_the_one_entry_that_differs_is_found_in_a_large_array():
    slopes = np.ones((20, 30))
    slopes[13, 7] = 1.001
    op = with_jvp(np.sum, lambda x, dx: np.sum(dx * slopes), lambda x: x.with_shape(()))
    with pytest.raises(CheckFailure, match=r"d result / d \w+\[13, 7\]"):
        check_grads(op, (np.linspace(1, 2, 600).reshape(20, 30),))


def test_the_faulty_rule_is_named_among_those_that_a_function_uses():
    sine = elementwise(np.sin, np.cos)
    assert failure_of(lambda x: sine(cosine(sine(x))), VECTOR).source.line == flipped.__code__.co_firstlineno

    def backward(x, cotangent):
        return (cotangent * 3,)

    double = tidu.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, x), backward)
    assert failure_of(lambda x: sine(double(x)), VECTOR).source.line == backward.__code__.co_firstlineno


def test_hints_name_a_constant_factor_and_a_missing_conjugate():
    assert "constant factor of 1.5." in str(failure_of(elementwise(np.square, lambda x: 3 * x), VECTOR))
    shifted = elementwise(np.exp, lambda x: np.exp(x) + 1)
    assert "factor" not in str(failure_of(shifted, VECTOR))
    assert "conjugate" in str(failure_of(bilinear(np.multiply, np.multiply), COMPLEX, COMPLEX))


def test_one_entry_is_no_ground_for_a_hint():
    rotation = np.array([[0.3, 1.0], [-1.0, 0.2]])
    op = linear(lambda x: rotation @ x, lambda cotangent: rotation @ cotangent)
    failure = failure_of(op, Float64[np.ndarray, "2"])
    assert failure.law == "transpose" and "hint" not in str(failure)


def test_a_missing_transpose_rule_is_laid_at_the_rule_that_needs_it():
    double = tidu.Primitive("double", lambda x: 2 * x, lambda x: x)

    @double.def_jvp
    def rule(builder, primals, outputs, tangents):
        return [double(tangents[0])]

    assert failure_of(double, VECTOR).source[:2] == (__file__, rule.__code__.co_firstlineno)


def test_a_wrong_second_derivative_is_shown_as_it_is():
    op = elementwise(lambda x: x**3, elementwise(lambda x: 3 * x**2, lambda x: 5 * x))
    with pytest.raises(CheckFailure) as caught:
        check_grads(op, (np.array([2.0, 2.0]),))
    assert re.search(r"d \(d result\[0\] / d x\[0\]\) / d x\[0\]\n.* gives +10\n.* give +12 ", str(caught.value))


@pytest.mark.parametrize("rules", [{}, {"lowering": lambda x, *, scale: x}], ids=["jvp", "lowering"])
def test_the_snippet_reproduces_the_failure(rules):
    op = elementwise(lambda x, *, scale: scale * x, lambda x, *, scale: scale if rules else 1.0, **rules)
    failure = failure_of(op, arrays(COMPLEX, 0.3, 0.4), scale=2.0, max_examples=3)
    code = "\n".join(map(str.strip, str(failure).partition("To reproduce it:")[2].splitlines()))
    with pytest.raises(CheckFailure) as again:
        exec(code, {"np": np, "tidu": tidu, "op": op})
    assert str(again.value) == str(failure)


def test_names_stay_text_when_a_failure_is_drawn():
    odd = tidu.Primitive("[/bold]x[red]", np.cos, lambda x: x)
    odd.def_derivative(np.sin)
    console = Console(file=io.StringIO(), width=120)
    console.print(failure_of(odd, VECTOR))
    assert "[/bold]x[red] breaks" in console.file.getvalue()
    assert "check_grads(subject, inputs" in console.file.getvalue()


def test_a_failure_survives_pickling():
    failure = failure_of(cosine, VECTOR)
    copy = pickle.loads(pickle.dumps(failure))
    assert (copy.law, str(copy), copy.source) == (failure.law, str(failure), failure.source)


def test_a_seed_decides_the_examples():
    def examples(seed):
        seen = []
        check(lambda x: x, arrays(VECTOR).map(lambda x: seen.append(x.tolist()) or x), max_examples=5, seed=seed)
        return seen

    assert examples(1) == examples(1) != examples(2)


def test_each_law_sees_all_examples_before_the_next():
    op = elementwise(lambda x: np.sin(x) if x.size != 3 else x[:1], np.sin)
    assert failure_of(op, VECTOR, max_examples=50).law == "type"


def test_order_limits_the_derivatives_that_are_checked():
    op = elementwise(np.sin, elementwise(np.cos, lambda x: -tidu.stop_gradient(np.sin(x))))
    check(op, VECTOR, order=2, max_examples=5)
    assert failure_of(op, VECTOR, order=3, max_examples=5).law == "higher-order"


def test_a_backward_function_that_cannot_be_traced_has_a_first_derivative_only():
    sine = with_backward(np.sin, untraceable(lambda x, cotangent: cotangent * np.cos(x)))
    check(sine, VECTOR, order=1, max_examples=8)
    assert "order=1" in str(failure_of(sine, VECTOR, max_examples=8))


@pytest.mark.parametrize(
    ("function", "x"),
    [(np.abs, 0.0), (np.floor, 1.0), (np.reciprocal, 0.0), (np.log, -1.0), (np.cbrt, 0.0), (lambda x: x + 1e20, 1.0)],
    ids=["kink", "jump", "pole", "outside the domain", "infinite slope", "lost in rounding"],
)
def test_a_point_that_cannot_be_decided_does_not_pass(function, x):
    with pytest.raises(Inconclusive):
        check_grads(function, (x,))
    with pytest.raises(Inconclusive):
        check(function, st.just(x))


def test_a_function_that_refuses_every_example_does_not_pass():
    with pytest.raises(Inconclusive, match="ZeroDivisionError"):
        check(lambda x: 1 // 0, VECTOR, max_examples=3)
    with pytest.raises(Inconclusive, match="gave none"):
        check(np.sin, st.nothing())


def test_one_entry_on_a_kink_leaves_the_others_to_be_checked():
    x = np.array([0.0, 1.0, -2.0])
    check_grads(lambda x: np.abs(x).sum(), (x,))
    with pytest.raises(CheckFailure):
        check_grads(lambda x: elementwise(np.abs, lambda x: 1.01 * np.sign(x))(x).sum(), (x,))


def test_arguments_may_be_trees_with_static_leaves_and_are_left_unchanged():
    def model(parameters, rows, mode):
        return {mode: np.tanh(parameters["w"][rows]) * parameters["b"]}

    w = np.array([0.1, 0.2, 0.3])
    check_grads(model, ({"w": w, "b": 2.0}, np.array([2, 0, 2]), "train"))
    assert w.tolist() == [0.1, 0.2, 0.3] and w.flags.writeable


def test_annotations_serve_as_inputs():
    def product(a: Float64[np.ndarray, "n d"], x: "Float64[np.ndarray, 'd']", power: int = 2):
        return a @ cosine(x) ** power

    assert [x.shape for x in failure_of(product).inputs] == [(1, 1), (1,)]


def test_static_parameters_go_by_keyword_or_by_partial():
    power = elementwise(lambda x, *, p: x**p, lambda x, *, p: 2 * x ** (p - 1))
    check(power, VECTOR, p=2, max_examples=5)
    check(functools.partial(power, p=2), max_examples=5)
    assert failure_of(power, VECTOR, p=3).law == "jvp"


@pytest.mark.parametrize(
    "call",
    [
        lambda: check(3, VECTOR),
        lambda: check(lambda x: x),
        lambda: check(np.sin, np.ones(3)),
        lambda: check(np.sin, VECTOR, order=0),
        lambda: check(np.sin, VECTOR, max_examples=0),
        lambda: check_grads(np.sin, np.ones(3)),
    ],
)
def test_a_call_that_makes_no_sense_is_refused_at_its_line(call):
    with pytest.raises(tidu.TraceError, match=r"test_check\.py"):
        call()


def test_steps_outside_the_domain_raise_no_warning():
    with warnings.catch_warnings(record=True) as seen, np.errstate(all="raise"):
        warnings.simplefilter("always")
        check(np.log, VECTOR, max_examples=10)
    assert not seen


@settings(max_examples=2, deadline=None, database=None, derandomize=True)
@given(st.integers(2, 5))
def test_a_check_runs_inside_a_hypothesis_test(k):
    check(lambda x: np.sin(k * x), VECTOR, max_examples=3)
    assert failure_of(elementwise(np.sin, lambda x: k * np.cos(x)), VECTOR).law == "jvp"


def test_a_check_leaves_no_file_behind(tmp_path):
    program = "import numpy as np, tidu; tidu.testing.check(np.sin, float, max_examples=20)"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())
