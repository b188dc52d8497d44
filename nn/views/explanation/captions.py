"""What each step of a pass computes, and why, in words. Every view of a pass takes its prose from here."""

from autodiff.formulas.blocks import Caption, Note
from autodiff.formulas.expressions import Call, Formula
from nn.activations import get_activation_name
from nn.equations.symbols import make_symbol
from nn.losses import LOSS_DISPLAY_NAMES, Loss
from nn.network import MLP
from nn.notation import Notation

_ACTIVATION_SENTENCES = {
    "sigmoid": "The sigmoid then squeezes that sum to between 0 and 1",
    "tanh": "Then tanh squeezes that sum to between −1 and 1",
    "relu": "ReLU then keeps that sum if it is positive and makes it 0 if not",
    "linear": "This layer is linear, so it passes that sum on unchanged",
    "custom": "Then the unit applies its own function",
}
_LOSS_SENTENCES = {
    "squared_error": "Squared error squares each output's distance from its target, adds those up and halves "
    "the total.",
    "cross_entropy": "Cross-entropy reads the outputs as probabilities, and is small when they make the "
    "targets likely.",
}
_LOSS_CONVENTIONS = {
    "squared_error": "An example's loss is half the sum of its outputs' squared errors. ",
    "cross_entropy": "An example's loss uses natural logarithms, and is summed over its outputs. ",
}
_MAX_LISTED_LABELS = 12


def describe_network(net: MLP, loss: Loss) -> list[Note]:
    """The network's sizes, activations and loss, and the names of its inputs and outputs."""
    names = map(get_activation_name, net.activations)
    *hidden, output = ("custom" if name == "g" else name for name in names)
    layers = f"{', '.join(hidden if len(set(hidden)) > 1 else hidden[:1])} hidden units, " if hidden else ""
    loss_name = LOSS_DISPLAY_NAMES[loss] if isinstance(loss, str) else "a custom loss"
    biases = "" if net.has_bias else " It has no biases."
    sizes = "-".join(map(str, net.sizes))
    outputs = f"{output} outputs" if net.sizes[-1] > 1 else f"one {output} output"
    notes = [Note(f"A {sizes} network with {layers}{outputs} and {loss_name}.{biases}")]
    notation = Notation.from_network("theta", net)
    for l, role in (1, "input"), (len(net.sizes), "output"):
        if notation.get_unit_label(l, 1) is not None:
            width = net.sizes[l - 1]
            labels = [str(notation.get_unit_label(l, j + 1)) for j in range(min(width, _MAX_LISTED_LABELS))]
            others = f" and {width - len(labels):,} more" if width > len(labels) else ""
            subject = f"Its {role}s are, in order:" if width > 1 else f"Its {role} is"
            notes.append(Note(f"{subject} {', '.join(labels)}{others}."))
    return notes


def describe_indices(notation: Notation) -> Note:
    """How to read a name. This differs between the notations in more than their symbols."""
    has_bias_column = notation.matrix_parts == ("all",)
    bias = " Unit 0 is always 1, and a weight from it is a bias." if has_bias_column else ""
    return Note(notation.entry.index_note + bias)


def describe_example_index(notation: Notation) -> Note:
    """How to read δ[3]."""
    brackets = "square" if notation.entry.example_brackets == "[]" else "round"
    return Note(f"A number in {brackets} brackets after a name says which example is meant.")


class StepCaption(Caption):
    """A caption that is the same for every step of its kind, so a document needs it only once."""


class PassCaptions:
    """The captions of one pass. They use the notation only through its symbols."""

    def __init__(self, net: MLP, loss: Loss, example_count: int, lam: float, notation: Notation) -> None:
        self._net, self._loss, self._example_count, self._lam = net, loss, example_count, lam
        self._notation = notation
        self._z, self._delta, self._J, self._D = map(self._make_symbol, ("z", "delta", "J", "D"))

    def _make_symbol(self, quantity: str) -> Formula:
        return make_symbol(self._notation.get_symbol(quantity))

    def describe_goal(self) -> list[StepCaption]:
        """What a pass is for."""
        x, y = self._make_symbol("x"), self._make_symbol("y")
        count = self._example_count
        batch = f" Each of the {count:,} examples makes both, and their results are averaged."
        return [
            StepCaption(
                t"The network turns the inputs {x} into outputs, which should match the targets {y}. The "
                t"cost {self._J} says how far off they are."
            ),
            StepCaption(
                t"To learn, it needs the gradient {self._D}: for each weight, how fast {self._J} changes "
                t"when that weight does. Backpropagation finds them all in one pass forward, to the outputs, "
                t"and one pass back.{batch if count > 1 else ''}"
            ),
        ]

    def describe_conventions(self) -> Note:
        """The definitions that differ between books, without which a sheet has no single right answer."""
        loss, theta, m, lam = map(self._make_symbol, ("loss", "theta", "m", "lam"))
        delta = Call("=", (self._delta, Call("∂", (loss, self._z))))
        gradient = Call("∂", (self._J, theta))
        gradient = gradient if gradient == self._D else Call("=", (self._D, gradient))
        count = self._example_count
        mean = "the mean of the examples' losses" if count > 1 else "the loss"
        biases = ", without the biases" if self._net.has_bias else ""
        return Note(
            _LOSS_CONVENTIONS.get(self._loss, "") if isinstance(self._loss, str) else "",
            t"The cost {self._J} is {mean}",
            t" plus {lam / (2 * m)} times the sum of the squared weights{biases}" if self._lam else "",
            t". A unit's error is {delta}, where {self._z} is its weighted sum, and a weight's gradient is "
            t"{gradient}.",
            t" {self._make_symbol('Delta')} is the examples' total of {Call('∂', (loss, theta))}."
            if count > 1
            else "",
        )

    def describe_weighted_sum(self) -> StepCaption:
        """Forward, into a unit."""
        bias = " with its bias" if self._net.has_bias else ""
        return StepCaption(
            t"A unit multiplies each number of the layer before by a weight, and adds them up{bias}. That is "
            t"its weighted sum, {self._z}."
        )

    def describe_activation(self, l: int) -> StepCaption:
        """Forward, out of a unit of layer l."""
        g = self._net.activations[l - 2]
        if g == "softmax":
            return StepCaption(
                "Softmax turns the sums into probabilities. It makes each positive with exp and divides by "
                "their total S, so the outputs add up to 1."
            )
        sentence = _ACTIVATION_SENTENCES[g if isinstance(g, str) else "custom"]
        output = "one of the network's outputs" if self._net.sizes[-1] > 1 else "the network's output"
        result = output if l == len(self._net.sizes) else "what the next layer receives"
        return StepCaption(f"{sentence}. The result is {result}.")

    def describe_loss(self) -> StepCaption:
        """From the outputs to one number."""
        rule = _LOSS_SENTENCES[self._loss] if isinstance(self._loss, str) else "This network has its own."
        return StepCaption(
            f"The loss is one number for how far an example's outputs are from its targets. {rule}"
        )

    def describe_cost(self) -> StepCaption:
        """From the losses to J."""
        count = self._example_count
        mean = f"the mean of the losses of all {count:,} examples" if count > 1 else "this one loss"
        penalty = ", plus a penalty on large weights whose strength is λ" if self._lam else ""
        return StepCaption(t"The cost {self._J}, which training makes smaller, is {mean}{penalty}.")

    def describe_delta(self, l: int) -> StepCaption:
        """Backward, to a unit of layer l."""
        z, output = self._z, self._net.activations[-1]
        meaning = t"A unit's error {self._delta} is how fast the loss changes when its sum {z} does. "
        if l < len(self._net.sizes):
            return StepCaption(
                meaning,
                t"A hidden unit reaches the loss only through the next layer. So each error there comes "
                t"back, multiplied by the weight between them. Their total is then multiplied by the slope "
                t"of this unit's activation: how much of a change in {z} gets through.",
            )
        if output == "softmax":
            return StepCaption(
                meaning,
                t"With softmax, one sum moves every output, so the chain rule has a term for each: how the "
                t"loss changes with that output, times how that output changes with {z}.",
            )
        return StepCaption(
            meaning,
            "By the chain rule, that is how the loss changes with the output, times the activation's slope.",
            " For squared error, the first is output minus target." if self._loss == "squared_error" else "",
            " A linear unit's slope is 1." if output == "linear" else "",
        )

    def describe_repeated_cancellation(self) -> StepCaption:
        """Backward, to a further output under cross-entropy."""
        return StepCaption(
            t"The chain rule simplifies just as it did for the first output: this unit's error {self._delta} "
            t"is its output minus its target."
        )

    def describe_accumulation(self) -> StepCaption:
        """From each example's δ to Δ."""
        return StepCaption(
            t"Each example contributes a term to a weight: the error {self._delta} of the unit that the "
            t"weight feeds, times the weight's input. {self._make_symbol('Delta')} is their total."
        )

    def describe_gradient(self) -> StepCaption:
        """From δ, or from Δ, to D."""
        has_bias, m, delta = self._net.has_bias, self._make_symbol("m"), self._delta
        exception = ", except for a bias" if has_bias else ""
        penalty = t" The penalty adds {self._make_symbol('lam') / m} times the weight{exception}."
        if self._example_count > 1:
            rule = (
                t"{self._J} is a mean over the examples, so a weight's gradient {self._D} is that total "
                t"divided by {m}."
            )
        else:
            rule = (
                t"A change in a weight changes the sum {self._z} by that much times the weight's input, and "
                t"{delta} says what that does to the loss. So the weight's gradient {self._D} is {delta} "
                t"times its input.{' A bias has input 1.' if has_bias else ''}"
            )
        return StepCaption(rule, penalty if self._lam else "")

    def describe_update(self) -> StepCaption:
        """What D is for."""
        step = self._make_symbol("theta") - self._make_symbol("lr") * self._D
        return StepCaption(
            t"Where the gradient is positive, raising the weight raises {self._J}; where it is negative, "
            t"raising it lowers {self._J}. So gradient descent moves each weight a little the other way, to "
            t"{step} for a small learning rate {self._make_symbol('lr')}."
        )
