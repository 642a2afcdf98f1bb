import re
from dataclasses import replace

import numpy as np
import pytest

from tests.tidu._backends.cpu.elements.harness import DTYPES, FLOATS, HOST, assert_same_bits, map_kernel, run, samples
from tests.tidu._backends.cpu.elements.test_exact_operations import loops
from tidu._backends.cpu.llvm.object_code import compile_object

X86 = "x86_64-unknown-linux-gnu"
ELF_MACHINES = {
    replace(HOST, triple=X86, cpu="skylake-avx512", features="", vector_bytes=64, fused_multiply_add=True): 62,
    replace(HOST, triple=X86, cpu="x86-64", features="", vector_bytes=16, fused_multiply_add=False): 62,
    replace(
        HOST, triple="aarch64-linux-gnu", cpu="generic", features="+neon", vector_bytes=16, fused_multiply_add=True
    ): 183,
}


def text_of(operations, dtypes, target):
    return str(map_kernel(operations, dtypes).module("kernel", target))


@pytest.mark.parametrize("target", ELF_MACHINES, ids=lambda target: target.cpu)
@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("?", "i1", "u8", "f4", "f8", "c8")], ids=str)
def test_the_operations_compile_for_other_machines(dtype, target):
    lanes = target.vector_bytes // 8
    others = [("cast", result) for result in DTYPES]
    if dtype.kind == "f":
        others += [(name, dtype) for name in ("expit", "expit_slope", "tanh_slope", "erf", "gammaln", "ndtr")]
    for dtypes, more in (([dtype], others), ([dtype, dtype], [("_zeta", dtype)] if dtype.kind == "f" else [])):
        code = compile_object(text_of([(*loop, lanes) for loop in loops(dtypes) + more], dtypes, target), target)
        assert int.from_bytes(code[18:20], "little") == ELF_MACHINES[target]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_arithmetic_carries_no_licence_to_round_differently(dtype):
    text = text_of([(name, dtype, 4) for name in ("add", "subtract", "multiply", "divide")], [dtype, dtype], HOST)
    assert "fmul" in text
    assert not re.search(r"\b(fast|contract|reassoc|nnan|ninf|nsz|arcp|fmuladd)\b", text)


@pytest.mark.parametrize("name", ["exp", "sin", "gammaln", "gamma"])
def test_the_widest_vectors_give_the_bits_of_scalars(name):
    operands = samples([FLOATS[1]], 200)
    scalar, *wide = run([(name, FLOATS[1], lanes) for lanes in (1, 37, 64)], operands)
    for result in wide:
        assert_same_bits(result, scalar, name, operands)
