"""Steps for calls of any form, against plain NumPy and the general way."""

import numpy as np
import pytest

import tidu
from tests.tidu.ad.test_shortcuts import in_general
from tidu.ad import _shortcuts as shortcuts

MATRIX = np.cos(np.arange(9.0) ** 2).reshape(3, 3)
MASK, ROWS = MATRIX > 0, np.array([2, -1, 0, 2])
CALLS = [
    lambda x: np.where(MASK, x, 0),
    lambda x: np.where(MASK.T, 2.5, x.T),
    lambda x: np.where(MATRIX[0], x[0], MATRIX),
    lambda x: np.where(True, x, np.float32(1)),
    lambda x: np.clip(x, -0.5, 0.5),
    lambda x: np.clip(x, None, 0),
    lambda x: np.clip(x, 1, 1),
    lambda x: np.clip(MATRIX, x[0], 0.9),
    lambda x: np.stack([x, MATRIX, x.T], axis=-1),
    lambda x: np.stack((x[0][0], 1, 2.0)),
    lambda x: np.stack(x),
    lambda x: np.concatenate([x[1:], x], 0),
    lambda x: np.concatenate([[0.0], x[0], ROWS]),
    lambda x: np.concatenate((x, MASK), axis=None),
    lambda x: np.hstack([x[0], 1.0]),
    lambda x: np.vstack([x, x[0]]),
    lambda x: np.column_stack([x[0], x]),
    lambda x: np.append(x, 1.5),
    lambda x: np.append(x, MATRIX.T, axis=1),
    lambda x: np.einsum("ij,jk->ik", x, MATRIX),
    lambda x: np.einsum("ij,kj,k", x, x, x[0], optimize=True),
    lambda x: np.einsum("ii", x),
    lambda x: np.outer(x[0], x),
    lambda x: np.tensordot(x, MATRIX, axes=((0, 1), (1, 0))),
    lambda x: np.tensordot(x, x, 1),
    lambda x: np.cross(x, MATRIX[0]),
    lambda x: np.dot(x, 2.0),
    lambda x: np.linalg.solve(x, MATRIX[0]),
    lambda x: np.linalg.inv(x),
    lambda x: np.linalg.det(x),
    lambda x: np.var(x, axis=0, ddof=1),
    lambda x: x.var(),
    lambda x: x.trace(1),
    lambda x: np.sum(x, axis=(0, 1), keepdims=True),
    lambda x: np.cumprod(x, 1),
    lambda x: np.diff(x, axis=0),
    lambda x: np.sort(x, axis=0),
    lambda x: np.roll(x, (1, 2), (0, 1)),
    lambda x: np.tile(x, (2, 1)),
    lambda x: np.repeat(x, 2, axis=1),
    lambda x: np.pad(x, ((1, 0), (0, 2)), "edge"),
    lambda x: np.tril(x, -1),
    lambda x: np.triu(x),
    lambda x: np.take(x, ROWS, axis=1),
    lambda x: np.take_along_axis(x, np.argsort(MATRIX), 1),
    lambda x: x[ROWS],
    lambda x: x[ROWS, ROWS.astype(np.int8)],
    lambda x: x[1:, ROWS[:, None]],
    lambda x: x[..., ROWS, None, 0],
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("call", CALLS)
def test_a_step_gives_what_the_general_way_does(call, dtype):
    def loss(x, seen):
        y = call(x.copy())
        seen += [(y.__class__, y.shape, y.dtype, y.base is None), y.ndim < 2 or y._c_ordered]
        return np.sum(np.sin(y) * np.arange(1, y.size + 1).reshape(y.shape))

    x, gradient, ours, theirs = MATRIX.astype(dtype), tidu.value_and_grad(loss), [], []
    quick, general, plain = gradient(x, ours), in_general(gradient)(x, theirs), call(x)
    assert ours[0] == theirs[0] and (plain.shape, plain.dtype) == ours[0][1:3]
    assert theirs[1] <= ours[1] <= plain.flags.c_contiguous
    np.testing.assert_array_equal(quick[0], general[0], strict=True)
    tolerance = 100 * np.finfo(dtype).eps * max(1, abs(general[1]).max())  # terms may be added in another order
    np.testing.assert_allclose(quick[1], general[1], rtol=0, atol=tolerance, equal_nan=False, strict=True)


@pytest.mark.parametrize("call", CALLS)
def test_no_call_in_the_list_goes_the_general_way(call, monkeypatch):
    monkeypatch.setattr(shortcuts.OutermostTape, "apply", lambda *_: pytest.fail("it took the general way"))
    value, derivative = tidu.linearize(call, MATRIX)
    np.testing.assert_allclose(value, call(MATRIX), rtol=1e-13)
    np.testing.assert_allclose(derivative(MATRIX.T), tidu.jvp(call, (MATRIX,), (MATRIX.T,))[1], atol=1e-12)


def test_numbers_and_plain_arrays_count_as_they_were_at_each_call():
    def loss(x):
        mask, rows, total = np.array([True, False, True]), np.array([0, 0]), 0
        for k in range(3):
            total += np.sum(np.where(mask, x, k) * x) + np.sum(np.clip(x, k + 0.5, 9.0)) + np.sum(x[rows] ** 2)
            mask[k], rows[1] = not mask[k], k + 1 - 3
        return total

    x = np.array([1.0, 2.0, 3.0])
    value, gradient = tidu.value_and_grad(loss)(x)
    assert value == loss(x)
    np.testing.assert_array_equal(gradient, in_general(tidu.grad(loss))(x))


def test_options_that_are_equal_but_differ_in_type_have_steps_of_their_own():
    def picked(index):
        return tidu.vjp(lambda x: x[ROWS, index], MATRIX)[0].shape

    assert [picked(1), picked(True), picked(slice(1))] == [MATRIX[ROWS, i].shape for i in (1, True, slice(1))]


def test_an_integer_too_large_for_a_step_is_rounded_as_numpy_does():
    for fill in (2**53 + 2**29 + 1, 2**70):
        value, _ = tidu.vjp(lambda x, fill=fill: np.where(MASK, x, fill), MATRIX.astype(np.float32))
        assert value[~MASK][0] == np.float32(fill)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x[ROWS + 1], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda x: x[:, ROWS - 3], IndexError, "index -4 is out of bounds for axis 1 with size 3"),
        (lambda x: np.take(x, ROWS + 1, axis=1), IndexError, "index 3 is out of bounds for axis 1 with size 3"),
        (lambda x: np.linalg.inv(0 * x), np.linalg.LinAlgError, "ingular"),
        (lambda x: np.concatenate([x, x[0]]), tidu.ShapeError, "cannot join"),
        (lambda x: np.where(MASK[:2], x, 0), tidu.ShapeError, "2 is not 3"),
    ],
)
def test_errors_are_those_of_the_general_way(call, error, message):
    gradient, messages = tidu.grad(lambda x: np.sum(call(x))), []
    for way in (gradient, gradient, in_general(gradient)):
        with pytest.raises(error, match=message) as caught:
            way(MATRIX)
        messages.append(str(caught.value))
    assert len(set(messages)) == 1


def test_a_call_that_gives_its_operand_back_keeps_the_two_as_one_array():
    def loss(x):
        y = x.copy()
        np.diff(y, 0)[0] = 5
        return np.sum(y * x)

    np.testing.assert_array_equal(tidu.grad(loss)(np.ones(2)), [5, 2])


def test_a_plain_array_that_holds_traced_values_keeps_their_derivatives():
    def loss(x):
        plain = np.zeros(2)
        plain[1] = x[0]
        return np.sum(np.concatenate([plain, x]) ** 2)

    np.testing.assert_array_equal(tidu.grad(loss)(np.ones(2)), [4, 2])
