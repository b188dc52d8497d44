"""A derivation's equations as the source of a NumPy function. Both are written from the same formulas."""

from collections.abc import Iterator
from textwrap import indent

from autodiff import TraceError
from autodiff.formulas.expressions import Formula, substitute_parts
from autodiff.formulas.matrices import Variable, list_helpers, write_numpy
from nn.equations import rules
from nn.equations.symbols import COST, LOSS, M, Quantity, make_sum
from nn.notation import MatrixPart
from nn.views.derivation.functions import NetworkFormulas, reindex_units

_INDENT = "    "
_ADVICE = "write it with autodiff's functions and comparisons, without math, .data or random numbers"
_TOTAL_LOSS, _SQUARES = (Variable(name, identifier=name) for name in ("total_loss", "squares"))


def write_backprop(network: NetworkFormulas) -> str:
    """A module that defines `backprop`."""
    get_title = network.notation.get_layer_title
    functions = {f"the activation of {get_title(l)}": g for l, g in network.activations.items()}
    for subject, function in (functions | {"the loss": network.loss}).items():
        if function.failure:
            raise ValueError(f"{subject} cannot be written as NumPy, because {function.failure}: {_ADVICE}")
    try:
        source = _CodeWriter(network).write_function()
    except (TraceError, SyntaxError, RecursionError) as error:  # the last two are Python's nesting limits
        raise ValueError(f"a function cannot be written as NumPy, because {error}: {_ADVICE}") from None
    if "np.where(" in source and any(map(callable, [network.loss_kind, *network.activation_kinds])):
        source = f'@np.errstate(all="ignore")  # np.where also evaluates the branch that it drops\n{source}'
    return "\n\n\n".join(["import numpy as np", *list_helpers(source), source]) + "\n"


class _CodeWriter:
    def __init__(self, network: NetworkFormulas) -> None:
        self._network, self._notation, self._L = network, network.notation, network.L
        self._is_batched = self._notation.entry.is_batched
        self._has_bias_column = self._notation.entry.bias_symbols is None
        self._arrays = [(l, part) for l in range(1, self._L) for part in self._notation.matrix_parts]

    def _write_formula(self, formula: Formula) -> str:
        return write_numpy(self._network.translate_formula(formula))

    def _write_statement(self, left: Formula, right: Formula, operator: str = "=") -> str:
        return f" {operator} ".join(map(write_numpy, self._network.translate_equation(left, right)))

    def _get_identifier(self, quantity: str, l: int, part: MatrixPart) -> str:
        return self._write_formula(Quantity(quantity, l, part)).removesuffix(".T")

    def _join_identifiers(self, quantity: str, part: MatrixPart) -> str:
        return ", ".join(self._get_identifier(quantity, l, part) for l in range(1, self._L))

    def write_function(self) -> str:
        parameters = "thetas" if self._has_bias_column else ", ".join(self._notation.matrix_parts)
        passes = ["", *self._generate_example()] if self._is_batched else self._generate_loop()
        body = [*self._generate_docstring(), *self._generate_unpacking(), *passes]
        body += ["", *self._generate_results()]
        return f"def backprop({parameters}, X, Y, lam=0):\n" + indent("\n".join(body), _INDENT)

    def _generate_docstring(self) -> Iterator[str]:
        layout = "inputs x outputs" if self._notation.entry.is_transposed else "outputs x inputs"
        if self._has_bias_column:
            column = "biases" if self._notation.has_bias else "zeros"
            layout = f"outputs x (1 + inputs), with {column} in column 0"
        yield f'"""The cost and the gradients of a {"-".join(map(str, self._network.sizes))} network.\n'
        yield f"Each matrix is {layout}."
        yield f'X and Y have a {"column" if self._is_batched else "row"} for each example.\n"""'

    def _generate_unpacking(self) -> Iterator[str]:
        for part in self._notation.matrix_parts:
            targets = self._join_identifiers("theta", part) + ("," if self._L == 2 else "")
            if part == "biases":
                yield f"{targets} = (np.reshape(b, {(-1, 1) if self._is_batched else -1}) for b in biases)"
            elif part == "weights" and self._has_bias_column:
                yield f"{targets} = (np.asarray(theta)[:, 1:] for theta in thetas)"
            else:
                yield f"{targets} = map(np.asarray, {'thetas' if self._has_bias_column else part})"
        m = self._write_formula(M)
        yield f"{m} = len(X[0])" if self._is_batched else f"{m} = len(X)"
        shape = f"(-1, {m})" if self._is_batched else f"({m}, -1)"
        yield f"X, Y = np.asarray(X, float), np.asarray(Y, float).reshape{shape}"

    def _generate_loop(self) -> Iterator[str]:
        """Each example in turn, added to the total loss and to each Δ."""
        yield f"{_TOTAL_LOSS.identifier} = 0"
        sums = [self._write_statement(_TOTAL_LOSS, LOSS, "+=")]
        for l, part in self._arrays:
            Delta, theta = (self._get_identifier(quantity, l, part) for quantity in ("Delta", "theta"))
            yield f"{Delta} = np.zeros({theta}.shape)"
            term = rules.make_example_gradient(l, part)
            sums.append(self._write_statement(Quantity("Delta", l, part), term, "+="))
        x, y = map(self._write_formula, (Quantity("x", 1), Quantity("y", self._L)))
        yield f"\nfor {x}, {y} in zip(X, Y):"
        yield indent("\n".join([*self._generate_example(), "", *sums]), _INDENT)

    def _generate_example(self) -> Iterator[str]:
        """The forward pass, the loss and every δ."""
        network, L = self._network, self._L
        if self._write_formula(Quantity("a", 1)) != self._write_formula(Quantity("x", 1)):
            yield self._write_statement(Quantity("a", 1), Quantity("x", 1))
        g_primes: dict[Formula, Formula] = {}
        for l, activation in network.activations.items():
            assert activation.value
            yield self._write_statement(Quantity("z", l), rules.make_weighted_sum(l, self._notation))
            yield self._write_statement(Quantity("a", l), reindex_units(activation.value, None))
            if activation.derivatives:
                g_primes[network.make_g_prime(l)] = reindex_units(activation.derivatives["j"], None)
        loss = network.make_loss_in_z() if network.loss_kind == "cross_entropy" else network.loss.value
        assert loss
        yield self._write_statement(LOSS, loss) + "\n"
        if callable(network.loss_kind):
            gradient = self._write_formula(rules.make_loss_gradient(L))
            yield f"{gradient} = np.empty({self._write_formula(Quantity('a', L))}.shape)"
            for j, derivative in network.loss.derivatives.items():
                index = j - 1 if isinstance(j, int) else ":"
                yield f"{gradient}[{index}] = {self._write_formula(derivative)}"
        for l in range(L, 1, -1):
            yield self._write_statement(
                Quantity("delta", l), substitute_parts(network.make_delta(l), g_primes)
            )

    def _generate_results(self) -> Iterator[str]:
        """J, each D, and the return statement."""
        squares = rules.make_sum_of_squares(self._L)
        names: dict[Formula, Formula] = {squares: _SQUARES}
        names |= {} if self._is_batched else {make_sum(LOSS): _TOTAL_LOSS}
        yield self._write_statement(_SQUARES, squares)
        yield self._write_statement(COST, substitute_parts(rules.make_cost(self._L), names))
        for l, part in self._arrays:
            rule = rules.make_cost_gradient(l, part, self._notation)
            yield self._write_statement(Quantity("D", l, part), rule)
        lists = [f"[{self._join_identifiers('D', part)}]" for part in self._notation.matrix_parts]
        gradients = f"({', '.join(lists)})" if len(lists) > 1 else lists[0]
        if self._has_bias_column and not self._notation.has_bias:
            gradients = f"[np.insert(D, 0, 0, axis=1) for D in {gradients}]"
        yield f"return {self._write_formula(COST)}, {gradients}"
