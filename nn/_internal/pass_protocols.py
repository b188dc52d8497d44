"""The rest of a Pass: its numbers arranged by layer, and the labeled graph of one example."""

from functools import cached_property
from typing import Any, Self

import numpy as np

import autodiff
from autodiff import Value
from autodiff.formatting import format_count
from autodiff.trees import flatten_tree
from autodiff.validation import validate_integer
from nn._internal import parameter_tree, pass_graph, pass_table
from nn._internal.parameter_layout import ByLayer, make_read_only, roll_matrices
from nn._internal.pass_graph import LossInA, Unit
from nn._internal.pass_table import PassNumbers, PassTabulator
from nn._internal.problem import Problem
from nn._internal.recording import RecordedArrays, RecordedNodes
from nn._internal.validation import Array
from nn.losses import Loss
from nn.notation import NodeIndex

_LAYER_ATTRIBUTES = ("sizes", "z", "a", "delta", "theta", "Delta", "D", "delta_net", "dW", "dB")


class PassProtocols:
    """The base class of Pass. What it offers besides z, a and delta is computed on first use."""

    row: int | None = None  # i for the result of `example(i)`
    X: Array
    Y: Array
    m: int
    loss: Loss
    J: float
    grad: Array
    _problem: Problem
    _theta: Array

    def _tabulate_examples(self, tabulator: PassTabulator | None) -> PassNumbers:
        if self.m == 1:  # the arrays and `root` come from this one evaluation, which may be random
            self._graph = pass_table.build_graph(self._problem, self._theta, 0)
            self._tables = [self._graph.table]
        else:
            self._tables = (tabulator or PassTabulator(self._problem)).tabulate_examples(self._theta)
        return pass_table.gather_numbers(self._problem, self._tables)

    def _differentiate_penalty(self, tabulator: PassTabulator | None) -> tuple[float, Any]:
        if tabulator:  # it serves many passes, so compiling pays
            return tabulator.penalty_objective(self._theta)
        table = autodiff.tabulate(
            lambda nodes, _: [self._problem.compute_penalty(nodes)], self._theta, [[0.0]]
        )
        return table.values.item(), table.gradient

    def _store_arrays(self, numbers: PassNumbers) -> None:
        self.losses, self._unrolled_Delta = (
            make_read_only(np.asarray(numbers.losses)),
            np.asarray(numbers.Delta),
        )
        self.has_layers, self._recorded_groups = self._problem.has_layers, numbers.recorded_groups
        if self.has_layers:
            self.sizes: list[int] = self._problem.template.sizes
            rows = 0 if self._problem.is_flat else slice(None)
            z, a, delta = ([np.asarray(x)[rows] for x in by_layer.values()] for by_layer in numbers[1:4])
            self.z, self.delta = ByLayer("z", z, first=2), ByLayer("delta", delta, first=2)
            self.a = ByLayer("a", [self.X[rows], *a])

    def _roll_vector(self, name: str, vector: Array) -> ByLayer:
        sizes, factory = self.sizes, self._problem.factory
        return ByLayer(name, roll_matrices(vector[factory.weight_indices], sizes, factory.template.has_bias))

    theta = cached_property(lambda self: self._roll_vector("theta", self._theta))
    Delta = cached_property(lambda self: self._roll_vector("Delta", self._unrolled_Delta))
    D = cached_property(lambda self: self._roll_vector("D", self.grad))
    delta_net = cached_property(lambda self: ByLayer("delta_net", self.delta.values()))
    dW = cached_property(lambda self: ByLayer("dW", (D[:, 1:].T for D in self.D.values())))
    dB = cached_property(lambda self: ByLayer("dB", (D[:, 0] for D in self.D.values())))

    def _get_recorded_arrays(self, index: int) -> RecordedArrays:
        return RecordedArrays({name: make_read_only(x[index]) for name, x in self._recorded_groups.items()})

    values = cached_property(lambda self: self._get_recorded_arrays(0))
    grads = cached_property(lambda self: self._get_recorded_arrays(1))

    @cached_property
    def net(self) -> Any:
        """A copy of the model at the time of the pass."""
        return self._problem.make_model(self._theta)

    def example(self, i: int) -> Self:
        """The pass of row i (from 0) alone, without λ."""
        i = validate_integer("the example", i, 0, self.m - 1, IndexError)
        result = type(self)(self._problem.select_row(i), self._theta)  # type: ignore[call-arg]
        result.row = i if self.row is None else self.row
        if self._problem.user_code:
            pass_table.validate_reproduction(result._graph.table, self._tables, i)
        return result

    # The graph of one example. Its labels and its λ term are added on first use.

    @cached_property
    def root(self) -> Value:
        """The node J, from which the backward pass ran. For one example only."""
        graph, _ = self._graph, self._labeled_model
        root = pass_graph.build_root(self._problem, graph, self._units)
        if self.loss_in_a:
            for unit, a_j in zip(self._units[-1], self.loss_in_a.a):
                unit.a.grad = a_j.grad
        return root

    @property
    def recorded_nodes(self) -> RecordedNodes:
        """name → calls → the Values that `nn.record` labeled in `root`'s graph. For one example only."""
        _ = self.root
        return self._graph.evaluation.recorded_nodes

    @property
    def output_nodes(self) -> list[Any]:
        """What the model returned, as a flat list. For one example only."""
        _ = self.root
        return flatten_tree(self._graph.evaluation.outputs)

    @cached_property
    def parameter_nodes(self) -> dict[str, Value]:
        """name → the parameter's node, whose grad is its entry of `p.grad`. `root`'s graph holds these."""
        return parameter_tree.name_values(self._get_differentiated_model()).parameters

    def unit(self, l: int, j: int) -> Unit:
        """The nodes of unit j (from 1) of layer l. For one example only."""
        l = validate_integer("the layer l", l, 1, len(self.sizes), IndexError)
        j = validate_integer(f"the unit j of layer {l}", j, 1, self.sizes[l - 1], IndexError)
        _ = self.root
        return self._units[l - 1][j - 1]

    def weight(self, l: int, j: int, i: int) -> Value:
        """The node Θ⁽ˡ⁾ⱼᵢ (j from 1; i from 0, the bias), whose grad is its entry of D."""
        _ = self.sizes
        return self._get_differentiated_model().weight(l, j, i)  # type: ignore[no-any-return]

    def find_node_index(self, node: Value) -> NodeIndex | None:
        """Which z, a or weight of this pass the node is, or None if it is none of them."""
        return self._node_indices.get(node)

    @cached_property
    def loss_in_a(self) -> LossInA | None:
        """For an MLP's cross-entropy, which is computed from z: the graph that shows g′ cancel. Else None."""
        self._validate_one_example()
        if self.loss != "cross_entropy" or not self.has_layers:
            return None
        L = len(self.sizes)
        return pass_graph.build_loss_in_a(self._problem.output, L, self.z[L].ravel(), self.Y[0])

    @cached_property
    def _graph(self) -> pass_table.ExampleGraph:
        self._validate_one_example()
        graph = pass_table.build_graph(self._problem, self._theta, 0)
        if self._problem.user_code:  # the first graph was lost in copying
            pass_table.validate_reproduction(graph.table, self._tables, 0)
        return graph

    @cached_property
    def _units(self) -> list[list[Unit]]:
        return pass_graph.label_units(self._graph)

    @cached_property
    def _labeled_model(self) -> Any:
        parameters = self._graph.parameters if self.m == 1 else list(map(Value, self._theta.tolist()))
        return pass_graph.label_parameters(self._problem, parameters, self.grad)

    @cached_property
    def _node_indices(self) -> dict[Value, NodeIndex]:
        indices = pass_graph.index_weights(self._problem, self._labeled_model)
        for l, units in enumerate(self._units if self.m == 1 else [], 1):
            indices |= {unit.a: NodeIndex("a", l, j) for j, unit in enumerate(units, 1)}
            indices |= {unit.z: NodeIndex("z", l, j) for j, unit in enumerate(units, 1) if l > 1}
        return indices

    def _get_differentiated_model(self) -> Any:
        if self.m == 1:
            _ = self.root
        return self._labeled_model

    def _validate_one_example(self) -> None:
        if self.m > 1:
            raise ValueError(
                f"this pass has {self.m} examples and keeps arrays, not graphs: take one with p.example(i)"
            )

    def __getattr__(self, name: str) -> Any:
        if name in _LAYER_ATTRIBUTES:
            raise AttributeError(
                f"this pass has no layers, and so no {name}, because its model does not compute as an MLP: "
                "label its nodes with nn.record, then read p.values, p.grads and p.parameter_nodes"
            )
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        # Graphs cannot be pickled, and are rebuilt on first use.
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(vars(PassProtocols).get(name), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, make_read_only(value) if isinstance(value, np.ndarray) else value)

    def __repr__(self) -> str:
        model = "-".join(map(str, self.sizes)) if self.has_layers else type(self._problem.template).__name__
        return f"<Pass of {format_count(self.m, 'example')} through {model}: J = {self.J:.6g}>"
