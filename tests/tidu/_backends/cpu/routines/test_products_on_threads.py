"""The product routines, run by the real runtime with its threads and private buffers."""

import numpy as np
import pytest

from tests.tidu._backends.cpu.routines.guarded_memory import HOST, dense, request
from tests.tidu._backends.cpu.routines.test_convolution import jobs, layer, reference, same
from tidu._backends.cpu.program import KernelCall, Let, Parallel, Program
from tidu._backends.cpu.routines.matmul import matmul
from tidu._backends.cpu.runtime.executable import Executable
from tidu_rules.sizes import Size


def run(routine, inputs, output, values, **params):
    item = Size.named("item")
    steps = tuple(
        Parallel(
            "item", task.items, (Let("%begin", item), Let("%end", item + 1), KernelCall(task.kernel, task.arguments))
        )
        for task in routine(request(inputs, output, **params))
    )
    arguments, results = (tuple((x.address.buffer, x.type) for x in arrays) for arrays in (inputs, [output]))
    return Executable(Program(arguments, results, (), steps, 1e9), HOST, 2).run(*values)[0]


@pytest.mark.parametrize(("m", "k", "n"), [(128, 784, 512), (1024, 128, 512), (20, 40000, 20)])
def test_a_product_on_two_threads_is_as_accurate_as_single_precision_allows(m, k, n):
    rng = np.random.default_rng(0)
    a, b = rng.random((m, k), np.float32), rng.random((k, n), np.float32)
    result = run(matmul, [dense(a.shape, a.dtype), dense(b.shape, b.dtype)], dense((m, n), a.dtype), [a, b])
    np.testing.assert_allclose(result, a.astype(float) @ b.astype(float), rtol=2e-6)


def test_a_convolution_and_its_gradients_on_two_threads_agree_with_numpy():
    rng, (shapes, params) = np.random.default_rng(1), layer((12, 5, 30, 30), 16, (7, 7), (2, 2), same(3))
    values = [rng.normal(size=shape) for shape in shapes]
    for (routine, inputs, like), expected in zip(jobs(*values), reference(*values, **params)):
        result = run(routine, [dense(x.shape, float) for x in inputs], dense(like.shape, float), inputs, **params)
        np.testing.assert_allclose(result, expected, atol=1e-10)
