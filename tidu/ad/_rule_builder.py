"""The builder that rules append to. It splits their work into a residual flow and a linear flow."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from computegraph import External, Graph, Linearized, LocalValueId, Node, OperationRole, Primary
from tidu._tracing.array.operands import as_value, broadcast
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.record.recorder import GraphValue, Recorder
from tidu.ad._linearity import linear_group
from tidu_rules.errors import LinearityError, RuleError, TraceError
from tidu_rules.higher_order import call_rules
from tidu_rules.operation import Operation
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.sources import constant
from tidu_rules.primitives.ties import tie
from tidu_rules.roles import ADJOINT
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import Shape
from tidu_rules.source import definition_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Handle, PrimitiveValue, Value, type_of


@dataclass(frozen=True)
class LinearMap:
    """A graph that is linear in `inputs`. It may refer to the values of the graphs that it was derived from.

    `None` stands for zero. `captured` pairs inputs of the graph with traced values that rules closed over.
    """

    graph: Graph[Any]
    inputs: tuple[LocalValueId | None, ...]
    outputs: tuple[LocalValueId | None, ...]
    captured: tuple[tuple[LocalValueId, PrimitiveValue], ...] = ()
    # For each output, the boolean value that marks its entries in use, or `None` if all are.
    _masks: tuple[LocalValueId | None, ...] = ()
    # Nodes of the graph that this was derived from, whose results it computes too: a loop, along with its residuals.
    _restated: Mapping[int, Sequence[LocalValueId]] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return str(self.graph)

    def __rich__(self) -> Any:
        return self.graph.__rich__()

    def _repr_html_(self) -> str:
        return self.graph._repr_html_()

    def to_dot(self) -> str:
        return self.graph.to_dot()


class Withheld(PrimitiveValue):
    """Stands for a linear operand in a transpose rule: a type without a value."""

    __slots__ = ()

    def __init__(self, builder: RuleBuilder, type: Any) -> None:
        self.builder, self.type = builder, type


class Separation(enum.Enum):
    """What becomes of a loop or a branch that computes primal and linear values together."""

    DEFERRED = "it is split in two; but if its residuals would be ragged, how to keep them is left to the compiler"
    RECOMPUTED = "it is split in two, and the linear half computes ragged residuals again"
    TAPED = "it is split in two, and ragged residuals go on the tape of a native plan"
    NONE = "it stays whole, since the graph will only be replayed"


class RuleBuilder(Recorder):
    """Gives each application its role, and refuses one that is not linear in its active operands.

    On array graphs rules get traced arrays. On any other operation set they get this builder's bare values.
    """

    separation = Separation.DEFERRED

    def __init__(self, name: str, subject: str = "the function", examining: tuple[Primitive, ...] = ()) -> None:
        super().__init__(name)
        self.subject = subject
        self._examining = examining  # primitives taken to be linear, while their own rules show whether they are
        self.linear: set[LocalValueId] = set()
        # What depends on the carry of a loop around this graph, and so is gone by the next trip unless it is saved.
        self.transient: set[LocalValueId] = set()
        self._zeros: set[LocalValueId] = set()
        self._node: Node[Any] | None = None
        self._restated: dict[int, Sequence[LocalValueId]] = {}
        self._ambient = (scope := SCOPE.get()) and scope.source

    def append(
        self, operation: Any, inputs: Sequence[LocalValueId], types: Sequence[Any], role: OperationRole
    ) -> tuple[LocalValueId, ...]:
        node, scope = self._node, SCOPE.get()
        if not isinstance(role, Linearized) and (node.role if node else scope and scope.role) is ADJOINT:
            role = ADJOINT
        if node is None:
            return super().append(operation, inputs, types, role)
        # A rule that replays a graph, as a call's does, keeps the lines of that graph.
        source = node.source if scope is None or scope.source is self._ambient else scope.source
        return self.graph.add_operation(operation, inputs, types, role, source, node.id)

    def restate(self, results: Sequence[Value]) -> None:
        """Notes that the running rule has computed its node's results too, so that the node need not run."""
        if self._node is not None:
            self._restated[self._node.id] = [self.id_of(result) for result in results]

    def everywhere(self, shape: Shape) -> Any:
        # As nodes: computed now, masks would be constants as large as the arrays, and most are never read.
        true = GraphValue(self, ArrayType((), bool), self.id_of(np.True_))
        return self.present(broadcast(true, shape))

    @contextmanager
    def running(self, kind: str, node: Node[Any]) -> Iterator[None]:
        """While the `kind` rule of `node` runs, errors name it and new nodes take it for their origin."""
        self.subject, self._node = f"the {kind} rule of {getattr(node.operation, 'name', node.operation)}", node
        yield

    def add_linear_input(self, type: Any) -> GraphValue:
        value = self.add_input(type)
        self.linear.add(value.id)
        return value

    def is_transient(self, value: Value) -> bool:
        return self.id_of(value) in self.transient

    def is_zero(self, value: Value) -> bool:
        return self.id_of(value) in self._zeros

    def linear_zeros(self, type: ArrayType) -> Value:
        """Zeros that count as a linear value, so that what is done to them belongs to the linear flow."""
        anchors = [GraphValue(self, self.graph.types[id], id) for id in self.inputs if id in self.linear][:1]
        (zeros,) = self.apply(tie.bind(), [broadcast(type.dtype.type(0), type.shape), *anchors])
        self.linear.add(self.id_of(zeros))
        return zeros

    def reveal(self, value: PrimitiveValue, use: str, remedy: str) -> Value:
        if self.id_of(value) in self.linear:
            raise LinearityError(f"{self.subject} is not linear: {use} needs the value of a tangent or cotangent.")
        raise TraceError(
            f"{use} needs the value of this {value.type}, but {self.subject} is recorded without values. Use np.where "
            "and other functions that work on traced arrays, or wrap outside code as another tidu.Primitive."
        )

    def external(self, graph: Graph[Any], id: LocalValueId) -> GraphValue:
        """A reference to a value of `graph`."""
        local = self.graph.local_id(External(graph.keys[id], graph.types[id]))
        return GraphValue(self, graph.types[id], local)

    def present(self, value: Value | None) -> Any:
        """`value` as a rule sees it."""
        if value is None or not isinstance(type_of(value), ArrayType):
            return value
        array = TracedArray(value)
        array._locked = "a rule's values are shared. Write to x.copy() instead"
        return array

    def id_of(self, value: Value) -> LocalValueId:
        if isinstance(value, Withheld):
            raise LinearityError(
                f"{self.subject} uses a Linear input as data. A transpose rule may read its type, and only the values "
                "of Residual inputs."
            )
        id = super().id_of(value)
        if not isinstance(value, PrimitiveValue) and not np.any(value):
            self._zeros.add(id)
        return id

    def linear_result(self, result: Any, rule: Any = None) -> GraphValue | None:
        """What a rule returned, which must be linear or zero."""
        if result is None:
            return None
        id = self.id_of(as_value(result))
        if id in self.linear:
            return GraphValue(self, self.graph.types[id], id)
        if id not in self._zeros:
            message = f"{self.subject} returns a value that does not depend on what it must be linear in. Zero is None."
            raise LinearityError(message, definition_source(rule))
        return None

    def add_primitive(
        self, op: Any, inputs: Sequence[Any], /, role: OperationRole | None = None, **params: Any
    ) -> list[Any]:
        if not isinstance(op, Primitive):
            return list(self.apply(op, [x._read() if isinstance(x, Handle) else x for x in inputs], role))
        self._check_role(role, tuple(self.id_of(as_value(x)) in self.linear for x in inputs) if role else ())
        return super().add_primitive(op, inputs, **params)

    def _check_role(self, claimed: OperationRole | None, active: tuple[bool, ...]) -> OperationRole:
        role = Linearized(active) if any(active) else Primary()
        if claimed is not None and claimed != role:
            raise RuleError(f"{self.subject} gives the role {claimed}, but the operands make it {role}.")
        return role

    def apply(self, operation: Any, operands: Sequence[Value], role: OperationRole | None = None) -> Sequence[Value]:
        inputs = [self.id_of(operand) for operand in operands]
        role = self._check_role(role, tuple(id in self.linear for id in inputs))
        known = tuple(self.graph.types[id] for id in inputs)
        if hasattr(operation, "result_types"):
            types = operation.result_types(known)
        else:
            types = (None,) * (len(self._node.outputs) if self._node and self._node.operation == operation else 1)
        if isinstance(operation, Operation) and isinstance(role, Linearized):
            rules = call_rules(operation)
            separation = self.separation is not Separation.NONE and rules.separation
            if separation and (halves := separation(self, operands, role.active_mask, **operation.params)) is not None:
                return halves
            if rules.on_tangents is not None:
                return rules.on_tangents(operands, **operation.params)
            self._require_linear(operation, inputs, role.active_mask)
        outputs = self.append(operation, inputs, types, role)
        self.transient.update(() if self.transient.isdisjoint(inputs) else outputs)
        if isinstance(role, Linearized):
            is_whole = self.separation is Separation.NONE  # then a loop may give masks beside its cotangents
            self.linear.update(id for id, type in zip(outputs, types) if not is_whole or (type and type.inexact))
        elif isinstance(operation, Operation) and self._gives_zero(operation, inputs):
            self._zeros.update(outputs)
        return [GraphValue(self, type, id) for type, id in zip(types, outputs)]

    def _require_linear(self, operation: Operation, inputs: list[LocalValueId], active: tuple[bool, ...]) -> None:
        primitive = operation.primitive
        if primitive._linearity is not None:
            group = primitive._linearity(active, **operation.params)
        elif primitive._built_in or primitive in self._examining:
            return
        else:
            types, examining = [self.graph.types[id] for id in inputs], (*self._examining, primitive)
            subject = f"the JVP rule of {primitive.name}"
            group = linear_group(operation, types, active, lambda: RuleBuilder("linearize", subject, examining))
        if group is None:
            raise LinearityError(f"{self.subject} is not linear: it applies {operation.name} to a tangent.")
        if any(i in group and not active[i] and id not in self._zeros for i, id in enumerate(inputs)):
            raise LinearityError(
                f"{self.subject} is affine, not linear: {operation.name} joins a tangent with a value that is not zero."
            )

    def _gives_zero(self, operation: Operation, inputs: list[LocalValueId]) -> bool:
        if operation.primitive is constant:
            return not np.any(operation.params["literal"].value)
        if operation.effectful:
            return False
        zero, linearity = tuple(id in self._zeros for id in inputs), operation.primitive._linearity
        group = linearity(zero, **operation.params) if linearity and any(zero) else None
        return group is not None and all(flag for i, flag in enumerate(zero) if i in group)

    def linear_map(self, inputs: Sequence[Value | None], outputs: Sequence[Value | None]) -> LinearMap:
        def ids(values: Sequence[Value | None]) -> tuple[LocalValueId | None, ...]:
            return tuple(None if value is None else self.id_of(value) for value in values)

        graph = self.graph.build(id for id in ids(outputs) if id is not None)
        captured = tuple((id, value) for value, id in self.captured.items())
        return LinearMap(graph, ids(inputs), ids(outputs), captured, _restated=self._restated)
