"""The two ways to read a model's result: as z and a by layer, or as whatever its `__call__` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autodiff import Value
from nn import losses
from nn._internal import examples, model_losses, validation
from nn._internal.examples import ExampleFormat, Examples
from nn._internal.outputs import normalize_outputs
from nn.activations import Activation

COLUMN_HINT = "For one input to each example, pass a column: np.reshape(X, (-1, 1))"


@dataclass
class ModuleEvaluator:
    """The forward pass, the targets and the loss of any Module."""

    loss: losses.Loss
    output: Activation
    output_shape: Any  # None if the outputs form no array

    def read_targets(self, Y: Any, inputs: Examples, class_names: Sequence[str] | None) -> Examples:
        """Y as rows that suit the loss."""
        targets = examples.read_targets(Y, inputs, class_names)
        if inputs.is_flat and self.output_shape == (1,) and targets.rows.size == inputs.rows.size > 1:
            raise ValueError(
                f"X is flat, so it is one example, but Y has {targets.rows.size} targets and the model has "
                f"one output. {COLUMN_HINT}"
            )
        if callable(self.loss):
            return targets
        rows = targets.rows.astype(float)
        if self.output_shape:
            model_losses.validate_loss_targets(rows, self.loss, self.output, self.output_shape)
        return Examples(rows, ExampleFormat(rows.shape[1:]), inputs.is_flat)

    def run_model(self, model: Any, x: Any) -> tuple[list[Any], Any]:
        """z and a of each reported layer, and the outputs."""
        return [], normalize_outputs(model(x))

    def compute_loss(self, layer_nodes: list[Any], outputs: Any, y: Any) -> Any:
        """The loss of a result of `run_model`."""
        return model_losses.compute_model_loss(self.loss, self.output, outputs, y)

    def list_layers(self, model: Any) -> list[Any]:
        """The Layers whose z, a and Θ a pass reports."""
        return []

    def convert_inputs(self, row: list[float]) -> list[Any]:
        """The inputs of one example's graph. A Module may index with them, so they stay plain numbers."""
        return row


@dataclass
class LayerEvaluator(ModuleEvaluator):
    """The same for an MLP whose `forward` gives each layer's z and a."""

    is_output_recorded: bool = False

    def read_targets(self, Y: Any, inputs: Examples, class_names: Sequence[str] | None) -> Examples:
        width = None if callable(self.loss) else self.output_shape[0]
        rows = validation.validate_targets(Y, width, len(inputs.rows), class_names)
        if self.loss == "cross_entropy":
            validation.validate_probabilities(rows.astype(float), width if self.output == "softmax" else None)
        return Examples(rows, ExampleFormat(rows.shape[1:]), inputs.is_flat)

    def run_model(self, model: Any, x: Any) -> tuple[list[Any], Any]:
        layer_nodes = model.forward(x)
        return layer_nodes, layer_nodes[-1][1]

    def compute_loss(self, layer_nodes: list[Any], outputs: Any, y: Any) -> Any:
        if self.is_output_recorded:  # the loss must pass through it, or its gradient would read 0
            return super().compute_loss(layer_nodes, outputs, y)
        return losses.compute_example_loss(self.loss, self.output, layer_nodes[-1][0], outputs, y)

    def list_layers(self, model: Any) -> list[Any]:
        return list(model.layers)

    def convert_inputs(self, row: list[float]) -> list[Any]:
        return list(map(Value, row))
