"""One run of a user's model and loss, to learn what they return and to reject lost gradients."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from autodiff import Value
from autodiff.trees import flatten_tree, format_path, walk_tree
from nn._internal import model_state, outputs, parameter_tree
from nn._internal.examples import Examples
from nn._internal.recording import Recorder
from nn._internal.template import ModelTemplate
from nn._internal.validation import ONE_HOT_HINT, Array
from nn.activations import Activation
from nn.network import MLP


class RecordedOutput(NamedTuple):
    """An output that is `p.values[name][:, call_index, position]`."""

    name: str
    call_index: int
    position: int
    output_index: int


class TrialRun:
    """The forward pass of a new copy of the model on the first example."""

    def __init__(self, template: ModelTemplate, theta: Array, inputs: Examples) -> None:
        self._make_model = partial(template.make_model, theta)
        self._inputs, self.recorder = inputs, Recorder()
        self._original_parameters = template.original_parameters
        self.parameters = list(map(Value, theta.tolist()))
        self._model = model = template.bind_parameters(self.parameters, copies_arrays=True)
        self._snapshot = None if template.is_standard else model_state.AttributeSnapshot(model)
        is_mlp = isinstance(model, MLP) and type(model).__call__ is MLP.__call__
        x, self._first_serial = inputs.restore_example(0), Value(0.0).serial
        with self.recorder:
            self.layers = model.forward(x) if is_mlp else []
            self.outputs = outputs.normalize_outputs(self.layers[-1][1] if is_mlp else model(x))
        self.output: Activation = outputs.infer_output_activation(self.outputs)
        if is_mlp and callable(model.activations[-1]):
            self.output = model.activations[-1]
        self.has_layers = template.is_standard or (is_mlp and self._follows_layer_layout())
        try:
            self.output_shape = outputs.convert_outputs_to_array(self.outputs).shape
        except TypeError:  # a user's loss may read any result, such as a dict
            self.output_shape = None

    def _follows_layer_layout(self) -> bool:
        """Whether the result of `forward` can be reported as z, a and Θ by layer."""
        net = self._model
        if [list(map(len, pair)) for pair in self.layers] != [[size, size] for size in net.sizes[1:]]:
            return False
        z, a = self.layers[-1]
        if self.output in ("sigmoid", "softmax"):  # cross-entropy is computed from z, so a must be g(z)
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
        name = _find_variable_name(model, nodes)
        if not nodes.isdisjoint(self._original_parameters):
            return ValueError(
                "a model, loss or activation may reach the network's own weights only through self, but this "
                f"one reaches {name} through a closure or a global: pass lam= for the usual penalty, or "
                "compute the term inside a Module's __call__"
            )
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

    def validate_no_truncation(self, loss: Callable[..., Any], targets: list[Any]) -> None:
        """A user's loss may take more or fewer targets than outputs, but zip must not drop the excess."""
        open_iterator_count = 0

        class MonitoredList(list[Any]):
            def __iter__(self) -> Iterator[Any]:
                nonlocal open_iterator_count
                open_iterator_count += 1
                yield from super().__iter__()
                open_iterator_count -= 1

        outputs = MonitoredList(self.outputs) if isinstance(self.outputs, list) else self.outputs
        loss(outputs, MonitoredList(targets))
        if open_iterator_count:
            raise ValueError(
                f"the loss pairs outputs with targets, but the network has {len(outputs)} outputs and Y has "
                f"{len(targets)} for each example; {ONE_HOT_HINT}"
            )


def _find_variable_name(model: Any, nodes: set[Value]) -> str:
    """The name of one of `nodes` in the model or in the scope of one of its functions, or else its repr."""
    scopes: list[Any] = [parameter_tree.name_values(model).extra]
    for _, attribute in parameter_tree.walk_model([parameter_tree.get_class_attributes(model), model]):
        if isinstance(attribute, FunctionType):
            function = inspect.unwrap(attribute)
            scopes += [inspect.getclosurevars(function).nonlocals, function.__globals__]
    entries = (entry for scope in scopes for entry in walk_tree(scope))
    names = (format_path(path) for path, x in entries if isinstance(x, Value) and x in nodes)
    return next(names, repr(min(nodes, key=lambda node: node.serial)))
