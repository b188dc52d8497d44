"""A best-first search for the single edit that makes the check pass.

It tries a fixed number of edits in a fixed order, so a busy machine finds the same line as an idle one.
"""

import ast
import contextlib
import heapq
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nn.checking.code.oracle.gradient_check import GradientCheck
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.repair.candidates import ADDING_RULES, CHANGING_RULES, Rule, generate_edits
from nn.checking.code.repair.costs import Cost
from nn.checking.code.repair.edits import Edit, EditContext, get_factors
from nn.checking.code.repair.guards import LoopGuard, LoopTimeout, limit_allocations
from nn.checking.code.repair.program import UserProgram
from nn.checking.code.repair.ranking import StatementRanking, list_changed_names
from nn.checking.code.repair.statements import SourceStatement
from nn.checking.code.repair.tracing import StatementTracer
from nn.checking.code.repair.verification import Verifier

MAX_EVALUATIONS = 5000  # of edited code, in one search


class Candidate(NamedTuple):
    """An edit of a statement."""

    statement: SourceStatement
    edit: Edit


class Search(ABC):
    """Searches the statements of `program`.

    fix      the likeliest edit that passed
    ranking  what is known about each statement; None if the search ended before that
    failure  why the search ended early
    """

    def __init__(self, model: UserModel, program: UserProgram) -> None:
        self.model, self.program = model, program
        self.fix: Candidate | None = None
        self.ranking: StatementRanking | None = None
        self.failure = ""

    @abstractmethod
    def _compute_gradient(self) -> Arrays:
        """Run the installed code once."""

    @abstractmethod
    def _rank_statements(self) -> StatementRanking | None:
        """The ranking of the unedited code, or None with a `failure`."""

    @abstractmethod
    def _verify_candidate(self, candidate: Candidate, gradient: Arrays) -> bool:
        """Whether `candidate`, which is installed and gave `gradient`, is a fix."""

    def run(self, timeout: float) -> None:
        """Search until an edit passes or `MAX_EVALUATIONS` have failed, but for `timeout` seconds at most."""
        guard = LoopGuard(time.monotonic() + timeout)
        self.model.snapshot.protect_unsaved_arrays()
        with guard.watch_loops(), contextlib.suppress(LoopTimeout):
            start = time.process_time()
            limit_allocations(self.program, self._compute_gradient, self.model.snapshot)
            run_time = time.process_time() - start
            self._tracer = StatementTracer(self.program)
            self.ranking = self._rank_statements()
            for candidate in itertools.islice(self._generate_candidates(), MAX_EVALUATIONS):
                # Most edits break the user's code.
                with contextlib.suppress(Exception, LoopTimeout, SystemExit), self._install_edit(candidate):
                    with guard.limit_processor_time(0.2 + 10 * run_time):
                        gradient = self._compute_gradient()
                    if self._verify_candidate(candidate, gradient):
                        self.fix = candidate
                if self.fix or guard.is_expired():
                    break
        if not self.fix and guard.is_expired():
            self.failure = f"it reached its timeout of {timeout:g} s"

    def _generate_candidates(self) -> Iterator[Candidate]:
        """Each distinct edit of each statement, in order of cost."""
        if (ranking := self.ranking) is None:
            return
        counter = itertools.count()
        # Rules are queued at about the cost of their cheapest edit, so that most of them never run.
        queue: list[tuple[float, int, SourceStatement, Edit | tuple[Rule, ...]]] = [
            (cost + rule_cost, next(counter), statement, rules)
            for statement, cost in ranking.costs.items()
            for rule_cost, rules in ((0, CHANGING_RULES), (Cost.OTHER_INDEX, ADDING_RULES))
            if self.model.suspect_function_name in ("", statement.function.code.co_name)
        ]
        heapq.heapify(queue)
        results: set[object] = {(statement, statement.text, None) for statement in ranking.costs}
        while queue and queue[0][0] < math.inf:
            _, _, statement, item = heapq.heappop(queue)
            if isinstance(item, Edit):
                if (result := (statement, item.apply_to(statement.text), item.destination)) not in results:
                    results.add(result)
                    yield Candidate(statement, item)
                continue
            context = EditContext(statement, ranking.scopes[statement], ranking.value_sizes[statement])
            value_costs = ranking.change_costs if item is CHANGING_RULES else ranking.addition_costs
            for edit in generate_edits(context, item):
                # A right value can still be assigned to the wrong target, or at the wrong time.
                cost = (
                    ranking.costs[statement]
                    + edit.cost
                    + (0 if edit.is_structural else value_costs[statement])
                )
                heapq.heappush(queue, (cost, next(counter), statement, edit))

    @contextlib.contextmanager
    def _install_edit(self, candidate: Candidate) -> Iterator[None]:
        statement, destination = candidate.statement, candidate.edit.destination
        nodes = [self.program.parse_statement(statement, candidate.edit.apply_to(statement.text))]
        replacements, insertions = {statement: nodes}, {}
        if destination:
            replacements[statement] = [ast.Pass(lineno=1, col_offset=0)]
            if isinstance(destination.node, ast.Return):  # run between computing the value and returning it
                body = [self.program.get_default_node(destination)]
                replacements[destination] = [ast.Try(body, finalbody=nodes, lineno=1, col_offset=0)]
            else:
                insertions[destination] = nodes
        code = self.program.compile_function(statement.function, replacements, insertions)
        with self.program.install_codes({statement.function: code}):
            yield

    def _has_new_constant_factor(self, candidate: Candidate) -> bool:
        """Whether the edit writes a factor that is 0, 1 or a constant array, and so only disables code."""
        statement = candidate.statement
        new_factors = _list_factors(statement, candidate.edit.apply_to(statement.text))
        new_factors -= _list_factors(statement, statement.text)
        values: dict[str, list[np.ndarray]] = {text: [] for text in new_factors}

        def evaluate_factors(current: SourceStatement, execution: int, variables: dict[str, Any]) -> None:
            for text in values if current is statement else ():
                with contextlib.suppress(Exception):  # such as a comprehension's variable
                    values[text].append(np.array(eval(text, statement.function.namespace | variables), float))

        with self._tracer.trace_calls(evaluate_factors), contextlib.suppress(Exception):
            self._compute_gradient()
        for arrays in filter(None, values.values()):
            entries = np.concatenate(arrays, axis=None)
            if np.allclose(entries, entries[0], 1e-12, 0) and (arrays[0].size > 1 or entries[0] in (0, 1)):
                return True
        return False


def _list_factors(statement: SourceStatement, text: str) -> set[str]:
    """The innermost factors and divisors in `text`, other than the 1 of a reciprocal."""
    products = [x for x in ast.walk(statement.parse_text(text)) if not ast.unparse(x).startswith("1 / ")]
    return {ast.unparse(x) for node in products for x in get_factors(node) if not get_factors(x)}


class MismatchSearch(Search):
    """Searches for the edit that repairs the arrays `verifier.wrong_names`.

    Without a fix, `partial_fix` is the edit that repaired most of them, which are `repaired_names`.
    """

    def __init__(self, verifier: Verifier, program: UserProgram) -> None:
        super().__init__(verifier.check.model, program)
        self._verifier = verifier
        self.partial_fix: Candidate | None = None
        self.repaired_names: set[str] = set()

    def _compute_gradient(self) -> Arrays:
        return self.model.compute_gradient(self._verifier.point)

    def _rank_statements(self) -> StatementRanking | None:
        verifier = self._verifier
        with self.program.install_codes({}):
            expected = self._compute_gradient()
        ranking = StatementRanking(self.model, self._tracer, verifier.point, self._compute_gradient)
        if ranking.gradient is None or list_changed_names(ranking.gradient, expected):
            self.failure = "the source of the code has changed since it was loaded"
            return None
        cause_kinds = {verifier.check.results[name].cause_kind for name in verifier.wrong_names}
        ranking.rank_by_influence(verifier.wrong_names, cause_kinds)
        return ranking

    def _verify_candidate(self, candidate: Candidate, gradient: Arrays) -> bool:
        verifier = self._verifier
        agreeing_names = verifier.list_agreeing_names(gradient)
        repaired_names = agreeing_names & verifier.wrong_names
        is_complete = repaired_names == verifier.wrong_names
        assert self.ranking is not None
        if (
            len(repaired_names) <= len(self.repaired_names)
            or not verifier.right_names <= agreeing_names
            or (not is_complete and candidate.statement in self.ranking.verified_statements)
            or not verifier.verify_names(verifier.right_names | repaired_names)
            or self._has_new_constant_factor(candidate)
        ):
            return False
        self.partial_fix, self.repaired_names = candidate, repaired_names
        return is_complete


class ExceptionSearch(Search):
    """Searches for the edit after which a gradient that raises an exception runs and passes the check."""

    def __init__(self, model: UserModel, up_to_factor: bool, program: UserProgram) -> None:
        super().__init__(model, program)
        self._up_to_factor = up_to_factor
        self._verifier: Verifier | None = None  # no reference can be measured until some edit runs

    def _compute_gradient(self) -> Arrays:
        self.model.call_function({})
        return {}

    def _rank_statements(self) -> StatementRanking:
        ranking = StatementRanking(self.model, self._tracer, {}, self._compute_gradient)
        ranking.rank_by_exception()
        return ranking

    def _verify_candidate(self, candidate: Candidate, gradient: Arrays) -> bool:
        model, verifier = self.model, self._verifier
        # If the unedited loss raises too, an earlier edit may have supplied references for another loss.
        if verifier and math.isclose(model.compute_loss(verifier.point), verifier.loss, rel_tol=1e-12):
            agreeing_names = verifier.list_agreeing_names(model.compute_gradient(verifier.point))
            if not verifier.wrong_names <= agreeing_names:
                return False
        check = GradientCheck(model, self._up_to_factor)
        if not check.references or self._is_forward_edit(candidate, check.references[0].point):
            return False
        names = {name for name, result in check.results.items() if result.status != "unchecked"}
        self._verifier = Verifier(check, names)
        return self._verifier.verify_names(names) and not self._has_new_constant_factor(candidate)

    def _is_forward_edit(self, candidate: Candidate, point: Arrays) -> bool:
        """Whether the loss at `point` changes without the edit, or when the edited value is scaled."""
        statement, loss = candidate.statement, self.model.compute_loss(point)
        variants = [statement.text]
        node = statement.parse_text(candidate.edit.apply_to(statement.text))
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.Return)) and node.value:
            node.value = ast.BinOp(node.value, ast.Mult(), ast.Constant(0.9))
            variants.append(ast.unparse(node))
        for text in variants:
            variant = Candidate(statement, Edit(0, 0, len(statement.text), text))
            with contextlib.suppress(Exception), self._install_edit(variant):
                if abs(self.model.compute_loss(point) - loss) > 1e-12 * abs(loss):
                    return True
        return False
