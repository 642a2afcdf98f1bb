"""What a primitive is, the types of arrays, and tidu's built-in primitives."""

from tidu_rules.builder import PrimitiveBuilder
from tidu_rules.errors import Error, LinearityError, MissingRuleError, RuleError, ShapeError, TraceError
from tidu_rules.primitive import Primitive
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, PrimitiveTransposeInput, PrimitiveValue, Residual

__all__ = [
    "ArrayType",
    "Error",
    "Linear",
    "LinearityError",
    "MissingRuleError",
    "Primitive",
    "PrimitiveBuilder",
    "PrimitiveTransposeInput",
    "PrimitiveValue",
    "Residual",
    "RuleError",
    "ShapeError",
    "TraceError",
]
