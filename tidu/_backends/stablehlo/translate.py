"""From a core graph to a module: each node by its rule, and control flow as regions."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from computegraph import Graph
from tidu._backends.admission import refusal, servers
from tidu._backends.backend import Backend
from tidu._backends.stablehlo.functions import ENTRYWISE, apply_entrywise
from tidu._backends.stablehlo.linear_algebra import LINEAR_ALGEBRA
from tidu._backends.stablehlo.movement import MOVEMENT, row, with_row
from tidu._backends.stablehlo.patterns import RAISED
from tidu._backends.stablehlo.recomputation import pinned_values, with_winner
from tidu._backends.stablehlo.sequences import SEQUENCES
from tidu._backends.stablehlo.writer import INDEX, NoCounterpart, Tensor, Writer, entrywise, parameters_text, type_text
from tidu._transforms.control.checkpoint import barrier
from tidu._transforms.control.scan import scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.errors import Error, ShapeError
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation, graph_with_sizes
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import gathers, logic, sources
from tidu_rules.sizes import substitute
from tidu_rules.types import ArrayType

Path: TypeAlias = tuple[tuple[int, int], ...]  # to a body: at each level a node and a position in its `graphs`

_RULES: dict[Primitive, Callable[..., Any]] = {each: functools.partial(apply_entrywise, each) for each in ENTRYWISE}
_RULES |= MOVEMENT | SEQUENCES | LINEAR_ALGEBRA


class Module(NamedTuple):
    """If it is checked, `main` has a last result, which is 0 or one more than a position in `failures`."""

    text: str
    failures: Sequence[tuple[type[Exception], str]]


def translate(
    graph: ArrayGraph, matches: Sequence[Any] = (), sizes: Mapping[str, int] | None = None, checked: bool = False
) -> Module:
    """`matches` are the patterns in `graph`, overlaps included. `sizes` has values for its named sizes."""
    graph = graph_with_sizes(graph, sizes) if sizes else graph
    if symbolic := [type for type in graph.input_types if type.symbolic]:
        raise ShapeError(f"a StableHLO module needs fixed sizes, and this plan takes {symbolic[0]}. Leave out shapes=.")
    writer = _GraphWriter(checked, matches, sizes or {})
    arguments = [writer.new(type) for type in graph.input_types]
    results = _graph(writer, graph, (), arguments) + writer.status
    try:
        signature = f"({parameters_text(arguments)}) -> ({', '.join(type_text(x.type) for x in results)})"
    except NoCounterpart:
        raise Error("StableHLO has no long double. Convert the arguments to float64.") from None
    writer.emit("func.return", results, [])
    body = [f"    {line}" for line in writer.lines]
    lines = ["module @tidu {", f"  func.func public @main{signature} {{", *body, "  }", "}", ""]
    return Module("\n".join(lines), writer.failures)


class _GraphWriter(Writer):
    def __init__(self, checked: bool, matches: Sequence[Any], sizes: Mapping[str, int]) -> None:
        super().__init__(checked)
        self.sizes = sizes
        self.matches: dict[Path, list[Any]] = defaultdict(list)
        for match in sorted(matches, key=lambda match: len(match.nodes)):
            if match.kind in RAISED:
                self.matches[match.path].append(match)


def _work(graph: ArrayGraph, matches: Sequence[Any]) -> list[tuple[ArrayNode, Any]]:
    """The nodes that are still needed, each with the largest match that stands for it."""
    roots = {
        match.root: match
        for match in matches
        if servers(Backend.STABLEHLO, match.formula, graph.types[match.results[0]].dtype)
    }
    needed, claimed, work = set(graph.outputs), set(), []
    for node in reversed(graph.nodes):
        if node.operation.effectful or not needed.isdisjoint(node.outputs):
            match = None if node.id in claimed else roots.get(node.id)
            if match:
                claimed.update(match.nodes)
                needed.difference_update(match.results)
            needed.update(match.operands if match else node.inputs)
            work.append((node, match))
    return work[::-1]


def _graph(writer: _GraphWriter, graph: ArrayGraph, path: Path, arguments: Sequence[Tensor]) -> list[Tensor]:
    values, outer, pinned = dict(zip(graph.inputs, arguments)), writer.source, pinned_values(graph)
    for node, match in _work(graph, writer.matches[path]):
        writer.source = node.source or outer
        ids, operands = (
            match.results if match else node.outputs,
            [values[id] for id in (match.operands if match else node.inputs)],
        )
        try:
            results = _raised(writer, match, operands) if match else _node(writer, node, path, operands)
        except NoCounterpart:
            raise Error(_why_untranslatable(node, operands), node.source or outer) from None
        if not match and node.operation.primitive in _RULES and (reason := refusal(Backend.STABLEHLO, graph, node)):
            raise Error(f"StableHLO may not compute {node.operation.name}: {reason}.", node.source or outer)
        if node.operation.primitive is logic.equal:
            results = [with_winner(graph, node, values, *results)]
        results = results if pinned.isdisjoint(ids) else _barrier(writer, *results)
        values.update({id: x.reshape(graph.types[id].shape) for id, x in zip(ids, results, strict=True)})
    writer.source = outer
    return [values[id] for id in graph.outputs]


def _raised(writer: _GraphWriter, match: Any, operands: Sequence[Tensor]) -> list[Tensor]:
    def through(x: Tensor, steps: Sequence[Operation]) -> Tensor:
        for step in steps:
            x = _RULES[step.primitive](x, **step.with_sizes(writer.sizes).params)
        return x

    params = {name: _sized(value, writer.sizes) for name, value in match.params.items()}
    first, *others = RAISED[match.kind](*map(through, operands, match.before), **params)
    return [through(first, match.after), *others]


def _sized(value: Any, sizes: Mapping[str, int]) -> Any:
    return tuple(substitute(item, sizes) for item in value) if type(value) is tuple else value


def _why_untranslatable(node: ArrayNode, operands: Sequence[Tensor]) -> str:
    operation = node.operation
    if not operation.primitive._built_in:
        return f"StableHLO cannot call the impl of {operation.name}. Give it a def_lowering, or use another backend."
    if operation.primitive is with_size:
        return (
            "StableHLO has no arrays that grow, which reverse mode through this loop needs. Use tidu.scan with the "
            "most steps that it may take, or another backend."
        )
    types = " and ".join(str(type) for type in [x.type for x in operands] or node.types)
    return f"StableHLO has no counterpart of {operation.name} on {types}. Use another backend."


def _node(writer: _GraphWriter, node: ArrayNode, path: Path, operands: list[Tensor]) -> Sequence[Tensor]:
    operation, primitive, params = node.operation, node.operation.primitive, node.operation.params
    if not any(primitive in table for table in (_RULES, _WITH_WRITER, _CONTROL)):
        raise NoCounterpart
    if primitive in _CONTROL:
        bodies = iter([_Body(writer, graph, (*path, (node.id, i))) for i, graph in enumerate(operation.graphs)])

        def held(value: Any) -> Any:
            return (
                tuple(map(held, value)) if type(value) is tuple else next(bodies) if isinstance(value, Graph) else value
            )

        return _CONTROL[primitive](writer, *operands, **{key: held(value) for key, value in params.items()})
    if primitive in _WITH_WRITER:
        return _WITH_WRITER[primitive](writer, *operands, **params)
    # A gather or a scatter checks its indices even if its result is empty.
    if not any(type.size for type in node.types) and primitive not in (gathers.gather, gathers.scatter):
        return [_zeros(writer, type) for type in node.types]
    results = _RULES[primitive](*operands, **params)
    return [results] if isinstance(results, Tensor) else results


class _Body(NamedTuple):
    """A graph among the parameters of a node, which writes itself when it is called."""

    writer: _GraphWriter
    graph: ArrayGraph
    path: Path

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        return _graph(self.writer, self.graph, self.path, arguments)


def _barrier(writer: Writer, *operands: Tensor) -> list[Tensor]:
    return writer.emit("optimization_barrier", operands, [x.type for x in operands])


def _zeros(writer: Writer, type: ArrayType) -> Tensor:
    return writer.constant(0, type.dtype).broadcast(type.shape)


def _scan(
    writer: Writer, *operands: Tensor, body: _Body, length: int, constants: int, carries: int, reverse: bool
) -> list[Tensor]:
    fixed, start, xs = operands[:constants], operands[constants:][:carries], operands[constants + carries :]
    stacks = [_zeros(writer, type.with_shape((length, *type.shape))) for type in body.graph.output_types[carries:]]
    if not length:
        return [*start, *stacks]

    def step(count: Tensor, *state: Tensor) -> list[Tensor]:
        position = length - 1 - count if reverse else count
        results = body([*fixed, *state[:carries], *[row(x, position) for x in xs]])
        filled = [with_row(stack, position, y) for stack, y in zip(state[carries:], results[carries:])]
        return [count + 1, *results[:carries], *filled]

    return writer.loop(lambda count, *_: count < length, step, [writer.constant(0, INDEX), *start, *stacks])[1:]


def _while_loop(writer: Writer, *operands: Tensor, test: _Body, body: _Body, constants: int) -> list[Tensor]:
    """The test runs at the end of the body, where its checks can reach the status."""
    fixed = operands[:constants]

    def tested(carry: Sequence[Tensor]) -> list[Tensor]:
        return [*test([*fixed, *carry]), *carry]

    def step(goes_on: Tensor, *carry: Tensor) -> list[Tensor]:
        return tested(body([*fixed, *carry]))

    return writer.loop(lambda goes_on, *_: goes_on, step, tested(operands[constants:]))[1:]


def _switch(writer: Writer, index: Tensor, *operands: Tensor, branches: Sequence[_Body]) -> list[Tensor]:
    def region(branch: _Body) -> list[str]:
        return writer.region([], lambda: branch(operands) + writer.status)

    chosen = entrywise("clamp", 0, index.convert(INDEX), len(branches) - 1).convert("int32")
    count = len(branches[0].graph.outputs)
    types = [*branches[0].graph.output_types, *[x.type for x in writer.status]]
    results = writer.emit("case", [chosen], types, [region(branch) for branch in branches])
    writer.status = results[count:]
    return results[:count]


_WITH_WRITER: dict[Primitive, Callable[..., Sequence[Tensor]]] = {
    sources.constant: lambda writer, *, literal: [writer.constant(literal.value)],
    sources.iota: lambda writer, *, size: [writer.iota([size], 0)],
    sources.size_value: lambda writer, *, size: [writer.constant(size, INDEX)],
    barrier: _barrier,
}
_CONTROL: dict[Primitive, Callable[..., Sequence[Tensor]]] = {scan: _scan, while_loop: _while_loop, switch: _switch}
