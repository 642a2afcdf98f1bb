"""Times the ways to compute a large product, on scratch data, and checks that each gives the right answer."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from computegraph import GraphBuilder
from tidu._compiler.elect import timing_cache
from tidu._compiler.elect.products import spell_product
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitives.shapes import permute
from tidu_rules.types import ArrayType

Compile: TypeAlias = Callable[[ArrayGraph], Callable[..., Sequence[Any]]]

LEAST_FLOPS = 1.5e8  # in one product; with fewer, the cost model decides
MOST_TRIAL_FLOPS = 1.1e9  # a larger product is stood in for by one with shorter sides
MOST_TRIAL_BYTES = 32 << 20
TRIAL_SECONDS = 0.02  # after which a trial starts no further round
MOST_ROUNDS = 5
PLAN_SECONDS = 0.04  # a plan starts no trial after this much, or after PLAN_RUNS times the work that it has met
PLAN_RUNS = 4


@dataclass(frozen=True)
class Trial:
    """A batch of products, each of whose operands may be stored transposed."""

    sides: tuple[int, ...]  # batch, rows, depth, columns
    dtype: np.dtype[Any]
    transposed: tuple[bool, ...]
    ways: tuple[str, ...]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.sides)

    @property
    def types(self) -> list[ArrayType]:
        """Of the two operands and the result."""
        batch, rows, depth, columns = self.sides
        return [ArrayType((batch, *sides), self.dtype) for sides in ((rows, depth), (depth, columns), (rows, columns))]

    def shortened(self) -> Trial:
        trial = self
        while trial.flops > MOST_TRIAL_FLOPS or sum(type.nbytes for type in trial.types) > MOST_TRIAL_BYTES:
            sides = list(trial.sides)
            longest = 0 if sides[0] > 3 else sides.index(max(sides))
            sides[longest] = -(-sides[longest] // 2)
            trial = replace(trial, sides=tuple(sides))
        return trial

    def graph(self, way: str) -> ArrayGraph:
        builder: GraphBuilder[Operation] = GraphBuilder()

        def emit(operation: Operation, inputs: list[int]) -> int:
            types = operation.result_types(tuple(builder.types[id] for id in inputs))
            return builder.add_operation(operation, inputs, types)[0]

        left, right, _ = self.types
        swap = permute.bind(axes=(0, 2, 1))
        stored = [swap.result_types((type,))[0] if flag else type for type, flag in zip((left, right), self.transposed)]
        inputs = [builder.add_input(type) for type in stored]
        operands = [emit(swap, [id]) if flag else id for id, flag in zip(inputs, self.transposed)]
        return builder.build([spell_product(way, emit, operands, left, right)])


class Autotuner:
    """Runs one plan's trials, within one plan's allowance of time."""

    def __init__(self, compile: Compile) -> None:
        self._compile = compile
        self._known: dict[Trial, dict[str, float]] = {}
        self._spent = self._work = 0.0

    def timings(self, trial: Trial, estimate: float) -> dict[str, float]:
        """Seconds for each way that is right. Empty if they are not known and the allowance is spent."""
        self._work += estimate
        if not self._known.get(trial):
            short = trial.shortened()
            timings = timing_cache.read(repr(short), trial.ways)
            if timings is None and self._spent <= max(PLAN_SECONDS, PLAN_RUNS * self._work):
                timings = self._measure(short)
                timing_cache.write(repr(short), timings)
            self._known[trial] = {way: t * (trial.flops / short.flops) for way, t in (timings or {}).items()}
        return self._known[trial]

    def _measure(self, trial: Trial) -> dict[str, float]:
        functions = {way: self._compile(trial.graph(way)) for way in trial.ways}
        start, random = time.perf_counter(), np.random.default_rng(0)
        # Sums of small whole numbers are exact in any order, and a product with a vector checks every entry cheaply.
        left, right = (random.integers(-1, 2, type.shape, np.int8).astype(trial.dtype) for type in trial.types[:2])
        probe = random.integers(1, 8, trial.sides[-1]).astype(np.float64)
        expected = np.einsum("bik,bk->bi", left, np.einsum("bkj,j->bk", right, probe))
        arrays = [np.ascontiguousarray(x.mT) if flag else x for x, flag in zip((left, right), trial.transposed)]
        for way in trial.ways:  # which also warms it up
            if not np.array_equal(np.einsum("bij,j->bi", functions[way](*arrays)[0], probe), expected):
                warnings.warn(f"tidu will not use {way}, which gave a wrong product in {trial}.", RuntimeWarning, 2)
                del functions[way]
        timings, warm = dict.fromkeys(functions, math.inf), time.perf_counter()
        for _ in range(MOST_ROUNDS):
            for way, function in functions.items():
                before = time.perf_counter()
                function(*arrays)
                timings[way] = min(timings[way], time.perf_counter() - before)
            if time.perf_counter() - warm > TRIAL_SECONDS:
                break
        self._spent += time.perf_counter() - start
        return timings
