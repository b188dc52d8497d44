"""The labeled graph of one example, which explanations and pictures read."""

import math
from typing import Any, NamedTuple

from autodiff import Value
from autodiff.trees import flatten_tree
from nn import losses
from nn._internal import parameter_tree
from nn._internal.pass_table import ExampleGraph
from nn._internal.problem import Problem
from nn._internal.validation import Array
from nn.activations import Activation, apply_activation
from nn.notation import NodeIndex, format_label


class Unit:
    """The nodes of one unit: `z.grad` is its δ, and `a.grad` is ∂loss/∂a."""

    def __init__(self, z: Value | None, a: Value) -> None:
        self._z, self.a = z, a

    @property
    def z(self) -> Value:
        """The weighted sum that goes into the activation."""
        if self._z is None:
            raise AttributeError("a unit of layer 1 is an input, so it has an a but no z or δ")
        return self._z

    def __repr__(self) -> str:
        return f"Unit(z={self._z!r}, a={self.a!r})"


class LossInA(NamedTuple):
    """A second small graph, z → a → cross-entropy as the textbook writes it, with its gradients.

    Where an a has rounded to 0 or 1, `a[j]` is a placeholder leaf whose grad is NaN.
    """

    z: list[Value]
    a: list[Value]
    root: Value


def index_weights(problem: Problem, model: Any) -> dict[Value, NodeIndex]:
    """The index of each weight in the reported layers. A tied weight has that of its first use."""
    indices: dict[Value, NodeIndex] = {}
    for l, layer in enumerate(problem.evaluator.list_layers(model), 1):
        for j, neuron in enumerate(layer.neurons, 1):
            for i, weight in enumerate(neuron.list_weights(), 1 if neuron.b is None else 0):
                indices.setdefault(weight, NodeIndex("theta", l, j, i))
    return indices


def label_parameters(problem: Problem, parameters: list[Value], gradient: Array) -> Any:
    """The model on these parameters, each with its gradient, and its Θ or attribute name as a label."""
    model = problem.factory.bind_parameters(parameters)
    for parameter, grad in zip(parameters, gradient.tolist()):
        parameter.grad = grad
    for node, (_, l, j, i) in index_weights(problem, model).items():
        node.label = format_label("Θ", l, j, i or 0)
    if not all(parameter.label for parameter in parameters):
        for name, parameter in parameter_tree.name_values(model).parameters.items():
            parameter.label = parameter.label or name
    return model


def label_units(graph: ExampleGraph) -> list[list[Unit]]:
    """The units of each reported layer, the input layer first, with their z and a labeled."""
    layers = [[Unit(*pair) for pair in zip(z, a)] for z, a in graph.evaluation.layers]
    if layers:
        layers.insert(0, [Unit(None, x_j) for x_j in graph.inputs])
    for l, units in enumerate(layers, 1):
        for j, unit in enumerate(units, 1):
            unit.a.label = format_label("a", l, j)
            if l > 1:
                unit.z.label = format_label("z", l, j)
    return layers


def build_root(problem: Problem, graph: ExampleGraph, layers: list[list[Unit]]) -> Value:
    """Add the λ term to the example's loss, and run the backward pass from the result, J."""
    _, recorded_nodes, outputs, root = graph.evaluation
    if root.label or not root.parents or any(root is node for node in flatten_tree(outputs)):
        root = +root  # a user's loss may return an output or a constant, which keeps its own label
    if problem.lam:
        penalty = problem.compute_penalty(graph.parameters)
        root.label, penalty.label = "loss", "penalty"
        root = root + penalty
    root.label = "J"
    unit_nodes = [unit.a for units in layers for unit in units] + flatten_tree(graph.evaluation.layers)
    for node in (*graph.parameters, *unit_nodes, *flatten_tree(recorded_nodes)):
        node.grad = 0.0  # it stays 0 if the loss does not depend on the node
    root.backward()
    return root  # type: ignore[no-any-return]


def build_loss_in_a(output: Activation, L: int, z_data: Array, y: Array) -> LossInA:
    """The graph of cross-entropy through a, for the output layer L."""
    z = [Value(z_j, format_label("z", L, j)) for j, z_j in enumerate(z_data, 1)]
    a = apply_activation(output, z)
    a = [a_j if a_j.data > 1e-300 and (a_j.data < 1 or output == "softmax") else Value(0.5) for a_j in a]
    root = losses.cross_entropy_in_a(output, a, y.tolist())
    root.backward()
    root.label = "loss"
    for j, a_j in enumerate(a, 1):
        a_j.label = format_label("a", L, j)
        if not a_j.parents or a_j.data == 1:
            a_j.grad = math.nan
    return LossInA(z, a, root)
