"""The Values in a model's attributes: which are parameters, what they are named, and how to replace them."""

import sys
from abc import ABC
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache
from operator import attrgetter
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np

import autodiff
from autodiff import Operand, Value
from autodiff.trees import Predicate, TreePath, format_path, walk_tree
from nn._internal.parameter_layout import validate_weight_count

FLAT_CONTAINERS = set, deque, bytearray  # mutable, but not searched for parameters
_PLAIN_CLASSES = object, SimpleNamespace, Namespace, ABC, Generic, Protocol
_OPAQUE_TYPES = Operand, str, float, int, type, ModuleType, FunctionType, MethodType
_collecting_ids: ContextVar[frozenset[int]] = ContextVar("collecting_ids", default=frozenset())


def _is_library_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or package in ("nn", "autodiff") or package in sys.stdlib_module_names


@lru_cache(maxsize=256)
def _classify_type(cls: type) -> bool | None:
    """Whether instances are parts of a model, or None if that depends on what they hold."""
    if issubclass(cls, _OPAQUE_TYPES):
        return False
    if callable(getattr(cls, "parameters", None)):
        return True
    if issubclass(cls, (list, tuple, dict, np.ndarray)):
        return False
    if cls is object or cls.__module__.partition(".")[0] in ("nn", "autodiff"):  # a stored Pass holds copies
        return False
    is_plain = all(base in _PLAIN_CLASSES or not _is_library_class(base) for base in cls.__mro__)
    return (is_plain and not hasattr(cls, "__del__")) or None


def is_model_part(node: Any, max_depth: int = 4) -> bool:
    """Whether `node` is a sub-module, an object of the user's own class, or another one that holds Values."""
    if (is_part := _classify_type(type(node))) is not None or not max_depth:  # type: ignore[arg-type]
        return bool(is_part)
    children = (child for _, child in walk_tree(node, is_object=lambda child: child is node))
    return any(isinstance(child, Operand) or is_model_part(child, max_depth - 1) for child in children)


def walk_model(model: Any, is_leaf: Predicate | None = None) -> Iterator[tuple[TreePath, Any]]:
    """Yield (path, attribute) for everything in the containers, sub-modules and helper objects of `model`."""
    return walk_tree(model, is_leaf, is_model_part)


def declare_values(model: Any) -> None:
    """Remember where `__init__` put Values. Another reference to one, which a call stores, is an alias."""
    entries = [entry for entry in walk_model(model) if isinstance(entry[1], Operand)]
    validate_weight_count(len({id(node) for _, node in entries}), f"this {type(model).__name__} has")
    object.__setattr__(model, "_declared_paths", frozenset(path for path, _ in entries))


def remove_duplicates(nodes: list[Any]) -> list[Any]:
    """`nodes` without repeats, by identity. A tracer cannot be hashed."""
    if set(map(type, nodes)) == {Value} and len(set(nodes)) == len(nodes):
        return nodes
    return list(dict(zip(map(id, nodes), nodes)).values())


def collect_parameters(model: Any) -> list[Any]:
    """The leaf Values in the attributes of `model`, each once. A sub-module lists its own."""

    def is_submodule(node: Any) -> bool:
        return node is not model and callable(getattr(type(node), "parameters", None))

    ancestor_ids, references = _collecting_ids.get() | {id(model)}, []  # a sub-module may refer to its owner
    with _collecting_ids.set(ancestor_ids):
        for path, node in walk_model(model, is_submodule):
            if isinstance(node, Operand):
                references += [] if getattr(node, "parents", ()) else [(path, node)]
            elif is_submodule(node) and id(node) not in ancestor_ids:
                references += [(path, leaf) for leaf in node.parameters()]
    parameters = remove_duplicates([leaf for _, leaf in references])
    declared_paths = getattr(model, "_declared_paths", ())
    if not declared_paths or len(references) == len(parameters) == len(declared_paths):
        return parameters
    paths_by_id: dict[int, list[TreePath]] = {}  # some leaf is tied, frozen or new, or has an alias
    for path, node in walk_model(model):
        if path in declared_paths:
            paths_by_id.setdefault(id(node), []).append(path)
    return remove_duplicates(
        [x for path, x in references if any(p[: len(path)] == path for p in paths_by_id.get(id(x), [path]))]
    )


def list_parameters(model: Any) -> list[Any]:
    """The result of `model.parameters()`, which a subclass may override, as a list with no repeats."""
    parameters = list(model.parameters())
    for item_type in set(map(type, parameters)):
        if not issubclass(item_type, Operand):
            raise TypeError(
                f"{type(model).__name__}.parameters() must return a flat list of autodiff.Value, but one "
                f"item is a {item_type.__module__}.{item_type.__qualname__}"
            )
    parameters = remove_duplicates(parameters)
    validate_weight_count(len(parameters), f"this {type(model).__name__} has")
    return parameters


class NamedValues(NamedTuple):
    """Every Value of a model by name, except the results that a call has stored."""

    parameters: dict[str, Any]
    frozen: dict[str, Value]  # the others that `__init__` created
    extra: dict[str, Value]  # the others that were assigned later, so that a new instance may lack them


def name_values(model: Any) -> NamedValues:
    """Each Value under the first attribute path that leads to it, preferring one from `__init__`."""
    classes = [cls for cls in reversed(type(model).__mro__) if not cls.__module__.startswith("nn.")]
    class_attributes = {name: x for cls in classes for name, x in vars(cls).items() if name[:2] != "__"}
    declared_paths = getattr(model, "_declared_paths", ())
    declared: dict[int, tuple[TreePath, Any]] = {}  # by id
    undeclared, untrainable = declared.copy(), declared.copy()
    for path, node in *walk_model(model), *walk_tree(class_attributes):
        if isinstance(node, Operand):
            (declared if path in declared_paths else undeclared).setdefault(id(node), (path, node))
        elif isinstance(node, (*FLAT_CONTAINERS, FunctionType)):
            for subpath, item in _list_untrainable_values(node):
                untrainable.setdefault(id(item), ((*path, *subpath), item))
    entries, parameters = untrainable | undeclared | declared, {}
    stored_results = _find_stored_results([node for _, node in entries.values() if isinstance(node, Value)])
    for k, parameter in enumerate(list_parameters(model)):
        name = format_path(entries.pop(id(parameter), [()])[0])
        parameters[name if name and name not in parameters else f"parameters()[{k}]"] = parameter
    frozen = {format_path(path): node for key, (path, node) in entries.items() if key in declared}
    extra = {
        format_path(path): node
        for key, (path, node) in entries.items()
        if key not in declared and key not in stored_results
    }
    return NamedValues(parameters, frozen, extra)


def _list_untrainable_values(node: Any) -> list[tuple[TreePath, Value]]:
    """The Values in a flat container or a closure, where a copy of the model cannot replace them."""
    if isinstance(node, FunctionType):
        cells = zip(node.__code__.co_freevars, node.__closure__ or ())
        contents: Any = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
    else:
        contents = sorted((x for x in node if isinstance(x, Value)), key=attrgetter("serial"))
    return [(path, x) for path, x in walk_tree(contents) if isinstance(x, Value)]


def list_format_3_names(model: Any, values: NamedValues) -> list[str]:
    """The names that a file of format 2 may lack: frozen Values, and those in a helper with `__slots__`."""

    def is_slotted_helper(node: Any) -> bool:
        names = "__dict__", "__dataclass_fields__", "parameters"
        return is_model_part(node) and not any(hasattr(node, name) for name in names)

    helpers = [node for _, node in walk_model(model, is_slotted_helper) if is_slotted_helper(node)]
    slotted_ids = {id(node) for _, node in walk_model(helpers)}
    return [*values.frozen, *(name for name, x in values.parameters.items() if id(x) in slotted_ids)]


def _find_stored_results(values: list[Value]) -> set[int]:
    """The ids of the nodes that depend on a leaf among `values`. After `w -= 0.1`, w is not such a node."""
    results, leaf_ids = [x for x in values if x.parents], {id(x) for x in values if not x.parents}
    dependent_ids = set(leaf_ids)
    for node in autodiff.topological_order(autodiff.sum(results)) if results else ():
        if not dependent_ids.isdisjoint(map(id, node.parents)):
            dependent_ids.add(id(node))
    return dependent_ids - leaf_ids


def find_shared_attributes(model: Any) -> dict[int, Any]:
    """What a copy of `model` shares with it, as a memo for `copy.deepcopy`.

    Leaves, containers and model parts are copied. Functions and the objects of libraries are shared: a
    copied random generator would repeat the same numbers for every example.
    """

    def is_copied(node: Any) -> bool:
        if isinstance(node, MethodType):
            return is_model_part(node.__self__)
        return isinstance(node, Value) and not node.parents

    shared_attributes: dict[int, Any] = {}
    for _, node in walk_model(model):
        if isinstance(node, FLAT_CONTAINERS):
            shared_attributes |= {id(item): item for item in node}
        elif not is_copied(node):
            shared_attributes[id(node)] = node
    return shared_attributes
