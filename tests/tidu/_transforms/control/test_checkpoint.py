import numpy as np
import pytest
from numpy.testing import assert_allclose

import tidu
from tests.tidu._transforms.control.inspection import counted_sine, jit, peak_bytes


@pytest.mark.parametrize("wrap", [lambda f: f, jit, tidu.jit])
def test_the_gradient_computes_the_inside_again(wrap):
    sine, calls = counted_sine()
    value, slope = wrap(tidu.value_and_grad(tidu.checkpoint(lambda x: sine(x) ** 2)))(1.0)
    assert_allclose([value, slope], [np.sin(1.0) ** 2, np.sin(2.0)])
    assert len(calls) == 2


def test_an_effect_is_not_repeated():
    sine, calls = counted_sine(effectful=True)
    assert_allclose(tidu.grad(tidu.checkpoint(lambda x: sine(x) ** 2))(1.0), np.sin(2.0))
    assert len(calls) == 1


def test_arguments_that_are_not_traced_may_steer_python():
    @tidu.checkpoint
    def f(x, times, *, mode):
        for _ in range(times):
            x = x * x if mode == "square" else x
        return x

    assert tidu.grad(lambda x: f(x, 2, mode="square"))(2.0) == 32.0


def test_arguments_are_read_only():
    def overwrite(x):
        x[0] = 2.0

    with pytest.raises(tidu.TraceError, match="copy"):
        tidu.checkpoint(overwrite)(np.ones(2))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 9, 11])
def test_a_checkpointed_scan_has_the_values_and_gradients_of_a_plain_one(length, reverse):
    def results(checkpoint):
        def f(w, xs):
            return tidu.scan(lambda h, x: (np.sin(w * h + x), h * x), w, xs, reverse=reverse, checkpoint=checkpoint)

        xs = np.linspace(0, 1, 2 * length).reshape(length, 2)
        outputs, pull_back = tidu.vjp(f, np.array([0.5, 1.5]), xs)
        return *outputs, *pull_back(outputs)

    for found, expected in zip(results(True), results(False)):
        assert_allclose(found, expected)


def test_the_gradient_of_a_checkpointed_scan_needs_memory_for_about_the_root_of_its_length():
    start, steps = np.ones(2000), 900

    def peak(checkpoint):
        def loss(x):
            return np.sum(tidu.scan(lambda y, _: (np.sin(y), None), x, length=steps, checkpoint=checkpoint)[0])

        return peak_bytes(tidu.grad(loss), start) / start.nbytes

    assert peak(False) > steps
    assert peak(True) < 4 * steps**0.5
