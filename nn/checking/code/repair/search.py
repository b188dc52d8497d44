"""A best-first search for the single edit that makes the check pass."""

import ast
import contextlib
import heapq
import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from nn.checking.code.oracle.gradient_check import GradientCheck
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.repair.candidates import EditQueue
from nn.checking.code.repair.edits import Edit, EditContext
from nn.checking.code.repair.guards import AllocationGuard, LoopGuard, LoopTimeout, block_side_effects
from nn.checking.code.repair.program import UserProgram
from nn.checking.code.repair.screening import Screen
from nn.checking.code.repair.statements import SourceStatement
from nn.checking.code.repair.suspicion import Suspicion, list_changed_names
from nn.checking.code.repair.tracing import StatementTracer
from nn.checking.code.repair.verification import Verifier

_MIN_EDIT_COST = 0.8
_MIN_SIZE_LIMIT = 1_000_000  # entries of one array
_REFINEMENT_TIME = 1.6  # seconds, spent after the first fix on looking for a likelier one


class Candidate(NamedTuple):
    """An edit of a statement. `cost` includes the statement's penalties."""

    cost: float
    statement: SourceStatement
    edit: Edit


class Search:
    """Searches the statements of `program`. Without a `judgement`, the user's code raises an exception.

    fix             the likeliest edit that passed
    partial_fix     failing that, the edit that repaired most arrays, which are `repaired_names`
    affected_names  for code that raises, the arrays that the fixed statement contributes to
    """

    def __init__(
        self, model: UserModel, program: UserProgram, judgement: GradientCheck | None, up_to_factor: bool
    ):
        self.model, self.program, self.up_to_factor = model, program, up_to_factor
        self.fix: Candidate | None = None
        self.partial_fix: Candidate | None = None
        self.repaired_names: set[str] = set()
        self.affected_names: set[str] = set()
        self.suspicion: Suspicion | None = None
        self.failure = ""  # why no edit could be tried
        self._judgement = judgement
        self._verifier: Verifier | None = None
        self._point: Arrays = {}
        self._loop_guard = LoopGuard()
        self._queue: list[tuple[float, int, Candidate | SourceStatement]] = []
        self._screens: dict[SourceStatement, Screen] = {}
        self._edit_queues: dict[SourceStatement, EditQueue] = {}
        self._counter = itertools.count()
        self._deadline = self._run_time = 0.0

    def run(self, timeout: float, failed_statement: SourceStatement | None = None) -> None:
        """Search for `timeout` seconds at most. `failed_statement` is the one that raises, if any does."""
        self._deadline = time.monotonic() + timeout
        with self.program.install_codes({}):
            self._verifier = Verifier(self._judgement) if self._judgement else None
            self._point = self._verifier.point if self._verifier else {}
            start, expected = time.monotonic(), self._try_gradient()
            self._run_time = time.monotonic() - start
        self._limit_allocations()
        self.model.snapshot.protect_unsaved_arrays()
        with block_side_effects(), self._loop_guard.watch_loops(), contextlib.suppress(LoopTimeout):
            self._loop_guard.deadline = self._deadline
            self._tracer = StatementTracer(self.program)
            suspicion = Suspicion(self.model, self._tracer, self._point, self._compute_gradient)
            if self._verifier is None:
                suspicion.rank_by_error(failed_statement, time.monotonic() + timeout / 3)
            elif suspicion.gradient is None or list_changed_names(suspicion.gradient, expected or {}):
                self.failure = "the code writes files, or its source has changed since it was loaded"
                return
            else:
                suspicion.rank_by_influence(self._verifier, time.monotonic() + timeout / 3)
            self.suspicion = suspicion
            for statement, penalty in suspicion.penalties.items():
                if self.model.suspect_function_name in ("", statement.function.code.co_name):
                    self._push_item(penalty + _MIN_EDIT_COST, statement)
            self._process_queue()

    def _compute_gradient(self) -> Arrays:
        if self._judgement:
            return self.model.compute_gradient(self._point)
        self.model.call_function({})
        return {}

    def _try_gradient(self) -> Arrays | None:
        with contextlib.suppress(Exception):
            return self._compute_gradient()
        return None

    def _limit_allocations(self) -> None:
        """Keep the guard only where the arrays are large enough for a broadcast to matter."""
        guard, transformers = AllocationGuard(self.program.hooks), self.program.transformers
        self.program.set_transformers([*transformers, guard])
        with self.program.install_codes({}):
            self._try_gradient()
        largest_size = max([guard.peak_size, *(saved.size for _, saved in self.model.snapshot.arrays)])
        guard.max_size = max(_MIN_SIZE_LIMIT, 4 * largest_size)
        if largest_size**2 <= 4 * _MIN_SIZE_LIMIT:
            self.program.set_transformers(transformers)

    def _restart_timer(self) -> bool:
        """Allow one run of edited code. Returns whether any time remains."""
        now = time.monotonic()
        self._loop_guard.deadline = min(self._deadline, now + 0.5 + 20 * self._run_time)
        return now < self._deadline

    def _push_item(self, priority: float, item: Candidate | SourceStatement) -> None:
        heapq.heappush(self._queue, (priority, next(self._counter), item))

    def _process_queue(self) -> None:
        while self._queue and time.monotonic() < self._deadline:
            priority, _, item = heapq.heappop(self._queue)
            # Only a likelier edit of another statement can change the line that is reported.
            if self.fix and (item.cost if isinstance(item, Candidate) else priority) >= self.fix.cost:
                continue
            if isinstance(item, SourceStatement):
                self._loop_guard.deadline = self._deadline
                self._screen_batch(item)
            elif self._test_candidate(item):
                item = item._replace(cost=item.cost + self._compute_fix_penalty(item))
                self.fix = min(self.fix or item, item, key=lambda candidate: candidate.cost)
                self._deadline = min(self._deadline, time.monotonic() + _REFINEMENT_TIME)

    def _compute_fix_penalty(self, candidate: Candidate) -> float:
        """An edit that passes may only mask the bug: by making a value constant, or by rescaling the rest."""
        assert self.suspicion is not None
        statement = candidate.statement
        is_constant = candidate.edit in self._screens[statement].constant_edits
        return 1.5 * is_constant + 1.5 * (statement in self.suspicion.unrelated_statements)

    def _screen_batch(self, statement: SourceStatement) -> None:
        """Queue the next edits of `statement` that survive screening, and the statement again."""
        assert self.suspicion is not None
        if statement not in self._screens:
            context = EditContext(statement, self.suspicion.scopes[statement])
            self._screens[statement] = Screen(context, self._tracer, self.suspicion, self._compute_gradient)
            self._edit_queues[statement] = EditQueue(context, statement in self.suspicion.unused_statements)
        penalty, edit_queue = self.suspicion.penalties[statement], self._edit_queues[statement]
        rank_penalty = self.suspicion.rank_penalties.get(statement, 0.0)
        batch = edit_queue.pop_edits(40 if self._run_time > 0.005 else 120)
        screened = [edit for edit in batch if not edit.is_structural]
        delays = dict(zip(screened, self._screens[statement].compute_delays(screened, self._restart_timer)))
        for edit in batch:
            if (delay := delays.get(edit, 1.0)) is not None:
                # Cheap edits are few, so even an unpromising one is worth an early run.
                priority = penalty + edit.cost + delay * min(1, (edit.cost - 0.5) / 2)
                # A value that is right can still be assigned to the wrong target, or with the wrong sign.
                cost = penalty + edit.cost + (0 if edit.is_structural else rank_penalty)
                self._push_item(priority, Candidate(cost, statement, edit))
        if edit_queue.next_cost < math.inf:
            self._push_item(penalty + edit_queue.next_cost, statement)

    @contextlib.contextmanager
    def _install_edit(
        self, statement: SourceStatement, text: str, destination: SourceStatement | None, insertion: str = ""
    ) -> Iterator[None]:
        nodes = [self.program.parse_statement(statement, x) for x in (text, insertion) if x]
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

    def _test_candidate(self, candidate: Candidate) -> bool:
        statement, edit = candidate.statement, candidate.edit
        text = edit.apply_to(statement.text)
        self._restart_timer()
        try:
            with self._install_edit(statement, text, edit.destination, edit.insertion):
                if self._judgement:
                    gradient = self._compute_gradient()
                    self._loop_guard.deadline = self._deadline + 1
                    return self._verify_candidate(candidate, gradient)
                self._compute_gradient()
                self._loop_guard.deadline = self._deadline + 1
                return self._verify_error_fix(candidate, text)
        except Exception, LoopTimeout, SystemExit:  # the edit broke the user's code
            return False

    def _verify_candidate(self, candidate: Candidate, gradient: Arrays) -> bool:
        verifier = self._verifier
        assert verifier is not None
        results = verifier.judgement.results
        agreeing = verifier.list_agreeing_names(gradient)
        optional = {name for name, result in results.items() if result.status in ("unknown", "unchecked")}
        repaired = agreeing & verifier.wrong_names
        if repaired and agreeing | optional == results.keys():
            if verifier.verify_names(set(results)):
                return True
            for edit in self._screens[candidate.statement].release_duplicates(candidate.edit):
                cost = candidate.cost - candidate.edit.cost + edit.cost
                self._push_item(cost, Candidate(cost, candidate.statement, edit))
            return False
        is_improvement = agreeing | optional | verifier.wrong_names == results.keys()
        best_cost = self.partial_fix.cost if self.partial_fix else -math.inf
        is_best = (len(repaired), -candidate.cost) > (len(self.repaired_names), -best_cost)
        if is_improvement and is_best and verifier.verify_names(agreeing):
            self.partial_fix, self.repaired_names = candidate, repaired
        return False

    def _verify_error_fix(self, candidate: Candidate, text: str) -> bool:
        """The edited code runs. No reference could be measured before, so the first such edit supplies it."""
        verifier = self._verifier
        point = verifier.point if verifier else self.model.draw_weights(seed=1, scale=1)
        loss = self.model.compute_loss(point)
        if self._is_loss_changed(point, loss):
            return False
        # If the unedited loss raises too, an earlier edit may have supplied references for another loss.
        if verifier and math.isclose(loss, verifier.loss, rel_tol=1e-12):
            names = {
                name for name, result in verifier.judgement.results.items() if result.status != "unchecked"
            }
            if not names <= verifier.list_agreeing_names(self.model.compute_gradient(verifier.point)):
                return False
        judgement = GradientCheck(self.model, self.up_to_factor)
        influenced = self._list_influenced_names(candidate, text, judgement) if judgement.references else None
        if influenced is None:
            return False
        verifier = self._verifier = Verifier(judgement)
        names = {name for name, result in judgement.results.items() if result.status != "unchecked"}
        if any(judgement.results[name].status != "right" for name in names) or not verifier.verify_names(
            names
        ):
            return False
        if self._is_loss_changed(verifier.point, verifier.loss):
            return False
        self.affected_names = influenced or names
        return True

    def _is_loss_changed(self, point: Arrays, edited_loss: float) -> bool:
        """Whether the unedited loss runs at `point`, and differs from `edited_loss`."""
        with self.program.install_codes({}), contextlib.suppress(Exception):
            loss = self.model.compute_loss(point)
            return math.isfinite(loss) and not math.isclose(loss, edited_loss, rel_tol=1e-12)
        return False

    def _list_influenced_names(
        self, candidate: Candidate, text: str, judgement: GradientCheck
    ) -> set[str] | None:
        """The arrays that the edited statement contributes to; None if it contributes to the loss."""
        model, point = self.model, judgement.references[0].point
        loss, gradient = model.compute_loss(point), model.compute_gradient(point)
        node = candidate.statement.parse_text(text)
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.Return)) and node.value:
            node.value = ast.BinOp(node.value, ast.Mult(), ast.Constant(0.9))
            with (
                contextlib.suppress(Exception),
                self._install_edit(candidate.statement, ast.unparse(node), None),
            ):
                is_forward = model.compute_loss(point) != loss
                return None if is_forward else list_changed_names(model.compute_gradient(point), gradient)
        return set()
