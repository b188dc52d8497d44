"""A model with its data, loss and λ, validated once: everything that J(θ) depends on."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from autodiff import Value
from nn import losses
from nn._internal import examples, frames, model_losses, parameter_tree, validation
from nn._internal.outputs import infer_probability_activation, normalize_outputs
from nn._internal.parameter_layout import make_read_only
from nn._internal.recording import CallKey, RecordedNodes, Recorder
from nn._internal.template import ModelTemplate
from nn._internal.trial_run import RecordedOutput, TrialRun
from nn._internal.validation import Array
from nn.module import Module
from nn.network import Neuron

_COLUMN_HINT = "For one input to each example, pass a column: np.reshape(X, (-1, 1))"


class Evaluation(NamedTuple):
    """The nodes of one example's forward pass."""

    layers: list[tuple[list[Value], list[Value]]]  # z and a of each layer; empty unless `has_layers`
    recorded_nodes: RecordedNodes
    outputs: Any
    loss: Any


class Problem(ModelTemplate):
    """J(θ) = the mean of the examples' losses, plus the penalty. Both are computed from θ as nodes.

    It is a snapshot: `theta`, `X` and `Y` are read-only copies, and `template` is a copy of the model's
    structure and names. `user_code` is empty for a standard MLP with built-in activations and loss.
    """

    # A trial run of the user's code replaces these.
    has_layers = True  # the model is an MLP whose `forward` gives each layer's z and a
    first_loss: float | None = None  # of row 0 at `theta`
    recorded_outputs: Sequence[RecordedOutput] = ()
    _uses_last_z = True  # cross-entropy is computed from z
    _replaced_calls: frozenset[CallKey] = frozenset()
    _discarded_indices: frozenset[int] = frozenset()

    def __init__(self, net: Module, X: Any, Y: Any, loss: Any = None, lam: float = 0) -> None:
        if not isinstance(net, Module):
            raise TypeError(
                f"expected an nn.MLP or another nn.Module as the first argument, but got {type(net).__name__}"
            )
        super().__init__(net, is_snapshot=True)
        if not self.parameters:
            raise ValueError(
                f"{type(net).__name__} has no parameters: store its weights in attributes as leaf Values, "
                "such as Value(v * 0.1) but not Value(v) * 0.1"
            )
        self.lam = validation.validate_nonnegative_float(lam, "lam (λ)")
        self.theta = make_read_only(np.array([parameter.data for parameter in self.parameters]))
        self.user_code += filter(callable, [loss])

        if has_labels := frames.has_labels(X) or frames.has_labels(Y):
            self.validate_labels(X, Y)
        inputs = examples.read_inputs(X, net, self.is_standard)
        self.X = make_read_only(inputs.rows.astype(float, order="C"))
        self._input_format, self.is_flat = inputs.format, inputs.is_flat
        if self.user_code:
            output_shape = self._configure_by_trial(inputs, Y, loss)
        else:
            self.output, output_shape = self.template.activations[-1], (self.template.sizes[-1],)
            self._configure_loss(inputs, Y, loss, output_shape)
        self.original_parameters = []  # the snapshot must not keep them alive, or pickle them

        if len(shape := inputs.format.shape) > 1 or net.example_shape:
            self.template.example_shape = shape if len(shape) > 1 else None
        if has_labels:
            self._adopt_names(X, Y, output_shape)
        if self.has_layers and (self.template.feature_names or self.template.class_names):
            self.template._validate_names()

    def _configure_by_trial(self, inputs: examples.Examples, Y: Any, loss: Any) -> Any:
        """Run the user's code on the first row. Returns the shape of the outputs, or None."""
        try:
            trial = TrialRun(self, self.theta, inputs._replace(rows=self.X))
        except Exception as error:
            if self.is_flat and self.X.size > 1 and not self.is_standard:
                error.add_note(f"X is flat, so it was read as one example. {_COLUMN_HINT}.")
            raise
        self.has_layers, self.output, shape = trial.has_layers, trial.output, trial.output_shape
        if loss == "cross_entropy" and shape and not self.has_layers and self.output == "linear":
            self.output = infer_probability_activation(trial.outputs)
        # A recorded output has a label, and the loss must pass through it or its gradient would read 0.
        self._uses_last_z = self.has_layers and not any(getattr(a, "label", "") for a in trial.outputs)
        self._configure_loss(inputs, Y, loss, shape)
        with trial.recorder:
            first_loss = self._compute_loss(trial.layers, trial.outputs, self.Y[0])
        self.first_loss = getattr(first_loss, "data", first_loss)
        self._discarded_indices = frozenset(trial.validate_graph(first_loss))
        self._replaced_calls = frozenset(trial.recorder.replaced_calls)
        self.recorded_outputs = trial.list_recorded_outputs()
        may_truncate = shape and len(shape) == 1 and shape != self.Y.shape[1:]
        if callable(self.loss) and may_truncate and (self.has_layers or self.Y.shape[1] == 1):
            trial.validate_no_truncation(self.loss, self._target_format.restore_example(self.Y[0]))
        return shape

    def _configure_loss(self, inputs: examples.Examples, Y: Any, loss: Any, output_shape: Any) -> None:
        self.loss = model_losses.resolve_loss(loss, self.output, allows_logits=not self.has_layers)
        class_names, is_builtin_loss = self.template.class_names, not callable(self.loss)
        if self.has_layers:
            rows = validation.validate_targets(
                Y, output_shape[0] if is_builtin_loss else None, len(self.X), class_names
            )
            self._target_format = examples.ExampleFormat(rows.shape[1:])
        else:
            rows, target_format, _ = examples.read_targets(Y, inputs, class_names)
            self._target_format = examples.ExampleFormat(rows.shape[1:]) if is_builtin_loss else target_format
            if self.is_flat and output_shape == (1,) and rows.size == self.X.size > 1:
                raise ValueError(
                    f"X is flat, so it is one example, but Y has {rows.size} targets and the model has one "
                    f"output. {_COLUMN_HINT}"
                )
        self.Y = make_read_only(rows.astype(float, order="C"))
        if self.has_layers and self.loss == "cross_entropy":
            validation.validate_probabilities(self.Y, output_shape[0] if self.output == "softmax" else None)
        elif not self.has_layers and is_builtin_loss and output_shape:
            model_losses.validate_loss_targets(self.Y, self.loss, self.output, output_shape)

    def _adopt_names(self, X: Any, Y: Any, output_shape: Any) -> None:
        if self.template.feature_names is None:
            self.template.feature_names = frames.get_feature_names(X, self.X.shape[1])
        class_names = frames.get_column_names(Y)
        if self.template.class_names is None and output_shape == (len(class_names or ()),) != (1,):
            self.template.class_names = class_names

    @cached_property
    def net(self) -> Any:
        """A copy of the model with the parameters `theta`."""
        return self.make_model(self.theta) if self.is_standard else self.template

    def compute_example_loss(self, theta: Sequence[Any], x: Sequence[Any], y: Sequence[Any]) -> Any:
        """One example's loss."""
        return self._compute_loss(*self._run_model(theta, x), y)

    def evaluate_example(self, theta: Sequence[Any], x: Sequence[Any], y: Sequence[Any]) -> Evaluation:
        """One example's loss, with the nodes that a Pass reports."""
        with Recorder(self._replaced_calls, theta[0]) as recorder:
            layers, outputs = self._run_model(theta, x)
            return Evaluation(layers, recorder.nodes, outputs, self._compute_loss(layers, outputs, y))

    def _run_model(self, theta: Sequence[Any], x: Sequence[Any]) -> tuple[list[Any], Any]:
        model, x = self.bind_parameters(theta), self._input_format.restore_example(x)
        if not self.has_layers:
            return [], normalize_outputs(model(x))
        layers = model.forward(x)
        return layers, layers[-1][1]

    def _compute_loss(self, layers: list[Any], outputs: Any, y: Sequence[Any]) -> Any:
        y = self._target_format.restore_example(y)
        if self._uses_last_z:
            return losses.compute_example_loss(self.loss, self.output, layers[-1][0], outputs, y)
        return model_losses.compute_model_loss(self.loss, self.output, outputs, y)

    def compute_penalty(self, theta: Sequence[Any]) -> Any:
        """The λ term of J."""
        return losses.compute_penalty([theta[k] for k in self.penalized_indices], self.lam, len(self.X))

    @cached_property
    def penalized_indices(self) -> list[int]:
        """The indices in θ of every parameter but the neurons' biases."""
        parts = parameter_tree.walk_model(self.template, lambda part: isinstance(part, Neuron))
        biases = {part.b for _, part in parts if isinstance(part, Neuron)}
        return [
            k for k, x in enumerate(self.parameters) if x not in biases and k not in self._discarded_indices
        ]

    @cached_property
    def weight_indices(self) -> Any:
        """For a model with layers, the index in θ of each entry of the unrolled Θ matrices."""
        if self.is_standard:
            return slice(None)
        indices = {node: k for k, node in enumerate(self.parameters)}
        return [indices[weight] for weight in self.template.list_weights()]

    def update_model(self, net: Module, theta: Array) -> None:
        """Give the user's model the trained parameters, and the names and the shape of the data."""
        Module.roll(net, theta)
        net.feature_names, net.class_names = self.template.feature_names, self.template.class_names
        if "example_shape" in vars(self.template):
            net.example_shape = self.template.example_shape

    def select_row(self, index: int) -> Self:
        """The problem of one flat example, without λ."""
        problem = copy.copy(self)
        problem.X, problem.Y = self.X[index : index + 1], self.Y[index : index + 1]
        problem.lam, problem.is_flat = 0.0, True
        return problem
