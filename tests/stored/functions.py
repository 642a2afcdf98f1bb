"""Transformed functions of every kind that can be pickled, each with the arguments of a call."""

import numpy as np

import tidu
import tidu.numpy


def energy(x, scale=2.0):
    return scale * np.sum(np.sin(x) * x)


def doubled(primals, tangents):
    return np.sin(primals[0]), 2 * tangents[0]


def tripled(tangent, result, x):
    return 3 * tangent


def forward(x):
    return np.sin(x), x


def backward(x, g):
    return (g * x,)


def residual(x, a):
    return x * x - a


def solver(initial, a):
    return np.sqrt(a)


@tidu.jit
def decorated(x):
    return x + 1


def functions():
    by_jvp, by_terms, by_vjp = tidu.custom_jvp(np.sin), tidu.custom_jvp(np.sin), tidu.custom_vjp(np.sin)
    by_jvp.defjvp(doubled)
    by_terms.defjvps(tripled)
    by_vjp.defvjp(forward, backward)
    x = np.array([0.5, 1.5])
    plain = (tidu.grad, tidu.value_and_grad, tidu.jacfwd, tidu.jacrev, tidu.hessian, tidu.vmap, tidu.checkpoint)
    return {
        **{transform.__name__: (transform(energy), (x,)) for transform in (*plain, tidu.definition, tidu.why_nan)},
        "jit": (tidu.jit(tidu.grad(energy), 1, (), tidu.Numerics.EXACT, tidu.Backend.CPU, ["n", None]), (x, 3.0)),
        "make_graph": (tidu.make_graph(energy), (x,)),
        "decorated": (tidu.vmap(decorated), (x,)),
        "stand_in": (tidu.jit(tidu.numpy.exp), (x,)),
        "stand_in_function": (tidu.grad(tidu.numpy.sum), (x,)),
        "custom_jvp": (tidu.grad(by_jvp), (0.5,)),
        "defjvps": (tidu.grad(by_terms), (0.5,)),
        "custom_vjp": (tidu.grad(by_vjp), (0.5,)),
        "custom_root": (tidu.grad(tidu.custom_root(residual)(solver), 1), (1.0, 4.0)),
    }
