"""What each step of a pass computes, and why, in words. Every view of a pass takes its prose from here."""

import re
from collections.abc import Callable

from autodiff.formulas.blocks import Caption, Note
from autodiff.formulas.expressions import Call, Formula
from nn.activations import get_activation_name
from nn.backpropagation import Pass
from nn.equations.symbols import make_symbol
from nn.losses import LOSS_DISPLAY_NAMES, Loss
from nn.network import MLP
from nn.notation import Notation

# The caption of each topic, a phrase to a line. A phrase after [tags] is used only where all of them hold.
_CAPTIONS = {
    "goal": """
        The network turns the inputs {x} into outputs, which should match the targets {y}. The cost {J} says
        how far off they are. To learn, it needs the gradient {D}: for each weight, how fast {J} changes when
        that weight does. Backpropagation finds them all in one pass forward, to the outputs, and one back.
        [batch] Each of the examples makes both passes, and their results are averaged.""",
    "conventions": """
        [squared_error] An example's loss is half the sum of its outputs' squared errors.
        [cross_entropy] An example's loss uses natural logarithms, and is summed over its outputs.
        [single] The cost {J} is the loss.
        [batch] The cost {J} is the mean of the examples' losses.
        [penalty] It also has a penalty: {lam_over_2m} times the sum of the squared weights.
        [penalty bias] The biases are not part of that sum.
        A unit's error is {delta_definition}, where {z} is its weighted sum. A weight's gradient is
        {D_definition}.
        [batch] {Delta} is the examples' total of {example_gradient}.""",
    "z": """
        A unit multiplies each number of the layer before by a weight, and adds them up.
        [bias] It also adds its bias.
        That is its weighted sum, {z}.""",
    "a": """
        [sigmoid] The sigmoid then squeezes that sum to between 0 and 1.
        [tanh] Then tanh squeezes that sum to between −1 and 1.
        [relu] ReLU then keeps that sum if it is positive and makes it 0 if not.
        [linear] This layer is linear, so it passes that sum on unchanged.
        [custom_activation] Then the unit applies its own function.
        [softmax] Softmax turns the sums into probabilities, which add up to 1: it makes each positive
        [softmax] with exp and divides by their total S.
        [hidden] The result is what the next layer receives.
        [output elementwise] The result is an output of the network.""",
    "losses": """
        The loss is one number for how far an example's outputs are from its targets.
        [squared_error] Squared error squares each output's distance from its target, adds those up and
        [squared_error] halves the total.
        [cross_entropy] Cross-entropy reads the outputs as probabilities, and is small when they make the
        [cross_entropy] targets likely.""",
    "J": """
        [single] The cost {J}, which training makes smaller, is this one loss.
        [batch] The cost {J}, which training makes smaller, is the mean of the losses of all {m} examples.
        [penalty] It also has a penalty on large weights, whose strength is {lam}.""",
    "delta": """
        A unit's error {delta} is how fast the loss changes when its sum {z} does.
        [hidden] A hidden unit reaches the loss only through the next layer. So each error there comes back,
        [hidden] multiplied by the weight between them. Their total is then multiplied by the slope of this
        [hidden] unit's activation: how much of a change in {z} gets through.
        [softmax] With softmax, one sum moves every output, so the chain rule has a term for each: how the
        [softmax] loss changes with that output, times how that output changes with {z}.
        [output elementwise] By the chain rule, that is how the loss changes with the output, times the
        [output elementwise] activation's slope.
        [output elementwise squared_error] For squared error, the first is output minus target.
        [output linear] A linear unit's slope is 1.""",
    "repeated cancellation": """
        The chain rule simplifies just as it did for the first output: this unit's error {delta} is its
        output minus its target.""",
    "Delta": """
        Each example contributes a term to a weight: the error {delta} of the unit that the weight feeds,
        times the weight's input. {Delta} is their total.""",
    "D": """
        [batch] {J} is a mean over the examples, so a weight's gradient {D} is that total divided by {m}.
        [single] A change in a weight changes the sum {z} by that much times the weight's input, and {delta}
        [single] says what that does to the loss. So the weight's gradient {D} is {delta} times its input.
        [single bias] A bias has input 1.
        [penalty] The penalty adds {lam_over_m} times the weight.
        [penalty bias] A bias has no penalty.""",
    "theta": """
        Where the gradient is positive, raising the weight raises {J}; where it is negative, raising it lowers
        {J}. So gradient descent moves each weight a little the other way, to {update} for a small learning
        rate {lr}.""",
}
_QUANTITIES = ("x", "y", "z", "delta", "theta", "Delta", "D", "loss", "J", "m", "lam", "lr")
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

    def __init__(self, p: Pass, notation: Notation) -> None:
        self._activations = dict(enumerate(p.net.activations, 2))
        self._tags = {str(p.loss), "batch" if p.m > 1 else "single"}
        self._tags |= {tag for tag, is_set in (("bias", p.net.has_bias), ("penalty", p.lam)) if is_set}
        symbols = {name: make_symbol(notation.get_symbol(name)) for name in _QUANTITIES}
        gradient = Call("∂", (symbols["J"], symbols["theta"]))
        self._formulas = symbols | {
            "lam_over_m": symbols["lam"] / symbols["m"],
            "lam_over_2m": symbols["lam"] / (2 * symbols["m"]),
            "delta_definition": Call("=", (symbols["delta"], Call("∂", (symbols["loss"], symbols["z"])))),
            "D_definition": gradient if gradient == symbols["D"] else Call("=", (symbols["D"], gradient)),
            "example_gradient": Call("∂", (symbols["loss"], symbols["theta"])),
            "update": symbols["theta"] - symbols["lr"] * symbols["D"],
        }

    def describe_step(self, topic: str, l: int = 0) -> StepCaption:
        """The caption of a topic, which is usually the quantity that is computed. l is a unit's layer."""
        tags = self._tags | {"hidden" if l + 1 in self._activations else "output"}
        g = self._activations.get(l)
        tags |= {g} if g == "softmax" else {"elementwise", g if isinstance(g, str) else "custom_activation"}
        phrases = re.findall(r"\n +(?:\[(.*?)\] )?(.*)", _CAPTIONS[topic])
        text = " ".join(phrase for required_tags, phrase in phrases if tags >= set(required_tags.split()))
        return StepCaption(*fill_template(text, self._formulas.__getitem__))


def fill_template(text: str, get_formula: Callable[[str], Formula]) -> list[str | Formula]:
    """The parts of `text`, with `get_formula(name)` for each {name}."""
    return [get_formula(part) if k % 2 else part for k, part in enumerate(re.split(r"\{(\w+)\}", text))]
