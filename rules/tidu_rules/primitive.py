"""A primitive: an array function with a type rule, and the rules that transforms need."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tidu_rules.builder import PrimitiveBuilder, apply
from tidu_rules.caches import BoundedCache
from tidu_rules.contracts import check_masked_results, check_results, explaining_none, missing_rule, require_function
from tidu_rules.derived_rules import (
    batch_entry_by_entry,
    jvp_from_slopes,
    jvp_of_linear,
    transpose_of_linear,
    written_at,
)
from tidu_rules.errors import Error, RuleError, TraceError
from tidu_rules.facts import Facts
from tidu_rules.inference import run_infer
from tidu_rules.native import NativeFunction, native_function
from tidu_rules.operands import as_operand, operand_values
from tidu_rules.operation import Operation, exact_key
from tidu_rules.outside_code import call_impl
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import untraced
from tidu_rules.source import definition_source
from tidu_rules.sparse import frozen_copy, is_sparse, is_traced_sparse, map_matrices
from tidu_rules.tracebacks import drop_library_frames
from tidu_rules.types import ArrayType
from tidu_rules.values import Handle, Linear, PrimitiveTransposeInput, PrimitiveValue, type_of
from tidu_rules.vjp import jvp_from_vjp

Rule = TypeVar("Rule", bound=Callable[..., Any])
Params: TypeAlias = Mapping[str, Any]


class Primitive:
    """An operation that transforms treat as a whole.

    `impl` takes and returns NumPy arrays, and may call any outside code. `infer` maps the operands' `ArrayType`s to
    the result's. With several results both return a tuple. Keyword arguments are static, and reach every function.

    An `elementwise` one treats the entries of arrays of any shape alone, as a ufunc does, so `vmap` needs no rule.
    Unless it `copies`, `impl` gets read-only views.

    >>> import tidu
    >>> softplus = tidu.Primitive("softplus", impl=lambda x: np.logaddexp(0, x), infer=lambda x: x)
    >>> softplus.def_derivative(lambda x: 1 / (1 + np.exp(-x)))
    >>> float(tidu.grad(softplus)(0.0))
    0.5
    """

    # A built-in's functions are trusted and read no closures, so what they give is cached and not checked.
    _built_in = False
    _facts = Facts()
    _hides_graphs = False
    _operator: Callable[..., Any] | None = None  # Python's, if it does what `impl` does to float32 and float64

    def __init__(
        self,
        name: str,
        impl: Callable[..., Any],
        infer: Callable[..., Any],
        effectful: bool = False,
        elementwise: bool = False,
        copies: bool = True,
    ) -> None:
        if not (isinstance(name, str) and callable(impl) and callable(infer)):
            raise RuleError("a Primitive takes a name and two functions: Primitive(name, impl=..., infer=...).")
        self.name, self.impl, self.infer, self.effectful = name, impl, infer, effectful
        self.elementwise = elementwise or (isinstance(impl, np.ufunc) and impl.signature is None)
        self.copies = copies
        self._is_outside_code = type(self)._kernel is Primitive._kernel  # so `call_impl` stands between it and tidu
        self._jvp_rule: Callable[..., Any] | None = None
        self._vjp_rule: Callable[..., Any] | None = None  # what the JVP rule was made from, if anything
        self._masked_transpose_rule: Callable[..., Any] | None = None
        self._native: NativeFunction | None = None
        self._transpose_rule: Callable[..., Any] | None = None
        self._batch_rule = batch_entry_by_entry(self) if self.elementwise else None
        self._lowering: Callable[..., Any] | None = None
        self._linearity: Callable[..., Sequence[int] | None] | None = None
        # What the JVP rule of a user's primitive has shown about its linearity.
        self._linear_groups: BoundedCache[Hashable, Sequence[int] | None] = BoundedCache(256)
        self._returns_tuple = False
        self._operations: weakref.WeakValueDictionary[Hashable, Operation] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, /, *arrays: Any, **params: Any) -> Any:
        arrays = tuple(map(as_operand, arrays))
        try:
            scope = None if self._built_in else SCOPE.get()
            if scope and (any(map(is_sparse, arrays)) or any(map(is_traced_sparse, params.values()))):
                return scope.builder._call_on_sparse(self, arrays, params)
            operation, operands = self.bind(**params), operand_values(self.name, arrays, self._is_outside_code)
            results = apply(operation, operands)
        except Error as error:
            drop_library_frames(error)
            raise
        handle = next((x for x in arrays if isinstance(x, Handle)), None)
        outputs = [
            handle._holding(r) if handle is not None else r.builder.as_array(r) if isinstance(r, PrimitiveValue) else r
            for r in results
        ]
        outputs = [r[()] if type(r) is np.ndarray and r.ndim == 0 else r for r in outputs]
        if self._returns_tuple and len(outputs) == 1 and not self._built_in:
            operation.infer(operands)  # a rule may since have applied this with other parameters
        return tuple(outputs) if self._returns_tuple or len(outputs) != 1 else outputs[0]

    def bind(self, /, **params: Any) -> Operation:
        """This primitive with static parameters, as a node of a graph holds it."""
        if self._built_in:
            key: Any = tuple(params.items())
        else:
            params = {name: map_matrices(frozen_copy, value) for name, value in params.items()}
            key = exact_key(tuple(sorted(params.items())))
        try:
            operation = self._operations.get(key)
        except TypeError:
            raise TraceError(
                f"the parameters of {self.name} must be hashable, and {params} is not. Pass arrays as operands, and "
                "tuples in place of lists."
            ) from None
        if operation is None and self._built_in:
            params = {name: untraced(value) for name, value in params.items()}
        return operation or self._operations.setdefault(key, Operation(self, params))

    # Authoring

    def def_jvp(self, rule: Rule) -> Rule:
        """Sets `rule(builder, primals, outputs, tangents, **params)`, which returns one tangent for each output."""
        require_function(rule, self.name, "def_jvp")
        self._jvp_rule, self._vjp_rule = rule, None
        self._linear_groups.clear()
        return rule

    def def_transpose(self, rule: Rule) -> Rule:
        """Sets `rule(builder, cotangents, inputs, **params)`, which returns one cotangent for each input."""
        require_function(rule, self.name, "def_transpose")
        self._transpose_rule, self._masked_transpose_rule = rule, None
        return rule

    def def_batch(self, rule: Rule) -> Rule:
        """Sets `rule(values, axes, **params)`, which returns `(outputs, output_axes)`.

        Without it, or where it returns `NotImplemented`, `vmap` loops.
        """
        require_function(rule, self.name, "def_batch")
        self._batch_rule = rule
        return rule

    def def_lowering(self, rule: Rule) -> Rule:
        """Sets a function of other operations for compiled code to use in place of `impl`."""
        require_function(rule, self.name, "def_lowering")
        self._lowering = rule
        return rule

    def def_derivative(self, *partials: Callable[..., Any] | None) -> None:
        """Sets an elementwise JVP rule: `partials[i](*operands, **params)` is the slope in operand `i`."""
        for partial in partials:
            if partial is not None:
                require_function(partial, self.name, "def_derivative")

        self.def_jvp(jvp_from_slopes(self.name, partials))

    def def_linear(self, transpose: Rule) -> Rule:
        """Declares this primitive linear in its float operands, so that it is its own JVP.

        `transpose` takes a cotangent for each result, and gives that of the operand (a tuple, for several). A function
        that cannot be called so is a whole transpose rule, as `def_transpose` takes.
        """
        require_function(transpose, self.name, "def_linear")
        self.def_jvp(written_at(transpose, jvp_of_linear(self)))
        self.def_transpose(written_at(transpose, transpose_of_linear(self, transpose)))
        return transpose

    def def_vjp(self, rule: Rule) -> Rule:
        """Sets `rule(primals, outputs, cotangents, **params)`, which returns one cotangent for each input.

        It gets plain arrays, as `impl` does. It takes the place of the JVP rule, and serves only reverse mode.

        >>> import math, tidu
        >>> erf = tidu.Primitive("erf", math.erf, lambda x: x)
        >>> @erf.def_vjp
        ... def _(primals, outputs, cotangents):
        ...     return [cotangents[0] * 2 / math.sqrt(math.pi) * math.exp(-(primals[0] ** 2))]
        >>> round(float(tidu.grad(erf)(1.0)), 4)
        0.4151
        """
        require_function(rule, self.name, "def_vjp")
        self.def_jvp(jvp_from_vjp(self, rule, Primitive))
        self._vjp_rule = rule
        return rule

    def def_native(self, function: Rule) -> Rule:
        """Sets a C function of scalars, which compiled code calls on each entry in place of `impl`.

        It is a ctypes function, a Numba `cfunc` or a `scipy.LowLevelCallable`. Where its signature does not fit the
        types, `impl` is called.

        >>> import scipy, scipy.special.cython_special, tidu
        >>> dawson = tidu.Primitive("dawson", scipy.special.dawsn, lambda x: x)
        >>> _ = dawson.def_native(scipy.LowLevelCallable.from_cython(scipy.special.cython_special, "__pyx_fuse_1dawsn"))
        >>> [kernel.backend.value for kernel in tidu.jit(dawson).plan(1.0).kernels]
        ['cpu']
        """
        self._native = native_function(function, self.name)
        return function

    def def_linearity(self, rule: Rule) -> Rule:
        """Sets `rule(active, **params)`, which says whether this may be applied to tangents at the marked operands.

        It returns the positions of all the operands in which this is then jointly linear, or `None`. Without it, the
        JVP rule is examined.

        >>> import tidu
        >>> scale = tidu.Primitive("scale", np.multiply, lambda a, x: x)
        >>> _ = scale.def_linearity(lambda active: None if active[0] else [1])
        >>> _ = scale.def_transpose(lambda builder, cts, inputs: [None, scale(inputs[0].primal, cts[0])])
        >>> float(tidu.linear_transpose(lambda x: scale(3.0, x), 1.0)(2.0)[0])
        6.0
        """
        require_function(rule, self.name, "def_linearity")
        self._linearity = rule
        return rule

    def def_masked_transpose(self, rule: Rule) -> Rule:
        """Sets `rule(builder, cotangents, masks, inputs, **params)`, which returns the inputs' cotangents and masks.

        A mask marks the entries of a cotangent that are in use, and `None` is all of them. A transpose rule that
        follows them keeps a NaN that the program discards out of the gradient.

        >>> import tidu
        >>> scale = tidu.Primitive("scale", np.multiply, lambda a, x: x)
        >>> @scale.def_masked_transpose
        ... def _(builder, cts, masks, inputs):
        ...     a = inputs[0].primal if masks[0] is None else np.where(masks[0], inputs[0].primal, 0)
        ...     return [None, a * cts[0]], [None, masks[0]]
        >>> tidu.linear_transpose(lambda x: scale(np.array([3.0, np.nan]), x)[0], np.ones(2))(1.0)
        (array([3., 0.]),)
        """
        require_function(rule, self.name, "def_masked_transpose")

        def unmasked(builder: PrimitiveBuilder, cotangents: Any, inputs: Any, /, **params: Any) -> Any:
            return self._transpose_masked(builder, cotangents, [None] * len(cotangents), inputs, params)[0]

        self.def_transpose(written_at(rule, unmasked))
        self._masked_transpose_rule = rule
        return rule

    # What an Operation asks

    def _kernel(self, params: Params) -> Callable[..., Any]:
        def run(*operands: Any) -> tuple[np.ndarray, ...]:
            expected = self._result_types(tuple(map(type_of, operands)), params)
            return call_impl(self, operands, params, expected)

        return run

    def _result_types(self, types: tuple[ArrayType, ...], params: Params) -> tuple[ArrayType, ...]:
        inferred = self.infer(*types, **params) if self._built_in else run_infer(self.infer, types, params)
        inferred = () if inferred is None and self.effectful else inferred
        self._returns_tuple = isinstance(inferred, tuple | list)
        results = tuple(inferred) if self._returns_tuple else (inferred,)
        if not all(isinstance(result, ArrayType) for result in results):
            message = f"the infer of {self.name} must return an ArrayType, or a tuple of them, not {inferred!r}."
            raise RuleError(message, definition_source(self.infer))
        return results

    def _jvp(self, builder: PrimitiveBuilder, primals: Any, outputs: Any, tangents: Any, params: Params) -> list[Any]:
        expected = [ArrayType(y.shape, y.dtype) if y.dtype.kind in "fc" else None for y in outputs]
        if not any(expected):
            return [None] * len(outputs)
        if self._jvp_rule is None:
            raise missing_rule(self.name, "JVP", "a derivative flows through it")
        subject = f"the JVP rule of {self.name}"
        with explaining_none(subject, tangents):
            results = self._jvp_rule(builder, primals, outputs, tangents, **params)
        return check_results(subject, self._jvp_rule, results, expected, "output")

    def _transpose(
        self, builder: PrimitiveBuilder, cotangents: Any, inputs: Sequence[PrimitiveTransposeInput], params: Params
    ) -> list[Any]:
        if self._transpose_rule is None:
            raise missing_rule(self.name, "transpose", "a JVP rule applies it to a tangent, so reverse mode needs one")
        subject = f"the transpose rule of {self.name}"
        with explaining_none(subject, cotangents, inputs):
            results = self._transpose_rule(builder, cotangents, inputs, **params)
        expected = [x.type if isinstance(x, Linear) else None for x in inputs]
        return check_results(subject, self._transpose_rule, results, expected, "input")

    def _transpose_masked(
        self, builder: PrimitiveBuilder, cotangents: Any, masks: Any, inputs: Any, params: Params
    ) -> tuple[list[Any], list[Any]]:
        """Also follows which entries of each cotangent are in use; `None` is all of them. By default all are."""
        if (rule := self._masked_transpose_rule) is None:
            return self._transpose(builder, cotangents, inputs, params), [None] * len(inputs)
        subject = f"the transpose rule of {self.name}"
        with explaining_none(subject, cotangents, inputs):
            return check_masked_results(subject, rule, rule(builder, cotangents, masks, inputs, **params), inputs)
