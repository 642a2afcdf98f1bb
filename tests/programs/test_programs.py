"""Programs that know nothing of tidu, under every transform, against finite differences of the programs themselves.

A program has `inputs()` and `loss(params, *data)`. `jit` and `vmap` must refuse one that is `BEYOND_A_GRAPH`.
"""

import functools
from pathlib import Path

import numpy as np
import pytest

import tidu

SOURCES = {path.stem: path for path in sorted(Path(__file__).with_name("sources").glob("*.py"))}
every_program = pytest.mark.parametrize("name", SOURCES)


def load(path, module):
    namespace = {"__name__": path.stem}
    exec(compile(path.read_text().replace("import numpy as np", f"import {module} as np"), path, "exec"), namespace)
    return namespace


class Program:
    """A program's loss as a function of one vector, with its value, slope and curvature along a direction."""

    def __init__(self, name):
        plain, swapped = load(SOURCES[name], "numpy"), load(SOURCES[name], "tidu.numpy")
        params, *data = plain["inputs"]()
        self.point, unravel = tidu.tree.ravel(params)
        self.unchanged = lambda vector: plain["loss"](unravel(vector), *data)
        self.loss = lambda vector: swapped["loss"](unravel(vector), *data)
        self.refusal = plain.get("BEYOND_A_GRAPH")
        self.direction = np.random.default_rng(0).normal(size=self.point.shape)
        h = 1e-4
        values = np.array([self.unchanged(self.point + k * h * self.direction) for k in range(-2, 3)])
        self.value = pytest.approx(values[2], rel=1e-10)
        self.slope = pytest.approx(values @ [1, -8, 0, 8, -1] / (12 * h), rel=1e-6)
        self.curvature = pytest.approx(values @ [-1, 16, -30, 16, -1] / (12 * h * h), rel=1e-4)


program_named = functools.cache(Program)


@every_program
def test_both_modes_give_the_slope(name):
    program = program_named(name)
    value, gradient = tidu.value_and_grad(program.loss)(program.point)
    assert (value, gradient @ program.direction) == (program.value, program.slope)
    assert tidu.jvp(program.loss, (program.point,), (program.direction,)) == (program.value, program.slope)


@every_program
def test_both_modes_over_reverse_give_the_curvature(name):
    program = program_named(name)

    def slope(vector):
        return tidu.grad(program.loss)(vector) @ program.direction

    assert tidu.jvp(slope, (program.point,), (program.direction,))[1] == program.curvature
    assert tidu.grad(slope)(program.point) @ program.direction == program.curvature


@every_program
def test_a_program_is_right_with_plain_numpy(name):
    program = program_named(name)
    assert tidu.grad(program.unchanged)(program.point) @ program.direction == program.slope


@every_program
def test_the_gradient_compiles_or_says_why_not(name):
    program = program_named(name)
    compiled = tidu.jit(tidu.value_and_grad(program.loss))
    if program.refusal:
        with pytest.raises(tidu.TraceError, match=f"(?s){program.refusal}.*{name}.py:"):
            compiled(program.point)
    else:
        value, gradient = compiled(program.point)
        assert (value, gradient @ program.direction) == (program.value, program.slope)


@pytest.mark.parametrize("name", [name for name, path in SOURCES.items() if "BEYOND_A_GRAPH" not in path.read_text()])
def test_a_batch_of_gradients_is_the_gradient_of_each(name):
    program = program_named(name)
    points = np.stack([program.point, program.point + 0.01 * program.direction])
    first, second = tidu.vmap(tidu.grad(program.loss))(points)
    assert first @ program.direction == program.slope
    np.testing.assert_allclose(second, tidu.grad(program.loss)(points[1]), rtol=1e-8, atol=1e-12)
