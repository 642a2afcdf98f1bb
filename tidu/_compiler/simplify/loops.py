"""Moves work out of loops: what no trip changes, what depends on no carry and is costly, and sums of products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.simplify.fission import MOST_STACKED_BYTES, split_scan, wants_lanes
from tidu._compiler.simplify.rewriter import Rewriter, Rules, rewrite
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu._transforms.batcher import vmap_values
from tidu._transforms.control.checkpoint import barrier
from tidu._transforms.control.scan import scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.costs import estimate
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.primitives import arithmetic, products, shapes
from tidu_rules.roles import ADJOINT
from tidu_rules.subgraphs import subgraph, with_more_inputs
from tidu_rules.types import ArrayType

_MOST_THIN = 64  # a product with a side this short is better done once for all trips
_LEAST_PRODUCT = 256  # multiplications in one trip


def _bodies(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> tuple[int, ...]:
    return r.add(operation.with_graphs(lambda graph: rewrite(graph, r.rules, r.exact)), inputs)


def _depending_only_on(body: ArrayGraph, inputs: Sequence[int], allowed: Callable[[ArrayNode], bool]) -> set[int]:
    values = set(inputs)
    for node in body.nodes:
        if not node.operation.effectful and allowed(node) and values.issuperset(node.inputs):
            values.update(node.outputs)
    return values


def _hoist_invariants(
    r: Rewriter, body: ArrayGraph, constants: Sequence[int], runs: bool
) -> tuple[ArrayGraph, list[int]]:
    """The body, with its new constants. Unless the loop surely `runs`, nothing that could raise is moved."""
    fixed = body.inputs[: len(constants)]
    invariant = _depending_only_on(body, fixed, lambda node: runs or not facts_of(node).may_fail)
    # Views and numbers cost nothing where they are, and would take memory outside.
    free = _depending_only_on(body, (), lambda node: facts_of(node).structure in (Structure.VIEW, Structure.SOURCE))
    # What the nodes that stay in the loop read. One without outputs is an effect, and stays: -1 is no value's id.
    wanted = {
        *body.outputs,
        *(id for node in body.nodes if not invariant.issuperset(node.outputs or [-1]) for id in node.inputs),
    }
    for node in reversed(body.nodes):
        if facts_of(node).structure is Structure.VIEW and node.outputs[0] in wanted:
            wanted.remove(node.outputs[0])
            wanted.add(node.inputs[0])
    hoisted = sorted((wanted & invariant) - free)
    outside = r.splice(subgraph(body, fixed, hoisted, lambda node: False), constants)
    numbers = {id: number for id, value in zip(hoisted, outside) if (number := r.number(value)) is not None}
    kept = [(id, value) for id, value in zip(hoisted, outside) if id not in numbers]
    inputs = [*[id for id, _ in kept], *body.inputs[len(constants) :]]
    body = rewrite(subgraph(body, [*inputs, *numbers], body.outputs), r.rules, r.exact, [*numbers.values()])
    return body, [value for _, value in kept]


def _while_loop(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> tuple[int, ...]:
    params = operation.params
    constants, carries = inputs[: params["constants"]], inputs[params["constants"] :]
    (test, for_test), (body, for_body) = (
        _hoist_invariants(r, params[name], constants, False) for name in ("test", "body")
    )
    test = _ignoring(test, len(for_test), [r.types[id] for id in for_body])
    body = _ignoring(body, 0, [r.types[id] for id in for_test])
    operation = operation.with_params(test=test, body=body, constants=len(for_test) + len(for_body))
    return r.add(operation, [*for_test, *for_body, *carries])


def _ignoring(graph: ArrayGraph, position: int, types: list[ArrayType]) -> ArrayGraph:
    """`graph` with unused inputs of `types` at `position`."""
    wider, more = with_more_inputs(graph, types)
    return subgraph(wider, [*graph.inputs[:position], *more, *graph.inputs[position:]], graph.outputs)


class _Summed(NamedTuple):
    """A product that, after `views`, is added to the carry at `position`."""

    position: int
    product: ArrayNode
    views: list[Operation]


class _Scan:
    """A scan being taken apart. `body` takes the constants, the carries, and one row of each of `xs`."""

    def __init__(self, r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> None:
        params = operation.params
        self.r, self.operation, self.length = r, operation, params["length"]
        fixed, count = params["constants"], params["carries"]
        self.initial, self.xs = list(inputs[fixed : fixed + count]), list(inputs[fixed + count :])
        self.runs = type(self.length) is int and self.length > 0
        self.body, self.constants = _hoist_invariants(r, params["body"], inputs[:fixed], self.runs)

    @property
    def _given(self) -> list[int]:
        """The body's inputs other than the carries."""
        fixed = len(self.constants)
        return [*self.body.inputs[:fixed], *self.body.inputs[fixed + len(self.initial) :]]

    def _mapped(self) -> set[int]:
        """The values that depend on no carry."""
        return _depending_only_on(
            self.body, self._given, lambda node: node.operation.primitive is products.matmul or facts_of(node).fusible
        )

    def _for_all_trips(self, ids: Sequence[int]) -> list[int]:
        """Values that depend on no carry, computed outside for all the trips at once."""
        r, operands = self.r, [*self.constants, *self.xs]
        piece = subgraph(self.body, self._given, ids, lambda node: False)
        flags = [position >= len(self.constants) for position in range(len(operands))]

        def batched(*values: Any) -> list[Any]:
            return vmap_values(lambda *row: replay(piece, row), values, flags, self.length)[0]

        results = r.splice(inline(lower(record("scan", batched, [r.types[id] for id in operands]).graph)), operands)
        return [r.broadcast(result, (self.length, *type.shape)) for result, type in zip(results, piece.output_types)]

    def _is_thin(self, node: ArrayNode | None, side: int, stacked: Sequence[int]) -> bool:
        """Whether `node` is a product whose left operand is short along axis `side`, and all trips' `stacked` fit."""
        if node is None or node.operation.primitive is not products.matmul or node.type.ndim != 2:
            return False
        left, types = self.body.types[node.inputs[0]], self.body.types
        fits = estimate(self.length * sum(types[id].nbytes for id in stacked)) <= MOST_STACKED_BYTES
        return (
            fits
            and estimate(left.shape[side]) <= _MOST_THIN
            and estimate(left.size * node.type.shape[1]) >= _LEAST_PRODUCT
        )

    def lift(self) -> None:
        """`x[t] @ w` becomes a row of one large product, and `exp(x[t])` an entry of one call that has lanes."""
        mapped, body = self._mapped(), self.body
        shared = _depending_only_on(body, body.inputs[: len(self.constants)], lambda node: True)
        lifted = [
            n.outputs[0]
            for n in body.nodes
            if (wants_lanes(n, self.length) and not body.effectful)
            or (self._is_thin(n, 0, n.outputs) and n.inputs[1] in shared)
            if n.outputs[0] in mapped
        ]
        if lifted:
            self.xs += self._for_all_trips(lifted)
            self.body = subgraph(body, [*body.inputs, *lifted], body.outputs)

    def _summed_products(self) -> list[_Summed]:
        """The thin products that a carry does nothing but add up."""
        body, found = self.body, []
        uses = Counter([*body.outputs, *(id for node in body.nodes for id in node.inputs)])
        for position, total in enumerate(body.outputs[: len(self.initial)]):
            terms, pending = [], [total]
            while pending:
                node = body.producers.get(id := pending.pop())
                is_sum = node and node.operation.primitive is arithmetic.add and node.role is ADJOINT
                if node and is_sum and uses[id] == 1:
                    pending += node.inputs
                else:
                    terms.append(id)
            carry = body.inputs[len(self.constants) + position]
            for term in terms if carry in terms and uses[carry] == 1 else ():
                node, views = body.producers.get(term), []
                while (
                    node and node.operation.primitive in (shapes.reshape, shapes.permute) and uses[node.outputs[0]] == 1
                ):
                    views.append(node.operation)
                    node = body.producers.get(node.inputs[0])
                if node and self._is_thin(node, 1, node.inputs) and uses[node.outputs[0]] == 1:
                    found.append(_Summed(position, node, views[::-1]))
        return found

    def finish(self, sum_products: bool) -> list[int]:
        """Emits the scan. With `sum_products`, the factors of a summed product are stacked, and multiplied once."""
        r, body, mapped = self.r, self.body, self._mapped()
        summed = self._summed_products() if sum_products else []
        # A left factor is stacked with the summed axis first, which is usually how it was before a transposition.
        turned = {
            node.outputs[0]: node.inputs[0]
            for each in summed
            if (node := body.producers.get(each.product.inputs[0])) and node.operation.primitive is shapes.permute
        }
        factors = list(
            dict.fromkeys(turned.get(id, id) if i == 0 else id for s in summed for i, id in enumerate(s.product.inputs))
        )
        outside, inside = ([id for id in factors if (id in mapped) == flag] for flag in (True, False))
        stacks = dict(zip(outside, self._for_all_trips(outside))) if outside else {}
        zeros = {each.product.outputs[0]: each.product.type.dtype.type(0) for each in summed}
        body = subgraph(body, [*body.inputs, *zeros], [*body.outputs, *inside])
        body = rewrite(body, r.rules, r.exact, [*zeros.values()]) if summed else body
        operation = self.operation.with_params(body=body, constants=len(self.constants))
        results = list(r.add(operation, [*self.constants, *self.initial, *self.xs]))
        stacks.update(zip(inside, results[len(self.body.outputs) :]))
        # A carry that no trip changes is what it started as.
        for position, start in enumerate(self.initial):
            if body.outputs[position] == body.inputs[len(self.constants) + position]:
                results[position] = start
        for position, product, views in summed:
            (left, right), (rows, columns) = product.inputs, product.type.shape
            left = stacks[turned[left]] if left in turned else r.emit(shapes.permute, stacks[left], axes=(0, 2, 1))
            depth = self.length * r.types[left].shape[1]
            left = r.emit(shapes.permute, r.reshape(left, (depth, rows)), axes=(1, 0))
            total = r.emit(products.matmul, left, r.reshape(stacks[right], (depth, columns)))
            for view in views:
                (total,) = r.emit_all(view, (total,))
            results[position] = r.emit(arithmetic.add, results[position], total)
        return results[: len(self.body.outputs)]


def _scan(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> list[int]:
    # Stacking would undo the saving that a checkpoint's barrier is there for.
    has_barrier = any(node.operation.primitive is barrier for node in operation.params["body"].nodes)
    length = operation.params["length"]
    may_stack = not r.exact and type(length) is int and length > 0 and not has_barrier
    if may_stack and (results := split_scan(r, operation, inputs)):
        return results
    loop = _Scan(r, operation, inputs)
    if may_stack:
        loop.lift()
    return loop.finish(may_stack)


BODY_RULES: Rules = {primitive: [_bodies] for primitive in (scan, while_loop, switch, with_size)}
RULES: Rules = {**BODY_RULES, scan: [_scan], while_loop: [_while_loop]}
