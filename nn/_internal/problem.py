"""A model with its data, loss and λ, validated once: everything that J(θ) depends on."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from autodiff import Value
from nn import losses
from nn._internal import frames, model_losses, parameter_tree, validation
from nn._internal.evaluators import LayerEvaluator
from nn._internal.model_factory import MLPFactory, make_factory
from nn._internal.parameter_layout import make_read_only
from nn._internal.recording import CallKey, RecordedNodes, Recorder
from nn._internal.trial_run import RecordedOutput, TrialRun
from nn._internal.validation import Array
from nn.module import Module
from nn.network import Neuron


class Evaluation(NamedTuple):
    """The nodes of one example's forward pass."""

    layers: list[tuple[list[Value], list[Value]]]  # z and a of each layer that the evaluator reports
    recorded_nodes: RecordedNodes
    outputs: Any
    loss: Any


class Problem:
    """J(θ) = the mean of the examples' losses, plus the penalty. Both are computed from θ as nodes.

    It is a snapshot: `theta`, `X` and `Y` are read-only copies, and `template` is a copy of the model's
    structure and names. `user_code` is empty for a standard MLP with built-in activations and loss.
    What depends on the kind of model is in `factory`, which copies it, and `evaluator`, which runs it.
    """

    # A trial run of the user's code replaces these.
    first_loss: float | None = None  # of row 0 at `theta`
    recorded_outputs: Sequence[RecordedOutput] = ()
    _replaced_calls: frozenset[CallKey] = frozenset()
    _discarded_indices: frozenset[int] = frozenset()

    def __init__(self, net: Module, X: Any, Y: Any, loss: Any = None, lam: float = 0) -> None:
        if not isinstance(net, Module):
            raise TypeError(
                f"expected an nn.MLP or another nn.Module as the first argument, but got {type(net).__name__}"
            )
        self.factory = factory = make_factory(net, is_snapshot=True)
        self.template, self.make_model = factory.template, factory.make_model
        if not factory.parameters:
            raise ValueError(
                f"{type(net).__name__} has no parameters: store its weights in attributes as leaf Values, "
                "such as Value(v * 0.1) but not Value(v) * 0.1, and update them with w.data -= …"
            )
        self.lam = validation.validate_nonnegative_float(lam, "lam (λ)")
        self.theta = make_read_only(np.array([parameter.data for parameter in factory.parameters]))
        self.user_code = [*factory.user_code, *filter(callable, [loss])]

        if has_labels := frames.has_labels(X) or frames.has_labels(Y):
            factory.validate_labels(X, Y)
        inputs = factory.read_inputs(X)
        self.X = make_read_only(inputs.rows.astype(float, order="C"))
        self._input_format, self.is_flat = inputs.format, inputs.is_flat

        trial = TrialRun(factory, self.theta, inputs._replace(rows=self.X)) if self.user_code else None
        if trial:
            self.evaluator = trial.make_evaluator(loss)
        else:
            output, output_shape = self.template.activations[-1], (self.template.sizes[-1],)
            self.evaluator = LayerEvaluator(model_losses.resolve_loss(loss, output), output, output_shape)
        self.loss, self.output = self.evaluator.loss, self.evaluator.output
        self.is_standard = isinstance(factory, MLPFactory)
        self.has_layers = isinstance(self.evaluator, LayerEvaluator)
        rows, self._target_format, _ = self.evaluator.read_targets(Y, inputs, self.template.class_names)
        self.Y = make_read_only(rows.astype(float, order="C"))
        if trial:
            self._finish_trial(trial)
        del factory.original_parameters  # the snapshot must not keep them alive, or pickle them

        if len(shape := inputs.format.shape) > 1 or net.example_shape:
            self.template.example_shape = shape if len(shape) > 1 else None
        if has_labels:
            self._adopt_names(X, Y, self.evaluator.output_shape)
        if self.has_layers and (self.template.feature_names or self.template.class_names):
            self.template._validate_names()

    def _finish_trial(self, trial: TrialRun) -> None:
        """Compute the first example's loss, and validate its graph."""
        y = self._target_format.restore_example(self.Y[0])
        with trial.recorder:
            first_loss = self.evaluator.compute_loss(trial.layers, trial.outputs, y)
        self.first_loss = getattr(first_loss, "data", first_loss)
        self._discarded_indices = frozenset(trial.validate_graph(first_loss))
        self._replaced_calls = frozenset(trial.recorder.replaced_calls)
        self.recorded_outputs = trial.list_recorded_outputs()
        if callable(self.loss) and (shape := self.evaluator.output_shape) and len(shape) == 1:
            model_losses.validate_no_truncation(self.loss, shape[0], y)

    def _adopt_names(self, X: Any, Y: Any, output_shape: Any) -> None:
        if self.template.feature_names is None:
            self.template.feature_names = frames.get_feature_names(X, self.X.shape[1])
        class_names = frames.get_column_names(Y)
        if self.template.class_names is None and output_shape == (len(class_names or ()),) != (1,):
            self.template.class_names = class_names

    @cached_property
    def net(self) -> Any:
        """A copy of the model with the parameters `theta`."""
        return self.make_model(self.theta)

    def compute_example_loss(self, theta: Sequence[Any], x: Sequence[Any], y: Sequence[Any]) -> Any:
        """One example's loss."""
        return self._compute_loss(*self._run_model(theta, x), y)

    def evaluate_example(self, theta: Sequence[Any], x: Sequence[Any], y: Sequence[Any]) -> Evaluation:
        """One example's loss, with the nodes that a Pass reports."""
        with Recorder(self._replaced_calls, theta[0]) as recorder:
            layers, outputs = self._run_model(theta, x)
            return Evaluation(layers, recorder.nodes, outputs, self._compute_loss(layers, outputs, y))

    def _run_model(self, theta: Sequence[Any], x: Sequence[Any]) -> tuple[list[Any], Any]:
        model = self.factory.bind_parameters(theta)
        return self.evaluator.run_model(model, self._input_format.restore_example(x))

    def _compute_loss(self, layers: list[Any], outputs: Any, y: Sequence[Any]) -> Any:
        return self.evaluator.compute_loss(layers, outputs, self._target_format.restore_example(y))

    def compute_penalty(self, theta: Sequence[Any]) -> Any:
        """The λ term of J."""
        return losses.compute_penalty([theta[k] for k in self.penalized_indices], self.lam, len(self.X))

    @cached_property
    def penalized_indices(self) -> list[int]:
        """The indices in θ of every parameter but the neurons' biases."""
        parts = parameter_tree.walk_model(self.template, lambda part: isinstance(part, Neuron))
        biases = {part.b for _, part in parts if isinstance(part, Neuron)}
        parameters = enumerate(self.factory.parameters)
        return [k for k, x in parameters if x not in biases and k not in self._discarded_indices]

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
