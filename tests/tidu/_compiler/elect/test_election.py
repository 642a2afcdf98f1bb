import itertools
import time
import types

import numpy as np
import pytest

import tidu
from tests.tidu._compiler.recognise.written_by_hand import CONVOLUTIONS, PRODUCTS, core_graph, normal, with_gradients
from tidu import Backend, Numerics, PatternKind
from tidu._compiler.elect import elect, election, measurement
from tidu._compiler.lower.validity import check_core
from tidu._compiler.recognise import recognise
from tidu._tracing.record.replay import replay

BY_HAND = PRODUCTS["middle"][0]


def never(graph):
    raise AssertionError("nothing should be compiled")


def elected(function, *shapes, backend=None, numerics=Numerics.FAST, compile=never, dtype=np.float64):
    arguments = normal(*shapes, dtype=dtype)
    graph = core_graph(function, *arguments)
    candidates = recognise(graph)
    result = elect(graph, candidates, backend, numerics, compile)
    check_core(result.graph)
    for ours, expected in zip(replay(result.graph, arguments), replay(graph, arguments), strict=True):
        np.testing.assert_allclose(ours, expected, 1e-9, 1e-9, strict=True)
    assert set(result.patterns) <= set(candidates)
    claims = [(match.path, id) for match in result.patterns for id in match.nodes]
    assert len(claims) == len(set(claims))
    return result


def names(graph):
    inner = [name for node in graph.nodes for body in node.operation.graphs for name in names(body)]
    return [node.operation.name for node in graph.nodes] + inner


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_hand_written_product_and_its_gradients_become_matmuls(name):
    function, *shapes = PRODUCTS[name]
    result = elected(with_gradients(function), *shapes)
    assert names(result.graph).count("matmul") == len(result.patterns) == 3
    assert all(node.source for node in result.graph.nodes) and result.choices == ()


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_im2col_and_its_gradients_become_convolutions_with_no_windows_left(name):
    function, *shapes = CONVOLUTIONS[name]
    result = elected(with_gradients(function), *shapes)
    assert [match.kind for match in result.patterns] == [PatternKind.WINDOW_PRODUCT] * 3
    assert not {"windows", "overlap_add", "concatenate", "matmul"} & set(names(result.graph))


def test_a_product_that_is_needed_anyway_is_not_computed_again_as_a_convolution():
    def function(dy, w):
        columns = dy @ w
        fold = tidu.linear_transpose(lambda x: np.lib.stride_tricks.sliding_window_view(x, 6), np.zeros(45))
        return fold(columns)[0], columns.max()

    assert [name for name in names(elected(function, (40, 8), (8, 6)).graph) if "conv" in name or "matmul" in name] == [
        "matmul"
    ]


@pytest.mark.parametrize("shapes", [[(50, 3), (3, 50)], [(4, 50), (50, 50)], [(50, 50), (50, 4)]])
def test_a_thin_product_stays_fused(shapes):
    result = elected(BY_HAND, *shapes)
    assert "matmul" not in names(result.graph) and len(result.patterns) == 1


def test_products_in_loop_bodies_are_elected():
    def function(a, b):
        return tidu.scan(lambda carry, _: (np.tanh(BY_HAND(carry, b)), None), a, None, length=3)[0]

    result = elected(function, (16, 16), (16, 16))
    assert "matmul" in names(result.graph) and result.patterns[0].path


@pytest.mark.parametrize("options", [{"numerics": Numerics.EXACT}, {"backend": Backend.REFERENCE}])
def test_nothing_is_rewritten_where_bits_are_promised(options):
    result = elected(BY_HAND, (16, 16), (16, 16), **options)
    assert "matmul" not in names(result.graph) and result.patterns == ()


@pytest.mark.parametrize("function", [BY_HAND, np.matmul])
@pytest.mark.parametrize(
    ("backend", "dtype", "expected"),
    [
        (Backend.BLAS, float, "blas_matmul"),
        (None, complex, "blas_matmul"),
        (Backend.CUDA, complex, "matmul"),
        (Backend.STABLEHLO, float, "matmul"),
    ],
)
def test_the_backend_and_the_dtype_decide_who_multiplies(function, backend, dtype, expected):
    graph = elected(function, (6, 7), (7, 8), backend=backend, dtype=dtype).graph
    assert [name for name in names(graph) if "matmul" in name] == [expected]


class Machine:
    """Replays graphs, and moves a clock of its own by what each kind of product is said to take."""

    def __init__(self):
        self.now, self.compiled, self.seconds, self.wrong = 0.0, 0, {"matmul": 2e-3, "blas_matmul": 1e-3}, None

    def compile(self, graph):
        self.compiled += 1
        name = graph.nodes[-1].operation.name

        def run(*arrays):
            self.now += self.seconds.get(name, 5e-3)
            return [replay(graph, arrays)[0] + (name == self.wrong)]

        return run


@pytest.fixture
def machine(monkeypatch, tmp_path):
    machine = Machine()
    monkeypatch.setenv("TIDU_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(election, "LEAST_FLOPS", 1e5)
    monkeypatch.setattr(measurement, "time", types.SimpleNamespace(perf_counter=lambda: machine.now))
    return machine


def measured(machine, function=BY_HAND, side=64):
    return elected(function, (side, side), (side, side), compile=machine.compile)


@pytest.mark.parametrize("function", [BY_HAND, lambda a, b: a.T @ b])
@pytest.mark.parametrize("winner", ["matmul", "blas_matmul"])
def test_the_fastest_measured_alternative_wins(machine, function, winner):
    machine.seconds[winner] = 5e-4
    result = measured(machine, function)
    (choice,) = result.choices
    assert choice.timings == pytest.approx(machine.seconds)
    assert choice.winner == winner and winner in names(result.graph)


def test_timings_are_remembered_by_shape_and_thread_count(machine, monkeypatch):
    monkeypatch.setenv("TIDU_NUM_THREADS", "1")
    assert measured(machine).choices[0].timings == measured(machine).choices[0].timings and machine.compiled == 2
    measured(machine, side=72)
    monkeypatch.setenv("TIDU_NUM_THREADS", "2")
    measured(machine)
    assert machine.compiled == 6


@pytest.mark.parametrize(
    "damage", [b"", b"\xff\x00", b"[1]", b"[" * 3000, b'{"matmul": 1.0}', b'{"matmul": NaN, "blas_matmul": "1"}']
)
def test_a_damaged_record_is_measured_again(machine, tmp_path, damage):
    measured(machine)
    (record,) = (tmp_path / "timings").iterdir()
    record.write_bytes(damage)
    assert measured(machine).choices[0].winner == "blas_matmul" and machine.compiled == 4


def test_a_cache_that_cannot_be_written_is_done_without(machine, tmp_path):
    (tmp_path / "timings").write_text("not a folder")
    assert measured(machine).choices[0].winner == "blas_matmul"


def test_an_alternative_that_disagrees_cannot_win(machine):
    machine.wrong = "blas_matmul"
    with pytest.warns(RuntimeWarning, match="wrong product"):
        assert measured(machine).choices[0].winner == "matmul"


def test_measuring_stops_when_the_plans_allowance_is_spent(machine):
    def function(a, b):
        return [a[:n] @ b for n in range(40, 64)]

    result = measured(machine, function)
    assert 0 < len(result.choices) < len(result.patterns) and machine.now < 2 * measurement.PLAN_SECONDS


def test_a_huge_product_is_stood_in_for_by_a_bounded_one():
    for sides in itertools.product([1, 10**5], *[[5, 10**6]] * 3):
        trial = measurement.Trial(sides, np.dtype(float), (False, False), ()).shortened()
        assert trial.flops <= measurement.MOST_TRIAL_FLOPS


@pytest.mark.parametrize("shapes", [None, ("n k", "k m")])
def test_a_compiled_hand_written_product_and_its_gradient_need_quadratic_memory(shapes):
    a, b = normal((256, 256), (256, 256))
    compiled = tidu.jit(with_gradients(BY_HAND), shapes=shapes)
    np.testing.assert_allclose(compiled(a, b)[1], with_gradients(np.matmul)(a, b)[1], atol=1e-9)
    plan = compiled.plan(a, b)
    assert len(plan.patterns) == 3 and plan.peak_bytes < 20 * a.nbytes


def test_real_kernels_are_timed_and_agree(machine, monkeypatch):
    monkeypatch.setattr(measurement, "time", time)
    a, b = normal((70, 64), (64, 72))
    compiled = tidu.jit(BY_HAND)
    np.testing.assert_allclose(compiled(a, b), a @ b, atol=1e-12)
    (choice,) = compiled.plan(a, b).choices
    assert set(choice.timings) == {"matmul", "blas_matmul"}
