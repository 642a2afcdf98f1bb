"""Runs the routines that work along one axis on NumPy arrays."""

import numpy as np

from tests.tidu._backends.cpu.elements.harness import random_values, special_values
from tests.tidu._backends.cpu.routines.guarded_memory import FOREIGN, HOST, GuardedMemory, dense, request
from tidu._backends.cpu.llvm.object_code import compile_object
from tidu_rules.sizes import Size


def values(shape, dtype, special_share):
    """Values of moderate size, many of them equal, with a share of special ones."""
    rng, dtype = np.random.default_rng(len(shape) + sum(shape)), np.dtype(dtype)
    ordinary = rng.choice(random_values(dtype, 200, rng)[100:], shape)
    return np.where(rng.random(shape) < special_share, rng.choice(special_values(dtype), shape), ordinary)


def run(routine, operands, shape, dtype, symbolic=False, target=HOST, **params):
    """The routine's result on guarded memory. If `symbolic`, it is planned without knowing any size."""
    sizes = {f"n{n}": n for x in operands for n in x.shape}

    def declared(shape, dtype):
        return dense(tuple(Size.named(f"n{n}") for n in shape) if symbolic else shape, dtype)

    inputs, output = [declared(x.shape, x.dtype) for x in operands], declared(shape, dtype)
    memory = GuardedMemory(np.random.default_rng(0), sizes)
    for array, x in zip(inputs, operands):
        memory.view(array)[...] = x
    memory.run(routine(request(inputs, output, target, typical=dict.fromkeys(sizes, 1000), **params)), target)
    for array, x in zip(inputs, operands):
        assert memory.view(array).tobytes() == x.tobytes()
    return memory.view(output)


def assert_compiles_for_other_machines(routine, inputs, output, **params):
    for target in FOREIGN:
        (task,) = routine(request(inputs, output, target, **params))
        assert compile_object(str(task.kernel.module("kernel", target)), target).startswith(b"\x7fELF")
