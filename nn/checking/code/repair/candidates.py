"""The candidate edits of one statement, with their costs."""

import ast
import re
from collections.abc import Callable, Iterator

from nn.checking.code.names import RATE_NAME
from nn.checking.code.repair import formula_rules, token_rules
from nn.checking.code.repair.costs import Cost
from nn.checking.code.repair.edits import Edit, EditContext
from nn.checking.code.repair.statements import list_names

_IDENTIFIER = re.compile(r"(?<![\w.'\"])[^\W\d]\w*")

type Rule = Callable[[EditContext], Iterator[Edit]]

CHANGING_RULES: tuple[Rule, ...] = (
    token_rules.replace_references,
    token_rules.change_operators,
    token_rules.change_constants,
    token_rules.change_indices,
    token_rules.swap_elements,
    token_rules.change_calls,
    token_rules.change_statement,
    formula_rules.change_transposes,
)
ADDING_RULES: tuple[Rule, ...] = (
    formula_rules.wrap_operands,
    formula_rules.exclude_biases,
    formula_rules.change_factors,
    formula_rules.add_terms,
)


def generate_edits(context: EditContext, rules: tuple[Rule, ...]) -> Iterator[Edit]:
    """The edits of `rules`, with costs adjusted for the variables that they add or remove."""
    function, own_names = context.statement.function, list_names(context.root)
    local_names = set(function.code.co_varnames) - {"self"}
    unread_names = local_names - list_names(function.node)
    others = [x.parse_text(x.text) for x in function.statements if x is not context.statement]
    exclusive_names = (own_names & local_names).difference(*map(list_names, others))
    is_update = isinstance(context.root, ast.AugAssign) or not own_names.isdisjoint(
        list_names(context.root, ast.Store)
    )
    rate_names = {
        x for x in context.scope.types if RATE_NAME.search(x) and not is_update and x not in context.text
    }
    for rule in rules:
        for edit in rule(context):
            text = edit.apply_to(context.text)
            cost = edit.cost + Cost.CHARACTER * max(0, len(text) - len(context.text))
            cost += Cost.USES_UNREAD_NAME * (
                not unread_names.isdisjoint(_IDENTIFIER.findall(edit.replacement))
            )
            cost += Cost.LEAVES_NAME_UNREAD * (not exclusive_names.issubset(_IDENTIFIER.findall(text)))
            cost += Cost.RATE_OUTSIDE_UPDATE * any(name in text for name in rate_names)
            yield edit._replace(cost=cost)
