"""Neurons, layers and networks, built from Values. Calling one is its forward pass.

The base classes add the rest: `parameters`, the weights as matrices, other constructors and files.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import autodiff
from autodiff import Value
from nn._internal.arguments import initialize_weights, resolve_activation, resolve_layers
from nn._internal.examples import validate_example
from nn._internal.frames import align_features
from nn._internal.network_protocols import LayerProtocols, MLPProtocols, NeuronProtocols
from nn.activations import Activation, apply_activation


class Neuron(NeuronProtocols):
    """One unit: z = b + w·x, then a = g(z). `weights` are the Values [b, *w], and random by default."""

    def __init__(
        self,
        n_in: int,
        activation: Activation = "sigmoid",
        *,
        seed: Any = None,
        bias: bool = True,
        weights: Sequence[Value] | None = None,
    ) -> None:
        [row] = initialize_weights([n_in, 1], bias, weights, seed)
        self.b = row[0] if bias else None
        self.w = row[1:] if bias else row
        self._activation = resolve_activation(activation)

    def compute_weighted_sum(self, x: Sequence[Any]) -> Any:
        """z, as one node of the graph. The bias is the weight of an input that is always 1."""
        if self.b is None:
            return autodiff.dot(self.w, x)
        return autodiff.dot((self.b, *self.w), (1.0, *x))

    def __call__(self, x: Any) -> Value:
        x = validate_example(x, len(self.w), self.feature_names)
        z = self.compute_weighted_sum(x)
        return apply_activation(self._activation, [z])[0]

    def list_weights(self) -> list[Value]:
        """Its row of Θ."""
        return [*self.w] if self.b is None else [self.b, *self.w]


class Layer(LayerProtocols):
    """Neurons that all read the same inputs. Neuron j holds row j of Θ; `weights` is Θ column by column."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        activation: Activation = "sigmoid",
        *,
        seed: Any = None,
        bias: bool = True,
        weights: Sequence[Value] | None = None,
    ) -> None:
        [theta] = initialize_weights([n_in, n_out], bias, weights, seed)
        self._activation = resolve_activation(activation, allows_softmax=True)
        g = "linear" if self._activation == "softmax" else self._activation  # softmax needs the whole layer
        self.neurons = [Neuron(n_in, g, bias=bias, weights=theta[j::n_out]) for j in range(n_out)]

    def forward(self, x: Any) -> tuple[list[Value], list[Value]]:
        """The layer's z and a for one example."""
        x = validate_example(x, len(self.neurons[0].w), self.feature_names)
        z = [neuron.compute_weighted_sum(x) for neuron in self.neurons]
        return z, apply_activation(self._activation, z)

    def __call__(self, x: Any) -> list[Value]:
        return self.forward(x)[1]

    def list_weights(self) -> list[Value]:
        """Θ column by column, so the biases come first."""
        rows = [neuron.list_weights() for neuron in self.neurons]
        return list(chain.from_iterable(zip(*rows)))


class MLP(MLPProtocols):
    """Layers in a chain. `sizes` counts the units of each, the input layer first.

    `activation` is for the hidden layers (or a list, one for each) and `output` for the last: "sigmoid",
    "tanh", "relu", "linear" or a function of a Value, and for `output` also "softmax". Unless `weights` gives
    the Values, in the order of `list_weights`, they start uniform in [−ε, ε]: `init` is ε or one ε a layer,
    by default √6/√(inputs + outputs). With `bias=False` there are no biases, and column 0 of each Θ is zero.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation | Sequence[Activation] = "sigmoid",
        output: Activation = "sigmoid",
        init: float | Sequence[float] | None = None,
        seed: Any = None,
        *,
        bias: bool = True,
        weights: Sequence[Value] | None = None,
    ) -> None:
        sizes, activations = resolve_layers(sizes, activation, output, bias)
        thetas = initialize_weights(sizes, bias, weights, seed, init)
        self.layers = [
            Layer(n_in, n_out, g, bias=bias, weights=theta)
            for n_in, n_out, g, theta in zip(sizes, sizes[1:], activations, thetas)
        ]

    def forward(self, x: Any) -> list[tuple[list[Value], list[Value]]]:
        """z and a of each layer after the input, for one example."""
        layer_nodes = []
        a = align_features(x, self.feature_names)  # a⁽¹⁾ = x
        for layer in self.layers:
            z, a = layer.forward(a)
            layer_nodes.append((z, a))
        return layer_nodes

    def __call__(self, x: Any) -> list[Value]:
        return self.forward(x)[-1][1]

    def list_weights(self) -> list[Value]:
        """Θ⁽¹⁾ column by column, then Θ⁽²⁾, and so on. A tied weight appears once for each use."""
        weights = []
        for layer in self.layers:
            weights += layer.list_weights()
        return weights
