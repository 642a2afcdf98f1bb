"""The libraries that are compared, behind one interface, so that a workload is written once.

`xp` is a library's NumPy-like namespace. The other members are the operations that each spells in its own best way.
"""

import numpy as np


class Library:
    unrolls_loops = False  # whether a Python loop would be compiled trip by trip

    def array(self, data):
        return data

    def wait(self, result):
        return result

    def fold(self, step, carry, count):
        """`carry = step(carry, t)` for each `t` in `range(count)`."""
        for t in range(count):
            carry = step(carry, t)
        return carry

    def softmax(self, x):
        return self.xp.exp(x - self.logsumexp(x, -1)[..., None])

    def transpose(self, x, *axes):
        return self.xp.transpose(x, axes)


class Tidu(Library):
    def __init__(self, jit=True, **options):
        import tidu

        self.tidu, self.xp, self.jit, self.options = tidu, tidu.numpy, jit, options
        self.special, self.random, self.vmap, self.expm = tidu.special, tidu.random, tidu.vmap, tidu.linalg.expm

    def gradient(self, loss):
        function = self.tidu.value_and_grad(loss)
        return self.tidu.jit(function, **self.options) if self.jit else function

    def fold(self, step, carry, count):
        if not self.jit:
            return super().fold(step, carry, count)
        return self.tidu.fori_loop(0, count, lambda t, carry: step(carry, t), carry)

    def logsumexp(self, x, axis):
        return self.tidu.special.logsumexp(x, axis)

    def softmax(self, x):
        return self.tidu.special.softmax(x, -1)

    def expit(self, x):
        return self.tidu.special.expit(x)

    def largest(self, x, count):
        return self.xp.partition(x, -count, axis=-1)[..., -count:]

    def forward_substitute(self, lower, b):
        return self.tidu.linalg.solve_triangular(lower, b, lower=True)

    def segment_sum(self, values, segments, count):
        totals = self.xp.zeros((count, *values.shape[1:]), values.dtype)
        np.add.at(totals, segments, values)
        return totals

    def convolution_block(self, x, kernel, gain, bias):
        nn = self.tidu.nn
        x, _, _ = nn.batch_norm(nn.conv2d(x, kernel, padding=1), gain, bias)
        return nn.max_pool2d(x * self.expit(x), 2)


class Jax(Library):
    def __init__(self):
        import jax
        import jax.scipy.linalg
        import jax.scipy.special

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax, self.xp, self.array = jax, jax.numpy, jax.numpy.asarray
        self.logsumexp, self.softmax, self.expit = jax.nn.logsumexp, jax.nn.softmax, jax.nn.sigmoid
        self.segment_sum = jax.ops.segment_sum
        self.special, self.random, self.vmap, self.expm = jax.scipy.special, jax.random, jax.vmap, jax.scipy.linalg.expm

    def gradient(self, loss):
        return self.jax.jit(self.jax.value_and_grad(loss))

    def wait(self, result):
        result[0].block_until_ready()
        return result

    def fold(self, step, carry, count):
        return self.jax.lax.fori_loop(0, count, lambda t, carry: step(carry, t), carry)

    def largest(self, x, count):
        return self.jax.lax.top_k(x, count)[0]

    def forward_substitute(self, lower, b):
        return self.jax.scipy.linalg.solve_triangular(lower, b, lower=True)

    def convolution_block(self, x, kernel, gain, bias):
        lax, window = self.jax.lax, (1, 1, 2, 2)
        x = self.jax.nn.standardize(lax.conv(x, kernel, (1, 1), "SAME"), axis=(0, 2, 3), epsilon=1e-5)
        x = self.jax.nn.silu(x * gain.reshape(-1, 1, 1) + bias.reshape(-1, 1, 1))
        return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")


class Torch(Library):
    def __init__(self, compile=False):
        import torch

        self.xp, self.unrolls_loops, self.array = torch, compile, torch.from_numpy
        self.logsumexp, self.expit = torch.logsumexp, torch.sigmoid

    def gradient(self, loss):
        torch, forward = self.xp, self.xp.compile(loss) if self.unrolls_loops else loss

        def value_and_gradient(weights, *data):
            value = forward([w.requires_grad_() for w in weights], *data)
            return value.detach(), torch.autograd.grad(value, weights)

        return value_and_gradient

    def softmax(self, x):
        return x.softmax(-1)

    def transpose(self, x, *axes):
        return x.permute(*axes)

    def forward_substitute(self, lower, b):
        return self.xp.linalg.solve_triangular(lower, b, upper=False)

    def segment_sum(self, values, segments, count):
        return values.new_zeros((count, *values.shape[1:])).index_add(0, segments, values)

    def convolution_block(self, x, kernel, gain, bias):
        layers = self.xp.nn.functional
        x = layers.batch_norm(layers.conv2d(x, kernel, padding=1), None, None, gain, bias, training=True)
        return layers.max_pool2d(layers.silu(x), 2)


class Autograd(Library):
    def __init__(self):
        import autograd
        import autograd.scipy.special as special

        self.xp, self.gradient, self.expit = autograd.numpy, autograd.value_and_grad, special.expit
        self.logsumexp = lambda x, axis: special.logsumexp(x, axis=axis)


LIBRARIES = {
    "tidu": Tidu,
    "JAX": Jax,
    "PyTorch": Torch,
    "torch.compile": lambda: Torch(compile=True),
    "tidu, no jit": lambda: Tidu(jit=False),
    "autograd": Autograd,
}
