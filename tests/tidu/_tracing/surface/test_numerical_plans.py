import numpy as np

import tidu
from tests.tidu._tracing.surface.numerical_calls import assert_same, table
from tidu import random, special

KEY = random.key(1)


@table(
    lambda x: (np.mean(x, 0), np.prod(x, 0), np.var(x, 0, ddof=1), np.nanstd(x), np.cov(x.T), np.max(x, 0, initial=0)),
    lambda x: (np.cumprod(x, 0), np.cumsum(x), np.maximum.accumulate(x), np.logaddexp.accumulate(x)),
    lambda x: (np.sort(x, 0), np.median(x), np.quantile(x, [0.2, 0.5], 0), np.histogram(x, 3, weights=x)[0]),
    lambda x: (np.interp(x, np.sort(x[:, 0]), x[:, 1]), np.convolve(x[:, 0], x[0], "same"), np.gradient(x, axis=0)),
    lambda x: (special.logsumexp(x, 0, x**2), special.log_ndtr(x), special.erfcx(x), special.psi(x**2 + 1), np.sinc(x)),
    lambda x: (random.normal(KEY, x.shape) * x, random.permutation(KEY, x)),
)
def test_one_compiled_plan_gives_values_and_gradients_for_every_length(call):
    def loss(x):
        results = call(x)
        return sum(np.sum(np.sin(y)) for y in results), results

    eager = tidu.grad(loss, has_aux=True)
    compiled = tidu.jit(eager, shapes=("n 3",))
    for n in 4, 7:
        x = np.random.default_rng(n).normal(size=(n, 3))
        assert_same(compiled(x), eager(x))
    assert compiled.cache_info().compiles == 1
