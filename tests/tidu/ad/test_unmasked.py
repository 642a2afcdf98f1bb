"""What the backward pass without masks relies on, for every built-in that it serves."""

import numpy as np

from tests.tidu._backends.differential import sampled
from tidu.ad._derivative import Derivative, is_reusable
from tidu_rules.built_in import BUILT_INS, Elementwise
from tidu_rules.errors import MissingRuleError
from tidu_rules.higher_order import call_rules
from tidu_rules.values import type_of


def is_integers(given):
    return type(given) is not tuple and np.asarray(given).dtype.kind == "i"


def pullbacks(primitive):
    """For each sample: its derivative, the values that this saves, and the number of active operands."""
    for operation, arrays in sampled([primitive]):
        active = [x.dtype.kind in "fc" for x in arrays]
        if not (is_reusable(operation) and any(active)) or call_rules(operation).linearization:
            continue
        try:
            derivative = Derivative.of_operation(operation, list(map(type_of, arrays)), active)
        except MissingRuleError:  # for one of its operands, such as an order
            continue
        if derivative.is_repeatable:
            results = derivative.primal.plain(*arrays) if derivative.primal else operation.evaluate(arrays)
            yield derivative, derivative.save((*arrays, *results)), sum(active)


@np.errstate(all="ignore")
def test_a_nan_in_a_cotangent_reaches_all_that_the_entry_in_its_place_would_change():
    checked, wrong = set(), set()
    for primitive in list(BUILT_INS.values()):
        if isinstance(primitive, Elementwise) and any(map(is_integers, primitive.samples[0].inputs)):
            continue  # its sample has an order, which `sampled` would make a float
        for derivative, saved, count in pullbacks(primitive):
            type = derivative.types[derivative.active_outputs[0]]
            for position in range(min(type.size, 4)):
                with_nan, with_number = [None] * count, [None] * count
                for entry, totals in [(np.nan, with_nan), (2.5, with_number)]:
                    cotangent = np.ones(type.shape, type.dtype)
                    cotangent.flat[position] = entry
                    derivative.add_pullback(cotangent[()], saved, range(count), totals)
                checked.add(primitive.name)
                if not all(a is None or np.all(np.isnan(a) | (a == b)) for a, b in zip(with_nan, with_number)):
                    wrong.add(primitive.name)
    assert not wrong and len(checked) > 100
