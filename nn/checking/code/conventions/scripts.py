"""Scripts that have no backward function: one pass through the body of the training loop is the step."""

import ast
import contextlib
import copy
import linecache
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autodiff.reports import Report
from nn._internal.validation import Array
from nn.checking.code.conventions.harness import Harness, Layout, Scope
from nn.checking.code.conventions.network_check import judge_harnesses, make_report
from nn.checking.code.conventions.networks import NetworkInstance
from nn.checking.code.conventions.request import CheckRequest, PendingCheck
from nn.checking.code.names import DERIVATIVE_NAME, get_role, has_function_role


class _TrainingLoop(NamedTuple):
    position: int  # among the file's statements
    loops: list[ast.For]  # over the epochs, and then over the examples if each gets its own update
    residuals: dict[str, ast.expr]  # for each output's name, the target that it is compared with


def find_script_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    """Top-level loops that compare outputs with targets and update the variables behind those outputs."""
    for position, statement in enumerate(request.module.statements):
        if isinstance(statement.node, ast.For) and not request.name:
            loops = [statement.node]
            for node in statement.node.body:
                is_over_examples = isinstance(node, ast.For) and "inputs" in map(
                    get_role, _list_names(node.iter)
                )
                if is_over_examples and _list_updated_names(node) >= _list_updated_names(loops[0]):
                    loops.append(node)  # type: ignore[arg-type]
                    break
            if residuals := _find_residuals(loops[-1]):
                loop = _TrainingLoop(position, loops, residuals)
                yield PendingCheck(f"the loop at line {loops[0].lineno}", partial(_check_loop, request, loop))


def _list_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _get_root_name(node: ast.expr) -> str:
    """x, for `x`, `x[i]` or `x.T`."""
    while isinstance(node, (ast.Subscript, ast.Attribute)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _list_assignments(loop: ast.AST) -> Iterator[tuple[str, set[str]]]:
    """Yield each assigned variable with the variables that its new value reads."""
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign):
            yield _get_root_name(node.target), _list_names(node)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                for item in target.elts if isinstance(target, ast.Tuple) else [target]:
                    yield _get_root_name(item), _list_names(node.value)


def _list_updated_names(loop: ast.AST) -> set[str]:
    return {name for name, sources in _list_assignments(loop) if name in sources and len(sources) > 1}


def _find_residuals(loop: ast.For) -> dict[str, ast.expr]:
    assignments = list(_list_assignments(loop))
    assigned_names = [name for name, _ in assignments]
    dependent_names = _list_updated_names(loop)
    for _ in assignments:
        dependent_names |= {name for name, sources in assignments if sources & dependent_names}
    differences, calls = [], []
    for node in ast.walk(loop):
        match node:
            case ast.BinOp(ast.Subscript(left, i), ast.Sub(), ast.Subscript(right, j)) if ast.compare(i, j):
                differences += [(left, right), (right, left)]
            case ast.BinOp(left, ast.Sub(), right):
                differences += [(left, right), (right, left)]
            case ast.Call(ast.Name(callee), [left, right, *_]) if has_function_role(
                callee, "cost"
            ) or DERIVATIVE_NAME.search(callee):
                calls += [(left, right), (right, left)]
    residuals: dict[str, ast.expr] = {}
    for pairs in differences, calls:
        for output, target in () if residuals else pairs:
            name, output_name = _get_root_name(target), _get_root_name(output)
            is_target = get_role(name.rstrip("0123456789")) == "targets"
            # An output that is assigned twice may hold its value from after the update.
            is_output = isinstance(output, ast.Name) and assigned_names.count(output.id) == 1
            if is_target and is_output and name not in dependent_names and output_name in dependent_names:
                residuals.setdefault(output_name, target)
    return residuals


def _list_jumps(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The `break` and `continue` statements among `nodes` that no inner loop encloses."""
    for node in nodes:
        if isinstance(node, (ast.Break, ast.Continue)):
            yield node
        elif not isinstance(node, (ast.For, ast.While)):
            yield from _list_jumps(ast.iter_child_nodes(node))


def _compile_body(filename: str, loop: ast.For, parameter_names: list[str], namespace: dict[str, Any]) -> Any:
    """The loop's body as a function that returns its variables. It keeps its line numbers, for the repair."""
    lines = [""] * loop.lineno + linecache.getlines(filename)[loop.lineno : loop.body[-1].end_lineno]
    lines = [line.rstrip("\n") for line in lines]
    for node in _list_jumps(loop.body):
        lines[node.lineno - 1] = re.sub(r"\b(?:break|continue)\b", "pass", lines[node.lineno - 1])
    lines[loop.lineno - 1] = f"def run_loop_body({', '.join(parameter_names)}):"
    lines.append(f"{lines[loop.body[0].lineno - 1][: loop.body[0].col_offset]}return locals()")
    alias = f"{Path(filename).parent}/./{Path(filename).name}"  # the file's own text stays under its name
    linecache.cache[alias] = (0, None, [f"{line}\n" for line in lines], alias)
    exec(compile("\n".join(lines), alias, "exec"), namespace)
    return namespace["run_loop_body"]


class _LoopHarness(Harness):
    """Runs the body of a training loop once, on the script's own data."""

    is_nielsen = False
    holds_targets = True  # they are the script's own

    def __init__(self, request: CheckRequest, loop: _TrainingLoop) -> None:
        module, body = request.module, loop.loops[-1]
        self._loop, self._namespace = loop, module.make_namespace(loop.position)
        for node in loop.loops:
            items = eval(compile(ast.Expression(node.iter), "<loop>", "eval"), self._namespace)
            # The first epoch often plots, and the first example is often all zeros.
            self._namespace["_item"] = deque(islice(items, 2 if node is loop.loops[0] else None), 1)[0]
            exec(f"{ast.unparse(node.target)} = _item", self._namespace)
        variables = {}
        for name, sources in _list_assignments(body):
            if name and name in sources:
                variables[name] = 0  # an accumulator that the outer loop resets
                with contextlib.suppress(KeyError):
                    variables[name] = copy.deepcopy(module.resolve_name(name, loop.position))
        filename = module.statements[loop.position].filename
        self._run_body = _compile_body(filename, body, list(variables), self._namespace)
        instance = NetworkInstance(variables, {}, is_object=False)
        super().__init__(request, instance, Layout("", np.asarray), {}, is_step=True)

        final = self._run_body(**copy.deepcopy(variables))
        targets = [eval(ast.unparse(x), self._namespace, final) for x in loop.residuals.values()]
        outputs = self.compute_outputs()[0]
        self.targets = np.reshape(np.concatenate(targets, axis=None), outputs.shape).astype(float)
        if outputs.ndim == 2:
            self.layout = Layout("", np.asarray, -1 if np.allclose(outputs.sum(axis=0), 1) else 0)

    def compute_outputs(self) -> tuple[Array, Scope]:
        final = self._run_body(**copy.deepcopy(self.instance.params))
        outputs = [final[name] for name in self._loop.residuals]
        return np.array(outputs[0] if len(outputs) == 1 else outputs, float), Scope({}, {})

    def run_backward(self) -> None:
        final = self._run_body(**self.instance.params)
        self.instance.params.update({name: final[name] for name in self.instance.params})

    def describe_calls(self) -> str:
        return f"the body of the loop, once, with {', '.join(self._loop.residuals)} as the outputs"


def _check_loop(request: CheckRequest, loop: _TrainingLoop) -> Report:
    return make_report(judge_harnesses([_LoopHarness(request, loop)]))
