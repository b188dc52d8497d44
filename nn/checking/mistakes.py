"""The mistakes that people make in backpropagation: each in words, and as a wrong and a right formula."""

from typing import NamedTuple

from autodiff.formulas.expressions import Call, Formula, Symbol, Text
from nn.checking.replay import MistakeVariant
from nn.equations.symbols import (
    COST,
    LAM,
    LOSS,
    M,
    Quantity,
    equate,
    format_formula,
    make_g_prime,
    make_slice,
    make_sum,
)
from nn.notation import Notation


class Mistake(NamedTuple):
    """A known mistake. `summary` is a clause, and the formulas are translated into the reader's notation."""

    summary: str
    wrong: Formula
    right: Formula


_THETA, _DELTA, _D = map(Quantity, ("theta", "Delta", "D"))
_BIASES, _DELTA_BIASES, _D_BIASES = (Quantity(name, part="biases") for name in ("theta", "Delta", "D"))
_theta, _z, _a, _delta = (Quantity(name, "l") for name in ("theta", "z", "a", "delta"))
_next_delta, _y = Quantity("delta", "l+1"), Quantity("y")
_output_z, _output_a, _output_delta = (Quantity(name, "L") for name in ("z", "a", "delta"))
_path = Quantity("theta", "l", j="i", i="j") * Quantity("delta", "l+1", j="i")
_unit_delta, _unit_derivative = Quantity("delta", "l", j="j"), make_g_prime(Quantity("z", "l", j="j"))
_weighted_sum = Quantity("theta", "l", "weights") @ _a
_squares, _errors = make_sum(_THETA**2, Text("")), make_sum((_output_a - _y) ** 2, Text(""))
_weight_squares = make_sum(Quantity("theta", part="weights") ** 2, Text(""))

_HIDDEN_RULE = equate(_delta, _theta.T @ _next_delta * make_g_prime(_z))
_OUTPUT_RULE = equate(_output_delta, _output_a - _y)
_OUTPUT_RULE_WITH_DERIVATIVE = equate(_output_delta, (_output_a - _y) * make_g_prime(_output_z))
_GRADIENT_RULE = equate(_D, _DELTA / M + LAM / M * _THETA)
_COST_RULE = equate(COST, 1 / M * make_sum(LOSS) + LAM / (2 * M) * _squares)
_BY_ROW, _BY_COLUMN = Text('D.ravel(order="C")'), Text('D.ravel(order="F")')

MISTAKES = {
    "transposed_theta": Mistake(
        "δ goes back through the weights the wrong way round",
        equate(_delta, _theta @ _next_delta * make_g_prime(_z)),
        _HIDDEN_RULE,
    ),
    "missing_slope": Mistake(
        "the activation's derivative is missing", equate(_delta, _theta.T @ _next_delta), _HIDDEN_RULE
    ),
    "slope_of_activation": Mistake(
        "the derivative is taken at the unit's output, which has been through the activation already",
        equate(_delta, _theta.T @ _next_delta * make_g_prime(_a)),
        _HIDDEN_RULE,
    ),
    "extra_output_slope": Mistake(
        "the output's δ is multiplied by a derivative that does not belong there",
        _OUTPUT_RULE_WITH_DERIVATIVE,
        _OUTPUT_RULE,
    ),
    "wrong_bias_entry": Mistake(
        "the last entry is dropped in place of the bias's, so each unit gets its neighbour's",
        make_slice(_theta.T @ _next_delta, ":-1"),
        make_slice(_theta.T @ _next_delta, "1:"),
    ),
    "flipped_sign": Mistake("the sign is flipped", equate(_output_delta, _y - _output_a), _OUTPUT_RULE),
    "missing_mean": Mistake(
        "the sum over the examples is not divided by their number",
        equate(_D, _DELTA + LAM / M * _THETA),
        _GRADIENT_RULE,
    ),
    "regularised_bias": Mistake(
        "the biases are penalised too",
        equate(_D_BIASES, _DELTA_BIASES / M + LAM / M * _BIASES),
        equate(_D_BIASES, _DELTA_BIASES / M),
    ),
    "missing_regularisation": Mistake("the λ term is left out", equate(_D, _DELTA / M), _GRADIENT_RULE),
    "lambda_not_over_m": Mistake(
        "λ is not divided by the number of examples", equate(_D, _DELTA / M + LAM * _THETA), _GRADIENT_RULE
    ),
    "transposed_gradient": Mistake(
        "the matrix of gradients is transposed",
        equate(Quantity("Delta", "l"), make_sum(_a @ _next_delta.T)),
        equate(Quantity("Delta", "l"), make_sum(_next_delta @ _a.T)),
    ),
    "row_major": Mistake("the gradient is unrolled in another order than the weights", _BY_ROW, _BY_COLUMN),
    "mutates_parameters": Mistake(
        "the function changes its arguments",
        Text("T = Theta; T[:, 0] = 0"),
        Text("T = Theta.copy(); T[:, 0] = 0"),
    ),
}

HOMEWORK_MISTAKES = {
    "updated_weights": Mistake(
        "a hidden δ is computed from weights that were already updated",
        equate(_delta, Call("new", (_theta,)).T @ _next_delta * make_g_prime(_z)),
        _HIDDEN_RULE,
    ),
    "single_path": Mistake(
        "only one of a hidden unit's paths to the next layer is counted",
        equate(_unit_delta, _path * _unit_derivative),
        equate(_unit_delta, make_sum(_path, Symbol("i")) * _unit_derivative),
    ),
    "missing_bias": Mistake(
        "the bias is left out of the weighted sum",
        equate(Quantity("z", "l+1"), _weighted_sum),
        equate(Quantity("z", "l+1"), _weighted_sum + Quantity("theta", "l", "biases")),
    ),
    "extra_mean": Mistake(
        "δ is divided by the number of examples, which belongs in the gradient only",
        equate(_output_delta, (_output_a - _y) / M),
        _OUTPUT_RULE,
    ),
    "base_10_log": Mistake("the logarithm is taken to base 10 instead of e", Text("log₁₀"), Text("ln")),
    "missing_half": Mistake(
        "the ½ is left out of the squared error", equate(LOSS, _errors), equate(LOSS, _errors / 2)
    ),
}

# The wrong and the right formula of the variants that differ from their mistake's.
_VARIANT_FORMULAS: dict[tuple[str, str | int], tuple[Formula, Formula]] = {
    ("flipped_sign", "J"): (equate(COST, -(1 / M) * make_sum(LOSS) + LAM / (2 * M) * _squares), _COST_RULE),
    ("missing_mean", "J"): (equate(COST, make_sum(LOSS) + LAM / (2 * M) * _squares), _COST_RULE),
    ("regularised_bias", "J"): (_weight_squares + make_sum(_BIASES**2, Text("")), _weight_squares),
    ("missing_regularisation", "J"): (equate(COST, 1 / M * make_sum(LOSS)), _COST_RULE),
    ("lambda_not_over_m", "J"): (equate(COST, 1 / M * make_sum(LOSS) + LAM / 2 * _squares), _COST_RULE),
    ("flipped_sign", "whole"): (equate(_D, -(_DELTA / M + LAM / M * _THETA)), _GRADIENT_RULE),
    ("missing_slope", "output"): (_OUTPUT_RULE, _OUTPUT_RULE_WITH_DERIVATIVE),
    ("slope_of_activation", "output"): (
        equate(_output_delta, (_output_a - _y) * make_g_prime(_output_a)),
        _OUTPUT_RULE_WITH_DERIVATIVE,
    ),
    ("row_major", "C"): (_BY_COLUMN, _BY_ROW),
}


def describe_mistake(variant: MistakeVariant, notation: Notation | None = None, location: str = "") -> str:
    """The mistake's id and summary, above the wrong formula and the right one."""
    mistake = (MISTAKES | HOMEWORK_MISTAKES)[variant.id]
    formulas = _VARIANT_FORMULAS.get(variant, (mistake.wrong, mistake.right))
    wrong, right = (format_formula(formula, notation or Notation("theta", 4)) for formula in formulas)
    heading = f"{variant.id} ({location})" if location else variant.id
    return f"{heading}: {mistake.summary}.\n  wrong:  {wrong}\n  right:  {right}"
