"""A function and its gradient as one list of arithmetic instructions, which program.js evaluates.

The backward pass runs the table's partial derivatives on tracers, so the page needs no derivative of its own.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from autodiff import ops
from autodiff._internal.errors import TraceError
from autodiff.compiler.ir import COMPARISONS, Take
from autodiff.compiler.tracing import Trace, Tracer
from autodiff.ops import Op


class ProgramTrace(Trace):
    """A trace that also records its own backward pass."""

    def __init__(self) -> None:
        super().__init__(0, 0)
        self._inputs: dict[int, float] = {}  # the initial value, by id
        self._inlined_ids: dict[int, int] = {}  # for each `define_op` node, its traced value

    def add_input(self, initial_value: float) -> Any:
        self._inputs[input_id := next(self.graph.unused_ids)] = initial_value
        return Tracer(self, input_id)

    def record_operation(self, op: Op, operands: Sequence[Any]) -> Tracer:
        if ops.OPS.get(op.name) is op:
            return super().record_operation(op, operands)
        (inlined_id,) = self.get_ids([op.value(*operands)])
        result = super().record_operation(op, operands)
        self._inlined_ids[result.id] = inlined_id
        return result

    def record_gradient(self, root: Any) -> list[Any]:
        """Record the backward pass from `root`. Returns ∂root/∂input for each input."""
        grads: dict[int, Any] = dict.fromkeys(self.get_ids([root]), 1.0)
        for node_id, (kind, *operand_ids) in reversed(list(self.graph.nodes.items())):
            if isinstance(kind, Take):
                raise TraceError("the page cannot evaluate autodiff.take")
            if node_id not in grads or kind == "max" or kind in COMPARISONS:
                continue
            if kind == "dot":  # a trace interleaves the factors
                operand_ids = operand_ids[::2] + operand_ids[1::2]
            op = kind if isinstance(kind, Op) else ops.OPS["sum" if kind == "sum-1" else kind]
            operands, out, grad = (
                [Tracer(self, k) for k in operand_ids],
                Tracer(self, node_id),
                grads[node_id],
            )
            is_unused = grad == 0  # a branch that was not chosen adds 0, even if its derivative is infinite
            for k, operand_id in enumerate(operand_ids):
                if operand_id >= 0:  # not a constant
                    term = ops.where(is_unused, 0.0, op.compute_partial(k, operands, out) * grad)
                    grads[operand_id] = grads[operand_id] + term if operand_id in grads else term
        return [grads.get(input_id, 0.0) for input_id in self._inputs]

    def export_program(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """The instructions as [id, primitive, *operand ids], and the id of each of the named `outputs`."""
        ids = dict(zip(outputs, self.get_ids(list(outputs.values()))))
        instructions = [
            [k, "identity", self._inlined_ids[k]] if k in self._inlined_ids else [k, *node]
            for k, node in self.graph.nodes.items()
        ]
        constants = {k: json.dumps(x) for k, x in self.graph.constants.values.items()}  # JSON has no Infinity
        return {"inputs": self._inputs, "constants": constants, "instructions": instructions, "outputs": ids}
