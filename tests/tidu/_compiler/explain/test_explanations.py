import dataclasses
import re
import runpy
import subprocess
import sys
import types

import numpy as np
import pytest

import tidu
from tests.computegraph.test_listing import Page, in_terminal
from tidu._compiler.explain.report import MOST_ROWS
from tidu_rules.source import Source

outside = tidu.Primitive("outside", impl=np.cbrt, infer=lambda x: x)
outside.def_derivative(lambda x: 1 / (3 * outside(x) ** 2))


def model(w, x):
    hidden = np.tanh((x[:, :, None] * w[None]).sum(1))
    state, _ = tidu.scan(lambda state, row: (np.sin(state) + row, None), hidden[0], hidden)
    return np.sum(outside(state))


ARGUMENTS = np.ones((20, 24)), np.ones((28, 20))
FIRST = model.__code__.co_firstlineno + 1


@pytest.fixture(scope="module")
def plan():
    return tidu.jit(tidu.grad(model)).plan(*ARGUMENTS)


def every_form(shown):
    return str(shown), in_terminal(shown), Page(shown._repr_html_()).text


def test_a_plan_has_as_data_who_serves_each_kernel_and_from_which_lines(plan):
    declined = next(kernel for kernel in plan.kernels if kernel.declined)
    assert (declined.name, declined.backend) == ("outside.impl", tidu.Backend.REFERENCE)
    assert declined.declined == ((tidu.Backend.CPU, "it is outside code, with no lowering"),)
    assert {source.line for kernel in plan.kernels if kernel.depth for source in kernel.sources} == {FIRST + 1}
    assert 0 < max(kernel.live_bytes for kernel in plan.kernels) <= plan.peak_bytes


def test_every_form_of_a_plan_says_what_its_data_does(plan):
    assert plan.describe() == str(plan) and plan.describe().isascii()
    for text in every_form(plan):
        assert f"{len(plan.kernels)} kernels from {len(plan.graph.nodes)} recorded nodes" in text
        assert all(node.operation.name in text for kernel in plan.kernels for node in kernel.nodes)
        assert "it is outside code, with no lowering" in text and "return np.sum(outside(state))" in text
        assert f"test_explanations.py:{FIRST}'" in text and "Patterns" in text


def served(plan):
    """For each row of the table of patterns, its kind and its last column."""
    table = plan.describe().partition("Patterns\n")[2].partition("\n\n")[0]
    return [(cells[0], cells[-1]) for line in table.splitlines()[1:] if (cells := re.split(" {2,}", line.strip()))]


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("softmax", lambda x: tidu.special.softmax(x, -1)),
        ("softmax", lambda x: tidu.scan(lambda _, row: (None, tidu.special.softmax(row, -1)), None, x)[1]),
        ("layer norm", lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)),
        ("batch norm training", lambda x: tidu.nn.batch_norm(x, 2.0, 1.0)[0]),
        ("reduce window", lambda x: x.reshape(12, 12, 6, 2, 6, 2).max((3, 5))),
    ],
)
def test_a_plan_says_that_fused_loops_serve_a_pattern_with_no_kernel_of_its_own(kind, function):
    x = np.ones((12, 12, 12, 12))
    assert served(tidu.jit(function).plan(x)) == [(kind, "cpu loop")]


def test_a_plan_names_each_kernel_that_has_a_share_in_a_pattern():
    def attention(a, b):
        return tidu.special.softmax((a[:, :, None] * b).sum(1), -1)

    def rows(**options):
        return served(tidu.jit(attention, **options).plan(*ARGUMENTS[::-1]))

    assert rows() == [("matmul", "cpu matmul"), ("softmax", "cpu loop")]
    assert rows(backend=tidu.Backend.BLAS)[0] == ("matmul", "blas blas_matmul")
    assert "cpu loop, reference exp" in rows(numerics=tidu.Numerics.EXACT)[1][1]


def test_a_plan_shows_timed_choices(plan):
    match = plan.patterns[0]
    choice = tidu.Choice(match, {"matmul": 0.002, "blas_matmul": 0.0015}, "blas_matmul")
    text = dataclasses.replace(plan, choices=[choice]).describe()
    rows = [line.split() for line in text.splitlines()]
    assert ["matmul", f"test_explanations.py:{FIRST}", "matmul", "2.00", "ms", "blas_matmul"] in rows
    assert ["blas_matmul", "1.50", "ms"] in rows


@pytest.mark.parametrize(("size", "threads"), [(4, 1), (1 << 20, 3)])
def test_a_plan_counts_threads_only_if_it_shares_work(monkeypatch, size, threads):
    monkeypatch.setenv("TIDU_NUM_THREADS", "3")
    plan = tidu.jit(np.exp).plan(np.empty(size))
    assert plan.threads == threads and f"{threads} thread" in plan.describe()


def test_a_plan_with_named_sizes_says_that_its_memory_is_typical(plan):
    assert "at typical sizes" in tidu.jit(np.sum, shapes=["n"]).plan(np.ones(3)).describe()
    assert "at typical sizes" not in plan.describe()


def test_a_long_plan_is_abridged_for_display_and_whole_as_text():
    def chain(x):
        for _ in range(MOST_ROWS + 5):
            x = np.cosh(x)
        return x

    whole, *shown = every_form(tidu.jit(chain, backend=tidu.Backend.REFERENCE).plan(1.0))
    assert whole.count("cosh") - 5 == shown[0].count("cosh") == shown[1].count("cosh")
    assert all("and 5 more" in text for text in shown)


def test_a_function_that_computes_nothing_still_prints():
    plan = tidu.jit(lambda: None).plan()
    assert all("0 kernels" in text for shown in (plan, plan.profile()) for text in every_form(shown))


def test_a_users_names_and_source_stay_text(tmp_path):
    name, line = "[bold]<script>:smile:", 'return odd(x)  # [/red] <img src="x"> &amp; \\'
    path = tmp_path / ("[b]&lt;.py" if sys.platform == "win32" else "[b]<i>.py")
    path.write_text(f"def f(x):\n    {line}\n")
    f = runpy.run_path(str(path), {"odd": tidu.Primitive(name, impl=np.cbrt, infer=lambda x: x)})["f"]
    plan = tidu.jit(f).plan(np.ones(2))
    for shown in (plan, plan.profile(np.ones(2))):
        assert all(piece in text for text in every_form(shown) for piece in (name, line, path.name))
        assert Page(shown._repr_html_()).tags <= {"div", "p", "b", "br", "table", "thead", "tbody", "tr", "th", "td"}
    assert all(name in text for text in every_form(plan.graph)) and name in plan.to_dot()


def test_a_linear_map_shows_its_flows_and_its_loop_bodies():
    linear = tidu.ad.linearize(tidu.make_graph(model)(*ARGUMENTS))
    assert all("linear scan" in text and "\n    graph(" in text for text in every_form(linear))
    assert "residual flow, linear flow" in in_terminal(linear) and "cluster" in linear.to_dot()


def test_a_line_in_a_notebook_is_named_by_its_cell(monkeypatch):
    cells = types.SimpleNamespace(format_code_name={"/tmp/123.py": ("Cell", "In[4]")}.get)
    ipython = types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(compile=cells))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    assert (str(Source("/tmp/123.py", 2)), str(Source("/tmp/model.py", 2))) == ("In[4]:2", "model.py:2")


def test_a_profile_shares_all_of_its_time_among_source_lines(plan):
    profile = plan.profile(*ARGUMENTS)
    assert profile.kernels == tuple(plan.kernels) and len(profile.seconds) == len(plan.kernels)
    assert sum(profile.lines.values()) == pytest.approx(profile.total) and profile.total > 0
    assert {source.line for source in profile.lines if source} == {FIRST, FIRST + 1, FIRST + 2}
    assert all("By kernel" in text and "hidden = np.tanh" in text for text in every_form(profile))


def test_a_kernels_operations_share_its_time_equally(plan):
    node, here, there = plan.graph.nodes[0], Source("a.py", 1), Source("a.py", 2)
    nodes = tuple(node._replace(source=source) for source in (here, there, there, there))
    kernels = [tidu.PlannedKernel("loop", tidu.Backend.CPU, each) for each in (nodes, nodes[:1], ())]
    assert list(tidu.Profile(kernels, (8.0, 1.0, 0.5)).lines.items()) == [(there, 6), (here, 3), (None, 0.5)]


@pytest.mark.parametrize("backend", [tidu.Backend.CPU, tidu.Backend.REFERENCE])
def test_a_profile_takes_the_functions_own_arguments_and_runs_effects_once(backend):
    seen = []
    note = tidu.Primitive("note", impl=lambda x: seen.append(x.tolist()) or x, infer=lambda x: x, effectful=True)

    def f(tree, power, *, shift):
        return note(tree["x"] ** power * tree["scale"] + shift)

    jitted = tidu.jit(f, static_argnums=1, backend=backend, shapes=[{"x": "n", "scale": None}, None])
    plan = jitted.plan({"x": np.ones(5), "scale": 1.0}, 2, shift=0.0)
    plan.profile({"x": np.arange(3.0), "scale": 10.0}, 2, shift=1.0)
    assert seen == [[1, 11, 41]]


def test_a_profile_refuses_arguments_that_the_plan_is_not_for():
    plan, x = tidu.jit(lambda x, power: x**power, static_argnums=1).plan(np.ones(3), 2), np.ones(3)
    with pytest.raises(tidu.ShapeError, match=r"takes float64\[3\] where it was given float32\[4\]"):
        plan.profile(np.ones(4, np.float32), 2)
    for arguments in [(x, 3), ([x], 2), ()]:
        with pytest.raises(tidu.TraceError, match="other static arguments, or another structure"):
            plan.profile(*arguments)
    with pytest.raises(tidu.TraceError, match="was given traced ones"):
        tidu.grad(lambda x: plan.profile(x, 2))(x)


def test_the_types_of_a_plan_are_public(plan):
    assert isinstance(plan, tidu.Plan) and isinstance(plan.patterns[0], tidu.PatternMatch)
    assert isinstance(plan.kernels[0], tidu.PlannedKernel) and isinstance(tidu.jit(model), tidu.Jitted)
    assert set(tidu.__all__) <= set(dir(tidu))


def test_plain_text_needs_no_rich():
    program = """if True:
        import sys, tidu
        assert "tidu._compiler.jit.plan" not in sys.modules
        plan = tidu.jit(abs, backend=tidu.Backend.REFERENCE).plan(1.0)
        print(plan, plan.graph, plan.profile(1.0), "rich" in sys.modules)
    """
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "absolute" in output and output.endswith("False\n")


def test_a_plan_names_its_arguments_and_each_kernels_shapes():
    def f(params, power, *, x):
        return np.sum(np.exp(x @ params["[b]<i>"]) ** power, axis=0)

    for backend in tidu.Backend.CPU, tidu.Backend.REFERENCE:
        plan = tidu.jit(f, static_argnums=1, backend=backend).plan(
            {"[b]<i>": np.ones((40, 30))}, 2, x=np.ones((50, 40))
        )
        for text in every_form(plan):
            assert "params['[b]<i>']: float64[40, 30], x: float64[50, 40]" in text
        assert "float64[50, 40], float64[40, 30] -> float64[50, 30]" in str(plan)
        assert "float64[50, 30] -> float64[30]" in str(plan)


def test_a_plan_fits_120_columns_and_loses_nothing():
    def f(parameters_with_a_long_name, x):
        for w in parameters_with_a_long_name.values():
            x = np.tanh(np.sin(x) * np.cos(w) + np.exp(-x) / np.sqrt(w) - np.log1p(np.abs(x)) + np.maximum(x, w) ** 3)
        return x

    names = [f"layer_{i}" for i in range(8)] + ["very_" * 30]
    parameters = {name: np.ones((1,) * i + (2,)) for i, name in enumerate(names)}
    plan = tidu.jit(f, backend=tidu.Backend.REFERENCE).plan(parameters, 1.0)
    assert max(map(len, f"{plan}\n{plan.profile(parameters, 1.0)}".splitlines())) <= 120
    assert all(f"parameters_with_a_long_name['{name}']" in str(plan) for name in names[:-1])
    assert "np.maximum(x, w) ** 3)" in " ".join(str(plan).split())
