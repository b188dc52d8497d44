"""The text of a derivation. It is written in the Θ notation's quantities, and then translated."""

from collections.abc import Iterator
from string.templatelib import Template

from autodiff import OPS, exp
from autodiff.chain_rule import MAX_READABLE_SIZE
from autodiff.formatting import format_count
from autodiff.formulas.blocks import Block, Heading, Identity, InlineText, Note
from autodiff.formulas.expressions import Call, Formula, Number, Symbol, Text
from autodiff.formulas.matrices import format_shape, infer_shape
from nn.equations import rules
from nn.equations.example import derive_softmax_partial
from nn.equations.symbols import COST, LAM, LOSS, LR, M, Quantity, get_g_layer, make_sum
from nn.views.derivation.functions import NetworkFormulas, TracedFunction, reindex_units
from nn.views.explanation.captions import fill_template
from nn.views.explanation.matrix_forms import MAX_WORKED_UNITS, describe_matrices

_J, _K = Symbol("j"), Symbol("k")
_ELEMENTWISE = "where ⊙ multiplies entry by entry"


def build_sections(network: NetworkFormulas) -> list[list[Block]]:
    """The forward pass and the cost; the output's δ; the hidden δ; the gradient and the update."""
    sections = [
        [*_generate_forward_pass(network), *_generate_cost(network)],
        [*_generate_output_delta(network)],
        [*_generate_hidden_deltas(network)],
        [*_generate_weight_gradient(network), *_generate_cost_gradient(network)],
    ]
    return [[_translate_block(network, block) for block in section] for section in sections]


def _translate_block(network: NetworkFormulas, block: Block) -> Block:
    """The block in the notation. An equation gets the shapes of its matrix product, if it has one."""
    if isinstance(block, InlineText):
        return type(block)(*(x if isinstance(x, str) else network.translate_formula(x) for x in block.parts))
    assert isinstance(block, Identity)
    left, *forms = network.translate_equation(block.left, *block.forms)
    for product in forms[-1].walk():
        if isinstance(product, Call) and product.head == "@":
            first, second, result = (format_shape(infer_shape(x)) for x in (*product.args, product))
            return Identity(left, tuple(forms), Text(f"({first})({second})→{result}"))
    return Identity(left, tuple(forms))


def _make_identity(left: Formula, *forms: Formula) -> Identity:
    return Identity(left, forms)


def _generate_forward_pass(network: NetworkFormulas) -> Iterator[Block]:
    """z and a of each layer."""
    notation, g = network.notation, Quantity("g", get_g_layer(network.activation_kinds, "l"))
    layout = "form a column vector."
    if notation.entry.is_batched:
        layout = "form a matrix with a column for each example, and a subscripted one belongs to one example."
    yield Heading("1. The forward pass and the cost")
    yield Note(
        t"A layer takes weighted sums of the layer before, and applies its activation {g} to them. Its "
        t"values {layout} ",
        *describe_matrices(notation).parts,
        " The shapes of each matrix product are on the right.",
    )
    if notation.get_name("a", 1) != notation.get_name("x", 1):
        yield _make_identity(Quantity("a", 1), Quantity("x", 1))
    for l, activation in network.activations.items():
        z = Quantity("z", l)
        g_l = Quantity("g", get_g_layer(network.activation_kinds, l))
        value = _select_readable(activation.value) or Call("call", (g_l, z))
        yield _make_identity(z, rules.make_weighted_sum(l, notation))
        yield _make_identity(Quantity("a", l), reindex_units(value, None))
    if network.output == "softmax":
        a_j, z_j, z_k = (Quantity(name, network.L, j=j) for name, j in (("a", "j"), ("z", "j"), ("z", "k")))
        yield Note("Softmax makes each sum positive and divides by the total, so its outputs add up to 1:")
        yield _make_identity(a_j, exp(z_j) / make_sum(exp(z_k), Symbol("k")))


def _generate_cost(network: NetworkFormulas) -> Iterator[Block]:
    """The loss, and J."""
    notation, y = network.notation, Quantity("y")
    if loss := _select_readable(network.loss.value):
        yield Note(t"The loss of one example compares its outputs with its targets {y}:")
        yield _make_identity(LOSS, loss)
    else:
        yield _describe_missing_formula("The loss of one example", network.loss)
    if network.loss_kind == "cross_entropy":
        yield Note("Code should compute the same loss from the sums, so that it never takes the log of 0:")
        yield _make_identity(LOSS, network.make_loss_in_z())
    weights, theta = Quantity("theta", None, "weights"), Quantity("theta")
    biases = t" The biases are not penalised." if notation.has_bias else t""
    if notation.matrix_parts == ("all",):
        biases = t" The biases are not penalised, and {weights} is {theta} without their column."
    yield Note(
        t"The cost is the mean loss of {M} examples, plus a penalty of strength {LAM} on large weights. "
        t"{Call('norm²', (theta,))} is the sum of the squares of a matrix's entries.",
        biases,
    )
    yield _make_identity(COST, rules.make_cost(network.L))


def _generate_output_delta(network: NetworkFormulas) -> Iterator[Block]:
    """The definition of δ, and δ⁽ᴸ⁾."""
    z = Quantity("z")
    yield Heading("2. The error of the output layer")
    yield Note(
        t"Every weight acts on the loss through one weighted sum {z}. So we first find how fast one "
        t"example's loss changes with each sum, and call that the unit's error:"
    )
    yield _make_identity(Quantity("delta"), _make_derivative(LOSS, z))
    yield from (_generate_softmax_delta if network.output == "softmax" else _generate_unit_delta)(network)
    yield _make_identity(Quantity("delta", network.L), network.make_delta(network.L))


def _generate_unit_delta(network: NetworkFormulas) -> Iterator[Block]:
    """For an activation that acts on each unit alone."""
    a, y, z, delta = (Quantity(name, network.L, j="j") for name in ("a", "y", "z", "delta"))
    gradient = rules.make_loss_gradient(network.L, "j")
    is_cross_entropy = network.loss_kind == "cross_entropy"
    yield Note(t"An output's sum {z} reaches the loss only through {a}, so the chain rule has one term:")
    partial, is_linear = _make_derivative(a, z), network.output == "linear"  # then this layer has no g
    factors = [partial] if is_linear else [partial, network.make_g_prime(network.L, "j")]
    yield _make_identity(delta, *(gradient * factor for factor in factors))
    yield Note("The two factors are the derivatives of the loss and of the activation:")
    yield from _generate_loss_gradient(network, "j", *([(a - y) / (a * (1 - a))] if is_cross_entropy else []))
    yield _make_identity(partial, Number(1.0)) if is_linear else _derive_g_prime(network, network.L, "j")
    if is_cross_entropy:
        yield Note("The second cancels the denominator of the first. So for the whole layer:")
    else:
        yield Note("So for the whole layer:" if is_linear else f"So for the whole layer, {_ELEMENTWISE}:")


def _generate_softmax_delta(network: NetworkFormulas) -> Iterator[Block]:
    L = network.L
    a_j, y_j, z_j, delta_j = (Quantity(name, L, j="j") for name in ("a", "y", "z", "delta"))
    a, a_k, y_k = Quantity("a", L), Quantity("a", L, j="k"), Quantity("y", L, j="k")
    partial = _make_derivative(a_k, z_j)
    cases = Call("=", (_K, _J)), derive_softmax_partial(a_j, None), derive_softmax_partial(a_k, a_j)
    yield Note(t"With softmax, the sum {z_j} moves every output, so the chain rule has a term for each:")
    yield _make_identity(delta_j, make_sum(rules.make_loss_gradient(L, "k") * partial, _K))
    yield Note("The two factors are the derivatives of the loss and of softmax:")
    yield from _generate_loss_gradient(network, "k")
    yield _make_identity(partial, Call(OPS["where"], cases))
    jacobian = t"For one example, softmax's derivatives form its Jacobian, {Call('diag', (a,)) - a @ a.T}. "
    if network.loss_kind != "cross_entropy":
        yield Note(jacobian, f"Multiplied out for the whole layer, {_ELEMENTWISE}:")
        return
    yield Note(jacobian, t"In each term, {a_k} cancels between the two factors:")
    by_case = -y_j * (1 - a_j) + make_sum(y_k * a_j, Call("≠", (_K, _J)))
    yield _make_identity(delta_j, by_case, -y_j + a_j * make_sum(y_k, _K))
    yield Note("The targets add up to 1. So for the whole layer:")


def _generate_loss_gradient(network: NetworkFormulas, index: str, *forms: Formula) -> Iterator[Block]:
    """∂loss/∂a of the output with that index, or of each output if they differ, and then `forms`."""
    loss = network.loss
    derivatives = loss.derivatives
    if not 0 < len(derivatives) <= MAX_WORKED_UNITS or not all(map(_select_readable, derivatives.values())):
        yield _describe_missing_formula("The derivative of the loss", loss)
        return
    for j, derivative in derivatives.items():
        left = rules.make_loss_gradient(network.L, index if j == "j" else j)
        yield _make_identity(left, reindex_units(derivative, index), *forms)


def _derive_g_prime(network: NetworkFormulas, l: int, index: str | None) -> Block:
    activation = network.activations[l]
    if derivative := _select_readable(activation.derivatives.get("j")):
        return _make_identity(network.make_g_prime(l, index), reindex_units(derivative, index))
    subject = f"The activation's derivative in {network.notation.get_layer_title(l)}"
    return _describe_missing_formula(subject, activation)


def _generate_hidden_deltas(network: NetworkFormulas) -> Iterator[Block]:
    """The chain rule for one unit of the last hidden layer, and then every hidden δ as a matrix product."""
    yield Heading("3. The error of a hidden layer")
    if network.L == 2:
        yield Note("This network has no hidden layer, so there is no further error to find.")
        return
    l = network.L - 1
    a, z, delta = (Quantity(name, l, j="j") for name in ("a", "z", "delta"))
    next_z, next_delta = Quantity("z", l + 1, j="k"), Quantity("delta", l + 1, j="k")
    weight = Quantity("theta", l, j="k", i="j")
    yield Note(
        t"Unit {_J} of {network.notation.get_layer_title(l)} reaches the loss only through the next layer, "
        t"which has {format_count(network.sizes[l], 'unit')}. The chain rule adds a term for each:"
    )
    path = _make_derivative(LOSS, next_z) * _make_derivative(next_z, a) * _make_derivative(a, z)
    yield _make_identity(delta, make_sum(path, _K))
    yield Note(
        t"The first factor is {next_delta}, by definition. The only term of {next_z} that contains {a} is "
        t"{weight * a}, so the second factor is that weight. The third is the same in every term:"
    )
    yield _make_identity(delta, make_sum(weight * next_delta, _K) * network.make_g_prime(l, "j"))
    yield _describe_transpose(network, l)
    hidden_layers = range(l, 1, -1)
    for hidden in hidden_layers:
        yield _make_identity(Quantity("delta", hidden), network.make_delta(hidden))
    if sentences := _describe_shapes(network, hidden_layers):
        yield Note(*sentences)
    yield Note("The derivative of each activation needs only numbers from the forward pass:")
    yield from (_derive_g_prime(network, hidden, None) for hidden in hidden_layers)


def _make_stored_matrix(network: NetworkFormulas, l: int) -> Formula:
    """The weights from layer l, in the orientation that the notation stores."""
    weights = Quantity("theta", l, "weights")
    return weights.T if network.notation.entry.is_transposed else weights


def _describe_transpose(network: NetworkFormulas, l: int) -> Note:
    notation, matrix = network.notation, _make_stored_matrix(network, l)
    if notation.entry.is_transposed:
        reason = (
            t"This sum runs over the weight's second index, along a row of {matrix}, so it is a product with "
            t"{matrix} itself. It was the forward pass that summed down a column, and so had the transpose."
        )
    else:
        reason = (
            t"The forward pass summed along a row of the matrix. This sum runs over the weight's first "
            t"index, down a column, so it is a product with the transpose."
        )
    if notation.matrix_parts == ("all",):
        reason += t" The constant 1 has no error, so the column of biases takes no part."
    layers = "each hidden layer in turn" if network.L > 3 else "the whole layer"
    return Note(reason, f" For {layers}, {_ELEMENTWISE}:")


def _describe_shapes(network: NetworkFormulas, layers: range) -> list[Template]:
    """Why the other orientation does not fit, and that a square matrix has no such safeguard."""
    sizes, sentences = network.sizes, list[Template]()
    if l := next((l for l in layers if sizes[l] != sizes[l - 1]), None):
        rows, columns = sizes[l - 1], sizes[l]
        sentences.append(
            t"The shapes force this choice. To turn the {format_count(columns, 'row')} of "
            t"{Quantity('delta', l + 1)} into the {rows:,} of {Quantity('delta', l)}, the matrix must be "
            t"{rows}×{columns}. The other way round it is {columns}×{rows}, and the product does not exist."
        )
    if l := next((l for l in layers if sizes[l] == sizes[l - 1] > 1), None):
        sentences.append(
            t"{' But since' if sentences else 'Since'} {_make_stored_matrix(network, l)} is square, its "
            t"product exists either way round, and the wrong way silently gives wrong numbers. There, only "
            t"the indices decide."
        )
    return sentences


def _generate_weight_gradient(network: NetworkFormulas) -> Iterator[Block]:
    """∂loss/∂Θ of the last matrix: for one weight, and then for all."""
    l, notation = network.L - 1, network.notation
    weight, bias = Quantity("theta", l, j="j", i="i"), Quantity("theta", l, j="j", i=0)
    z, delta, a = Quantity("z", l + 1, j="j"), Quantity("delta", l + 1, j="j"), Quantity("a", l, j="i")
    yield Heading("4. The gradient and the update")
    yield Note(
        t"The weight {weight} appears only in the sum {z}, where it multiplies {a}.",
        " A bias multiplies 1." if notation.has_bias else "",
    )
    chain = _make_derivative(LOSS, z) * _make_derivative(z, weight)
    yield _make_identity(_make_derivative(LOSS, weight), chain, delta * a)
    if notation.has_bias:
        yield _make_identity(_make_derivative(LOSS, bias), delta)
    part = notation.matrix_parts[0]
    gradient = _make_derivative(LOSS, Quantity("theta", l, part))
    text = "For all pairs of units at once, that is an outer product, with the shape of the weight matrix"
    if notation.entry.is_batched:
        text += ". With a column for each example, one matrix product adds up all their outer products"
        gradient = make_sum(gradient)
    yield Note(f"{text}:")
    yield _make_identity(gradient, rules.make_example_gradient(l, part))


def _generate_cost_gradient(network: NetworkFormulas) -> Iterator[Block]:
    """Δ and D of every layer, and the update."""
    notation = network.notation
    arrays = [(l, part) for l in range(network.L - 1, 0, -1) for part in notation.matrix_parts]
    if not notation.entry.is_batched:
        yield Note("The same holds in every layer. Added up over the examples:")
        for l, part in arrays:
            rule = rules.make_summed_gradient(l, part, notation)
            yield _make_identity(Quantity("Delta", l, part), rule)
    yield Note(
        t"The cost is a mean, so its gradient divides that sum by {M}. The derivative of the penalty adds "
        t"{LAM / M} times each weight",
        ", and nothing for a bias:" if notation.has_bias else ":",
    )
    for l, part in arrays:
        yield _make_identity(Quantity("D", l, part), rules.make_cost_gradient(l, part, notation))
    yield Note(*fill_template(notation.entry.scaling_note, Quantity))
    yield Note(
        t"Last, gradient descent moves each layer's weights against their gradient, with learning rate {LR}:"
    )
    # Where each matrix has its own letter, a bare W would mean only the first.
    updates = arrays if notation.entry.matrix_letters else [(None, part) for part in notation.matrix_parts]
    for layer, part in updates:
        updated = Call("new", (Quantity("theta", layer, part),))
        yield _make_identity(updated, rules.make_update(layer, part))


def _make_derivative(numerator: Formula, denominator: Formula) -> Formula:
    """∂numerator/∂denominator."""
    return Call("∂", (numerator, denominator))


def _select_readable(formula: Formula | None) -> Formula | None:
    """The formula, unless it is too long to print."""
    return formula if formula and formula.size <= MAX_READABLE_SIZE else None


def _describe_missing_formula(subject: str, function: TracedFunction) -> Note:
    """Why a function or its derivative is not written out."""
    return Note(f"{subject} is left as a symbol, because {function.failure or 'it is too long to read'}.")
