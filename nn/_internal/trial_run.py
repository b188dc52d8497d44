"""One run of a user's model and loss, to learn what they return and to reject lost gradients."""

from functools import partial
from typing import Any, NamedTuple

from autodiff import Value
from autodiff.trees import flatten_tree, format_path
from nn._internal import model_state, outputs, parameter_tree
from nn._internal.evaluators import COLUMN_HINT, LayerEvaluator, ModuleEvaluator
from nn._internal.examples import Examples
from nn._internal.model_factory import ModelFactory
from nn._internal.model_losses import resolve_loss
from nn._internal.recording import Recorder
from nn._internal.validation import Array
from nn.network import MLP


class RecordedOutput(NamedTuple):
    """An output that is `p.values[name][:, call_index, position]`."""

    name: str
    call_index: int
    position: int
    output_index: int


class TrialRun:
    """The forward pass of a new copy of the model on the first example."""

    def __init__(self, factory: ModelFactory, theta: Array, inputs: Examples) -> None:
        self._make_model = partial(factory.make_model, theta)
        self._inputs, self.recorder = inputs, Recorder()
        self._original_parameters = factory.original_parameters
        self.parameters = list(map(Value, theta.tolist()))
        self._model = model = factory.bind_parameters(self.parameters, copies_arrays=True)
        self._snapshot = factory.take_snapshot(model)
        is_mlp = isinstance(model, MLP) and type(model).__call__ is MLP.__call__
        x, self._first_serial = inputs.restore_example(0), Value(0.0).serial
        try:
            with self.recorder:
                self.layers = model.forward(x) if is_mlp else []
                self.outputs = outputs.normalize_outputs(self.layers[-1][1] if is_mlp else model(x))
        except Exception as error:
            if inputs.is_flat and inputs.rows.size > 1 and not is_mlp:
                error.add_note(f"X is flat, so it was read as one example. {COLUMN_HINT}.")
            raise

    def make_evaluator(self, loss: Any) -> ModuleEvaluator:
        """The evaluator that suits what the model returned."""
        output = outputs.infer_output_activation(self.outputs)
        if self.layers and callable(self._model.activations[-1]):
            output = self._model.activations[-1]
        try:
            output_shape = outputs.convert_outputs_to_array(self.outputs).shape
        except TypeError:  # a user's loss may read any result, such as a dict
            output_shape = None
        if self.layers and self._follows_layer_layout(output):
            is_recorded = any(getattr(a, "label", "") for a in self.outputs)
            return LayerEvaluator(resolve_loss(loss, output), output, output_shape, is_recorded)
        if loss == "cross_entropy" and output_shape and output == "linear":
            output = outputs.infer_probability_activation(self.outputs)
        return ModuleEvaluator(resolve_loss(loss, output, allows_logits=True), output, output_shape)

    def _follows_layer_layout(self, output: Any) -> bool:
        """Whether the result of `forward` can be reported as z, a and Θ by layer."""
        net = self._model
        if [list(map(len, pair)) for pair in self.layers] != [[size, size] for size in net.sizes[1:]]:
            return False
        z, a = self.layers[-1]
        if output in ("sigmoid", "softmax"):  # cross-entropy is computed from z, so a must be g(z)
            scores = outputs.find_softmax_scores(a) or [a_j.operands[0] for a_j in a]
            if list(map(id, scores)) != list(map(id, z)):
                return False
        has_uniform_bias = len({layer.neurons[0].b is None for layer in net.layers}) == 1
        return has_uniform_bias and set(self.parameters).issuperset(net.list_weights())

    def validate_graph(self, loss: Any) -> set[int]:
        """Raise a ValueError if a weight or a recorded node would not receive its gradient from `loss`.

        Returns the indices of the parameters that the call overwrote, such as an earlier call's inputs.
        """
        graph = model_state.collect_nodes(loss)
        attributes = self._snapshot.attributes if self._snapshot else self.parameters
        leaves = {x for x in attributes if isinstance(x, Value) and not x.parents}
        if external_nodes := {x for x in graph if x.serial < self._first_serial} - leaves:
            # The loss may hold constant Values, but not the original parameters: passes run on copies.
            forbidden_nodes = model_state.collect_nodes(self.outputs) | set(self._original_parameters)
            if untrained_nodes := external_nodes & forbidden_nodes:
                raise self._make_untrained_error(untrained_nodes)
        self.recorder.validate_usage(graph)
        if not self._snapshot or self._snapshot.is_current():
            return set()
        model_state.validate_stateless(self._make_model, self._inputs)
        kept_ids = set(map(id, [*graph, *model_state.AttributeSnapshot(self._model).attributes]))
        return {k for k, parameter in enumerate(self.parameters) if id(parameter) not in kept_ids}

    def _make_untrained_error(self, nodes: set[Value]) -> ValueError:
        model, model_name = self._make_model(), type(self._model).__name__
        for path, node in parameter_tree.walk_model(model):
            if isinstance(node, Value) and node in nodes:
                return ValueError(
                    f"{model_name}'s {format_path(path)} is a Value computed beforehand, by {node.op!r}, so "
                    "it would never be trained: create a weight as Value(v * 0.1), not Value(v) * 0.1; "
                    "update it with w.data -= …; write a constant as a number; compute others in __call__"
                )
        values = parameter_tree.name_values(model)
        for name, node in zip(values.parameters, self._original_parameters):
            if node in nodes:
                return ValueError(
                    "a model, loss or activation may reach the network's own weights only through self, but "
                    f"this one reaches {name} through a closure or a global: pass lam= for the usual "
                    "penalty, or compute the term inside a Module's __call__"
                )
        oldest_node = min(nodes, key=lambda node: node.serial)
        name = next((name for name, node in values.extra.items() if node in nodes), repr(oldest_node))
        return ValueError(
            f"{model_name} reads {name} from a global, a closure, a class attribute, a set or a deque, so it "
            "would never be trained: assign weights to self in a Module's __init__, directly or in a list or "
            "dict, and write a constant as a plain number"
        )

    def list_recorded_outputs(self) -> list[RecordedOutput]:
        """Where the outputs occur among the recorded nodes."""
        output_indices = {id(node): j for j, node in enumerate(flatten_tree(self.outputs))}
        return [
            RecordedOutput(name, call_index, position, output_indices[id(node)])
            for name, calls in self.recorder.nodes.items()
            for call_index, call in enumerate(calls)
            for position, node in enumerate(call)
            if id(node) in output_indices
        ]
