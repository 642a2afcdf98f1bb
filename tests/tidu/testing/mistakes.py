"""Rules with one mistake each, of the kinds that authors make. The mistakes were planted, and labelled, by a model."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.special
from jaxtyping import Complex128, Float64

import tidu
from tests.tidu.testing.rules import (
    COMPLEX,
    MATRIX,
    SINGLE,
    SQUARE,
    VECTOR,
    case,
    elementwise,
    linear,
    logistic,
    scalar,
    with_backward,
    with_custom_jvp,
    with_jvp,
)
from tidu.testing import arrays


def guarded(condition, near, far):
    """`near(x)` where the condition holds, and elsewhere `far(x)`, which never sees the entries that it would spoil."""
    return lambda x: np.where(condition(x), near(x), far(np.where(condition(x), 1.0, x)))


def exprel(near, threshold):
    far = lambda x: (x * np.exp(x) - np.expm1(x)) / x**2  # noqa: E731
    return elementwise(scipy.special.exprel, guarded(lambda x: abs(x) < threshold, near, far))


def softplus(x):
    return np.logaddexp(0, x)


def in_blocks(size, function):
    """Starts afresh in each block."""
    return lambda x: np.concatenate([function(x[start : start + size]) for start in range(0, max(len(x), 1), size)])


def suffix_sums(x, axis=0):
    return np.flip(np.cumsum(np.flip(x, axis), axis), axis)


def without_remainder(x, dx):
    whole = len(x) if len(x) < 16 else len(x) // 16 * 16
    return 2 * np.sum(x[:whole] * dx[:whole])


def truncated_lowering():
    op = linear(lambda x: x - np.sum(x), lambda ct: ct - np.sum(ct))
    op.def_lowering(lambda x: x - np.sum(x[:32]))
    return op


def solver(transposed):
    op = tidu.Primitive("solve", np.linalg.solve, lambda a, b: b)

    @op.def_jvp
    def _(builder, primals, outputs, tangents):
        (a, _), (x,), (da, db) = primals, outputs, tangents
        return [op(a, db if da is None else -da @ x if db is None else db - da @ x)]

    op.def_transpose(lambda builder, cotangents, inputs: [None, op(transposed(inputs[0].primal), cotangents[0])])
    return op


def running_sum(batch):
    op = tidu.Primitive("running_sum", lambda x, *, axis: np.cumsum(x, axis), lambda x, *, axis: x)
    op.def_linear(lambda ct, *, axis: suffix_sums(ct, axis))
    op.def_batch(lambda values, axes, *, axis: ([batch(op, np.moveaxis(values[0], axes[0], 0), axis)], [0]))
    return op


def centring():
    op = linear(lambda x: x - x.mean(-1, keepdims=True), lambda ct: op(ct))

    @op.def_batch
    def _(values, axes):
        x = np.moveaxis(values[0], axes[0], 0)
        return [op(x.reshape(len(x), -1)).reshape(x.shape)], [0]

    return op


def broadcasting_product(batch):
    op = tidu.Primitive("product", np.multiply, lambda a, b: b)
    op.def_derivative(lambda a, b: b, lambda a, b: a)
    op.def_batch(lambda values, axes: batch(op, values, axes))
    return op


def leading(values, axes):
    return [x if axis is None else np.moveaxis(x, axis, 0) for x, axis in zip(values, axes)]


def averaging_backward():
    add = tidu.custom_vjp(lambda x, bias: x + bias)
    add.defvjp(lambda x, bias: (x + bias, None), lambda _, ct: (ct, ct.mean(0)))
    return add


def gap_guarded_eigenvectors(a, da):
    """The tangent of the exponential of a symmetric matrix, with 0 for the limit of a divided difference."""
    w, v = np.linalg.eigh(a)
    gaps = w[:, None] - w
    ratios = (np.exp(w)[:, None] - np.exp(w)) / np.where(abs(gaps) < 1e-9, np.inf, gaps) + np.diag(np.exp(w))
    return v @ (ratios * (v.T @ da @ v)) @ v.T


def symmetrised(op):
    return lambda a: op((a + a.T) / 10)


def frozen_eigenvectors(a, da):
    w, v = np.linalg.eigh(a)
    v = tidu.stop_gradient(v)
    return np.sum(np.exp(w) * np.diag(v.T @ da @ v))


def lambert(slope):
    op = elementwise(lambda x: scipy.special.lambertw(x).real, lambda x: slope(x, op(x)))
    return op


def kepler(mean):
    e = mean.copy()
    while np.any(np.abs(e - 0.3 * np.sin(e) - mean) > 1e-7):
        e = mean + 0.3 * np.sin(e)
    return e


def through_outputs():
    op = tidu.Primitive("tanh", np.tanh, lambda x: x)
    op.def_jvp(lambda builder, primals, outputs, tangents: [tangents[0] * (1 - tidu.stop_gradient(outputs[0]) ** 2)])
    return op


MISTAKES = {
    # Series and thresholds
    "a series with a wrong coefficient": case(exprel(lambda x: 1 / 2 + x / 2 + x * x / 8, 1e-2)),
    "a series whose constant is wrong below 1e-6": case(exprel(lambda x: 1 + x / 3, 1e-6)),
    "a series that is used too far out": case(exprel(lambda x: 1 / 2 + x / 3, 0.1)),
    "a threshold without abs": case(
        elementwise(np.sin, lambda x: np.where(x < 1e-3, 1 - x * x / 2, np.cos(x))),
    ),
    "a threshold on the square": case(
        elementwise(lambda x: np.sqrt(1 + x * x), lambda x: np.where(x * x < 1e-6, -x, x / np.sqrt(1 + x * x)))
    ),
    "a threshold on a norm": case(
        with_jvp(
            lambda x: np.cos(np.sqrt(x @ x)),
            lambda x, dx: (x @ dx) * np.where((r := np.sqrt(x @ x)) < 1e-3, 1.0, -np.sin(r) / np.maximum(r, 1e-3)),
            scalar,
        )
    ),
    "a series away from zero": case(
        elementwise(np.log, lambda x: np.where(abs(x - 1) < 1e-3, x, 1 / x)),
        arrays(VECTOR, 0.1),
    ),
    "a wrong branch above 30": case(elementwise(softplus, lambda x: np.where(x > 30, x, logistic(x)))),
    "a wrong asymptote below -50": case(
        elementwise(np.arcsinh, lambda x: np.where(abs(x) > 50, 1 / x * (1 - 0.5 / x**2), 1 / np.sqrt(1 + x * x)))
    ),
    "a slope that is clipped": case(elementwise(np.square, lambda x: np.clip(2 * x, -100, 100))),
    "a rule and an impl that switch at different places": case(
        elementwise(
            lambda x: np.where(abs(x) < 1.345, x * x / 2, 1.345 * (abs(x) - 1.345 / 2)),
            lambda x: np.where(abs(x) < 1.35, x, 1.345 * np.sign(x)),
        )
    ),
    # Tiny and large values
    "an epsilon in a denominator": case(elementwise(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2 + 1e-7))),
    "an epsilon under a root": case(
        with_jvp(np.linalg.norm, lambda x, dx: x @ dx / np.sqrt(x @ x + 1e-12), scalar),
    ),
    "a floor under a denominator": case(
        elementwise(np.log, lambda x: 1 / np.maximum(x, 1e-6)), arrays(VECTOR, min_value=0)
    ),
    "an impl that is clamped where the rule is not": case(
        elementwise(lambda x: np.sqrt(np.maximum(x * x, 1e-6)), np.sign)
    ),
    "a rule that overflows in float32": case(
        elementwise(lambda x: softplus(10 * x), lambda x: 10 * np.exp(10 * x) / (1 + np.exp(10 * x))), SINGLE
    ),
    # Sizes
    "a transpose that drops the carry between blocks of 8": case(linear(np.cumsum, in_blocks(8, suffix_sums))),
    "a transpose that drops the carry between blocks of 64": case(linear(np.cumsum, in_blocks(64, suffix_sums))),
    "a rule that forgets the remainder after blocks of 16": case(with_jvp(lambda x: x @ x, without_remainder, scalar)),
    "a lowering that sums only 32 entries": case(truncated_lowering()),
    # Transposes and conjugates
    "a solve whose transpose lacks .T": case(solver(lambda a: a), SQUARE, VECTOR),
    "a complex solve whose transpose lacks a conjugate": case(
        solver(lambda a: a.T), Complex128[np.ndarray, "n n"], COMPLEX
    ),
    "a Fourier transform taken for unitary": case(linear(np.fft.fft, np.fft.ifft), COMPLEX),
    "a log-determinant whose rule lacks .T": case(
        with_jvp(lambda a: np.linalg.slogdet(a)[1], lambda a, da: np.sum(np.linalg.inv(a) * da), scalar), SQUARE
    ),
    "a matrix exponential taken to commute": case(
        exponential := with_jvp(scipy.linalg.expm, lambda a, da: exponential(a) @ da), arrays(SQUARE, -1, 1)
    ),
    # Broadcasting and batches
    "a bias whose cotangent is averaged": case(averaging_backward(), MATRIX, Float64[np.ndarray, "d"]),
    "a batch that is not aligned with a higher rank": case(
        broadcasting_product(lambda op, values, axes: ([op(*leading(values, axes))], [0])), VECTOR, SQUARE
    ),
    "a batch rule that is right only once": case(partial(running_sum(lambda op, x, axis: op(x, axis=1)), axis=0)),
    "a batch rule that flattens an inner batch": case(centring()),
    "a batch rule that shifts a negative axis": case(
        partial(running_sum(lambda op, x, axis: op(x, axis=axis + 1)), axis=-1), MATRIX
    ),
    # Second derivatives
    "a result that is hidden from the second derivative": case(through_outputs()),
    "a series too short for the second derivative": case(exprel(lambda x: 0.5 + 0 * x, 1e-5)),
    "eigenvectors held still": case(
        symmetrised(with_jvp(lambda a: np.sum(np.exp(np.linalg.eigvalsh(a))), frozen_eigenvectors, scalar)), SQUARE
    ),
    # Ties and special points
    "each tied maximum gets the whole tangent": case(
        with_jvp(
            scipy.special.logsumexp,
            lambda x, dx: (
                np.sum(dx * np.where(x == x.max(), 1, np.exp(x - x.max())))
                / (1 + np.sum(np.where(x == x.max(), 0, np.exp(x - x.max()))))
            ),
            scalar,
        ),
        Float64[np.ndarray, "3"],
    ),
    "tied eigenvalues get no limit": case(symmetrised(with_jvp(scipy.linalg.expm, gap_guarded_eigenvectors)), SQUARE),
    "0 / 0 at the origin of Lambert's function": case(lambert(lambda x, w: w / (x * (1 + w))), arrays(VECTOR, 0)),
    # Lowerings
    "a lowering that overflows": case(
        elementwise(
            lambda x: np.tanh(5 * x),
            lambda x: 5 / np.cosh(5 * x) ** 2,
            lowering=lambda x: np.expm1(10 * x) / (np.exp(10 * x) + 1),
        ),
        SINGLE,
    ),
    "a lowering that rounds ties up": case(elementwise(np.rint, None, lowering=lambda x: np.floor(x + 0.5))),
    "a lowering with a wrong shortcut above 20": case(
        elementwise(softplus, logistic, lowering=lambda x: np.where(x > 20, 20.0, np.log1p(np.exp(x))))
    ),
    "a wrong second term of an asymptote, where the slope is small": case(
        erfcx := elementwise(
            scipy.special.erfcx,
            guarded(
                lambda x: x > 50,
                lambda x: (0.5 / x**2 - 1) / x**2 / np.pi**0.5,
                lambda x: 2 * x * erfcx(x) - 2 / np.pi**0.5,
            ),
        ),
        arrays(VECTOR, -3),
    ),
    # Parameters and solvers
    "a parameter that the backward function ignores": case(
        with_backward(lambda x: np.where(x > 0, x, 0.2 * x), lambda x, ct: ct * np.where(x > 0, 1, 0.01))
    ),
    "a solver's rule that takes the argument for the root": case(
        with_custom_jvp(solved := elementwise(kepler), lambda m, dm: (solved(m), dm / (1 - 0.3 * np.cos(m))))
    ),
}
