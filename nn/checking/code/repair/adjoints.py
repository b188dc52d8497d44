"""The true ∂loss/∂v for each array v of the forward pass, to recognise in the backward pass.

Each is known only by its dot products with three fixed directions, which identify it up to a factor.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.repair.scope import is_float_value
from nn.checking.code.repair.statements import SourceStatement
from nn.checking.code.repair.tracing import StatementTracer

MAX_EXECUTIONS = 4  # of one statement, that are measured or compared
_STEP = 1e-6
_MIN_COSINE = 1 - 1e-7


@lru_cache(maxsize=32)
def _get_directions(size: int) -> np.ndarray:
    return np.random.default_rng(size).normal(size=(3, size))


@dataclass(eq=False)
class Adjoint:
    """The true gradient for the forward variable or the parameter `name`, which holds `value`."""

    name: str
    value: np.ndarray
    projections: np.ndarray


class AdjointTable:
    """The adjoints at `point` of the parameters and of the values of `forward_statements`."""

    def __init__(
        self,
        model: UserModel,
        tracer: StatementTracer,
        point: Arrays,
        forward_statements: Collection[SourceStatement],
    ) -> None:
        self._model, self._tracer, self._point = model, tracer, point
        self._adjoints: defaultdict[int, list[Adjoint]] = defaultdict(list)  # by size
        values: defaultdict[SourceStatement, dict[int, np.ndarray]] = defaultdict(dict)

        def record_value(statement: SourceStatement, execution: int, value: Any) -> Any:
            if statement in forward_statements and isinstance(value, np.ndarray) and is_float_value(value):
                values[statement][execution] = np.array(value)
            return value

        with tracer.trace_calls(on_value=record_value):
            model.compute_loss(point)
        for statement, value_by_execution in values.items():
            # A backward pass starts at the first example, but at the last layer or time step.
            executions = list(value_by_execution)
            for execution in {*executions[:MAX_EXECUTIONS], *executions[-MAX_EXECUTIONS:]}:
                self._add_adjoint(
                    statement.assigned_name, value_by_execution[execution], (statement, execution)
                )
        for name, value in point.items():
            self._add_adjoint(name, value, None)

    def find_variable(self, name: str, value: Any) -> set[Adjoint]:
        """The adjoints of the forward arrays that have this name or, under any name, this value."""
        adjoints = itertools.chain(*self._adjoints.values())
        return {x for x in adjoints if x.name == name or np.array_equal(x.value, value)}

    def find_matches(self, array: np.ndarray) -> dict[Adjoint, float]:
        """The adjoints of which `array`, or its transpose, is a multiple, each with the factor."""
        matches = {}
        for variant in (array, array.T) if array.size in self._adjoints else ():
            projections = _get_directions(array.size) @ np.asarray(variant).ravel()
            for adjoint in self._adjoints[array.size]:
                product, norm = float(projections @ adjoint.projections), math.hypot(*adjoint.projections)
                if abs(product) > _MIN_COSINE * norm * math.hypot(*projections):
                    matches[adjoint] = product / norm / norm
        return matches

    def _add_adjoint(self, name: str, value: np.ndarray, site: tuple[SourceStatement, int] | None) -> None:
        """Measure the adjoint of one execution of a statement, or else of the parameter `name`."""

        def compute_loss(offset: np.ndarray) -> float:
            def add_offset(statement: SourceStatement, execution: int, result: Any) -> Any:
                return result + offset if (statement, execution) == site else result

            changes = {} if site else {name: self._point[name] + offset}
            with self._tracer.trace_calls(on_value=add_offset):
                return self._model.compute_loss(self._point | changes)

        if (size := value.size) < 2:  # every number is a multiple of any other
            return
        offsets = _STEP * _get_directions(size).reshape(3, *value.shape)
        try:
            projections = np.array([compute_loss(x) - compute_loss(-x) for x in offsets]) / (2 * _STEP)
        except Exception:  # an array such as a mask may not tolerate an offset
            return
        if np.isfinite(projections).all() and projections.any():
            self._adjoints[size].append(Adjoint(name, value, projections))
