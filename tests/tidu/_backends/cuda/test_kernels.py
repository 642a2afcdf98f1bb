import shutil
import subprocess

import numpy as np
import pytest

import tidu
from tests.tidu._backends.differential import on_edges, require_agreement, sampled, side_by_side, structural
from tests.tidu._backends.models import assert_same
from tidu._backends.cuda import elements
from tidu._backends.cuda.compile import compile_graph
from tidu._backends.cuda.device import OPTIONS, module_source
from tidu._backends.cuda.libraries import ROUTINES
from tidu._backends.cuda.schedule import schedule
from tidu_rules.built_in import BUILT_INS, Elementwise
from tidu_rules.primitives.conversion import where

ENTRYWISE = [primitive for primitive in elements.FORMS if primitive is not where]
draw = np.random.default_rng(0).normal


def on_cuda(graph):
    return compile_graph(graph, tidu.Numerics.FAST, {})


def reductions(wide, tall, cube, long):
    """Groups smaller and larger than a warp, several blocks to a result, and rows and columns of one pass."""
    shared = np.sin(wide)
    sums = shared.sum(0), shared.sum(1), tall.sum(0), tall.max(1), cube.min((0, 2)), cube.sum(1), cube.prod(2)
    return *sums, shared, long.sum(), long.max(), (long > 3).any(), (long * 9).astype(np.int8).sum(dtype=np.int8)


REDUCED = draw(size=(5, 301)), draw(size=(700, 7)), draw(size=(6, 5, 13)), draw(size=17001)


def test_entrywise_operations_keep_numpys_meaning_on_awkward_values(cupy):
    dtypes = ["bool", "int8", "uint16", "int64", "float32", "float64"]
    require_agreement([application for dtype in dtypes for application in on_edges(ENTRYWISE, dtype)], on_cuda)


def test_other_operations_agree_with_the_reference_on_their_samples(cupy):
    fusible = [each for each in BUILT_INS.values() if each._facts.fusible and not isinstance(each, Elementwise)]
    require_agreement(sampled([*fusible, *ROUTINES, where]), on_cuda)


def test_ties_nans_repeated_indices_and_empty_axes_are_treated_as_in_numpy(cupy):
    require_agreement(structural(["float64", "bool", "int16", "complex64"]), on_cuda)


def test_reductions_of_every_shape_agree_with_the_reference(cupy):
    assert_same(reductions, REDUCED, tidu.Backend.CUDA)


def test_a_guard_keeps_loads_and_index_checks_from_what_it_discards(cupy):
    def padded(x, i):
        return np.pad(x[i + 20], 1)[:-1] + np.roll(np.concatenate([x, x[:1]]), 1)

    assert_same(padded, (draw(size=20), np.full(20, -3)), tidu.Backend.CUDA)


def test_indices_are_64_bits_wide_only_where_they_must_be():
    def source(side):
        arguments = np.zeros((side, 1), np.float32), np.zeros(side, np.float32)
        plan = tidu.jit(np.add, backend=tidu.Backend.REFERENCE).plan(*arguments)
        return "".join(schedule(plan.core).sources.values())

    assert "typedef i32 Index" in source(2**15)
    assert "typedef i64 Index" in source(2**16)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="compiling for a card needs the CUDA toolkit")
def test_the_kernels_compile_for_sm_90(tmp_path):
    applications = [each for dtype in ("int8", "float32", "float64") for each in on_edges(ENTRYWISE, dtype)]
    graphs = [
        side_by_side(applications + structural(["float32", "bool", "complex64"]))[0],
        tidu.jit(reductions, backend=tidu.Backend.REFERENCE).plan(*REDUCED).core,
    ]
    kernels = {name: source for graph in graphs for name, source in schedule(graph).sources.items()}
    (tmp_path / "kernels.cu").write_text(module_source(kernels.values()))
    subprocess.run(["nvcc", "-arch=sm_90", "-cubin", *OPTIONS, "kernels.cu"], cwd=tmp_path, check=True)
    binary = (tmp_path / "kernels.cubin").read_bytes()
    assert kernels and all(name.encode() in binary for name in kernels)
