import math

from computegraph.egraph import EGraph


def test_equal_applications_share_a_class():
    egraph = EGraph()
    assert egraph.add("f", [egraph.add("x")]) == egraph.add("f", [egraph.add("x")]) != egraph.add("x")


def test_a_merge_reaches_the_end_of_long_chains_of_users():
    egraph = EGraph()
    starts = ends = egraph.add("x"), egraph.add("y")
    for _ in range(5000):
        ends = [egraph.add("f", [end]) for end in ends]
    assert egraph.find(ends[0]) != egraph.find(ends[1])
    egraph.merge(*starts)
    assert egraph.find(ends[0]) == egraph.find(ends[1])


def test_extraction_counts_the_cost_of_children_and_lists_them_first():
    egraph = EGraph()
    x = egraph.add("x")
    root = egraph.merge(egraph.add("cheap", [egraph.add("dear", [x])]), egraph.add("fair", [x]))
    chosen = egraph.extract({"x": 0, "cheap": 1, "fair": 5, "dear": 9}.get)
    assert [node.operation for node in chosen.values()] == ["x", "fair", "dear"] and chosen[root].children == (x,)


def test_extraction_never_chooses_a_cycle_or_an_infinite_cost():
    egraph = EGraph()
    x = egraph.add("x")
    x = egraph.merge(egraph.add("identity", [x]), x)
    egraph.add("barred", [x])
    assert egraph.extract({"x": 1, "identity": 0, "barred": math.inf}.get) == {x: ("x", ())}
