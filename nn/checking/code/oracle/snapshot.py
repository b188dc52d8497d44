"""Saving and restoring the objects that a user's functions can reach."""

import array
import contextlib
import copy
import dis
import gc
import io
import logging
import random
import shelve
import socket
import sys
import sysconfig
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from operator import is_
from pathlib import Path
from types import CellType, CodeType, FunctionType, LazyImportType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import autodiff
from autodiff.trees import Attribute, get_subtree
from nn.checking.code.oracle.open_files import is_writable_file, redirect_writes, reject_mapped_array

_LIBRARY_DIRECTORIES = (
    Path(sysconfig.get_path("stdlib")).resolve(),
    Path(autodiff.__file__).resolve().parent,
    Path(__file__).resolve().parents[3],
)
_MAX_DATA_LIST_LENGTH = 1000  # the items of a longer list outside `params` are data, and are not saved
_MAX_ALWAYS_COPIED_SIZE = 200_000  # between calls, a larger array is restored only if a sample differs
_MAX_LIBRARY_OBJECT_SIZE = 5000  # in objects; a figure or an application has more, and is not saved
_SCALAR_TYPES = (int, float, str, bytes, np.generic, type(None))
_COLLECTION_TYPES = (list, set, deque, bytearray, array.array)
_WRAPPER_TYPES = (MethodType, partial, staticmethod, classmethod, property)
_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
# An object that holds one of these shares state with a file or a thread, which a rollback would corrupt.
_RESOURCE_TYPES = (io.IOBase, socket.socket, logging.Logger, threading.Lock, type(threading.RLock()))


@cache
def is_user_file(filename: str) -> bool:
    """Whether `filename` belongs neither to the standard library, nor to an installed package, nor to us."""
    path = Path(filename).resolve()
    is_installed = filename.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def is_user_object(value: object) -> bool:
    """Whether `value` is a namespace or an instance of a class that the user defined."""
    return isinstance(value, SimpleNamespace) or _is_user_class(type(value))


def _is_user_class(cls: type) -> bool:
    if issubclass(cls, (tuple, list, dict, np.ndarray, type)) or cls.__module__ in sys.builtin_module_names:
        return False
    filename = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return filename is None or is_user_file(filename)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def view_as_array(value: Any) -> np.ndarray | None:
    """The numeric array that shares memory with `value`, a NumPy array or a PyTorch tensor; else None."""
    if not isinstance(value, np.ndarray) and _is_tensor(value):
        with contextlib.suppress(TypeError):  # it is sparse, on a GPU, or of a dtype that NumPy lacks
            value = value.detach().numpy()
    return np.asarray(value) if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" else None


def set_child(parent: Any, key: Any, value: Any) -> None:
    """Assign to an attribute or an item. An immutable `parent` is left unchanged."""
    with contextlib.suppress(TypeError, AttributeError):
        if isinstance(key, Attribute):
            (setattr if isinstance(parent, type) else object.__setattr__)(parent, key.name, value)
        else:
            parent[key] = value


class StateSnapshot:
    """The state of `params`, and of what `functions` reach through closures, defaults and globals."""

    def __init__(self, params: Any, functions: Iterable[Callable[..., Any]]) -> None:
        self.arrays: list[tuple[Any, np.ndarray]] = []  # (array or tensor, copy of its values)
        self.generators: list[Any] = [random, np.random]
        self._restorers: list[Callable[[], object]] = []
        self._final_restorers: list[Callable[[], object]] = []
        self._references: defaultdict[int, list[tuple[Any, Any]]] = defaultdict(list)
        self._visited: dict[int, Any] = {}
        self._open_files: dict[int, Any] = {}
        if torch := sys.modules.get("torch"):
            self._restorers.append(partial(torch.set_rng_state, torch.get_rng_state()))
        self._visit_graph(params, is_owned=True, is_root_object=hasattr(params, "__dict__"))
        for function in functions:
            self._visit_graph(function, is_owned=False)

    @contextlib.contextmanager
    def protect_state(self) -> Iterator[None]:
        """Keep writes away from the files that are open, and restore every object on exit."""
        with contextlib.ExitStack() as stack:
            for file in self._open_files.values():
                stack.enter_context(redirect_writes(file))
            stack.callback(self.restore_objects, is_final=True)
            yield

    def restore_objects(self, is_final: bool = False) -> None:
        """Put back every saved value. Unless `is_final`, large arrays that look unchanged are skipped."""
        for restorer in self._restorers:
            restorer()
        for original, saved in self.arrays:
            view = original if type(original) is np.ndarray else view_as_array(original)
            assert view is not None
            sample = slice(None, None, saved.size // 997 or 1)
            is_small = saved.size <= _MAX_ALWAYS_COPIED_SIZE
            if is_final or is_small or not np.array_equal(view.flat[sample], saved.flat[sample]):
                if view.shape != saved.shape:
                    view.resize(saved.shape, refcheck=False)
                view[...] = saved
        for restorer in self._final_restorers if is_final else ():
            restorer()

    def protect_unsaved_arrays(self) -> None:
        """Make the arrays of long lists read-only until the final restoration: edited code may write them."""
        self.restore_objects()
        sequences = [x for x in self._visited.values() if isinstance(x, (list, tuple))]
        items = [item for x in sequences if len(x) > _MAX_DATA_LIST_LENGTH for item in x]
        for leaf in (x for item in items for x in (item if isinstance(item, (list, tuple)) else [item])):
            if isinstance(leaf, np.ndarray) and leaf.flags.writeable and id(leaf) not in self._visited:
                self._final_restorers.append(partial(leaf.setflags, write=True))
                leaf.flags.writeable = False

    def replace_references(self, original: Any, replacement: Any) -> None:
        """Bind `replacement` wherever `original` was bound."""
        for parent, key in self._references[id(original)]:
            set_child(parent, key, replacement)

    def find_current_versions(self, original: Any, ancestor_ids: frozenset[int] = frozenset()) -> list[Any]:
        """`original`, and every object that is now bound where `original` was."""
        versions = {id(original): original}
        for parent, key in self._references[id(original)] if len(ancestor_ids) < 4 else ():
            if id(parent) not in ancestor_ids:
                for container in self.find_current_versions(parent, ancestor_ids | {id(original)}):
                    with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
                        child = get_subtree(container, (key,))
                        versions[id(child)] = child
        return list(versions.values())

    def _visit_graph(self, root: Any, is_owned: bool, is_root_object: bool = False) -> None:
        pending = deque([(root, is_owned)])
        while pending:
            node, is_owned = pending.popleft()
            if isinstance(node, _SCALAR_TYPES) or id(node) in self._visited:
                continue
            self._visited[id(node)] = node
            is_plain = isinstance(node, (dict, np.ndarray)) or view_as_array(node) is not None
            if is_user_object(node) or (node is root and is_root_object and not is_plain):
                children, is_owned = self._save_attributes(node), True
                if isinstance(node, (*_COLLECTION_TYPES, *_GENERATOR_TYPES)):
                    children = chain(children, self._save_contents(node, is_owned))
                pending.append((type(node), False))
            else:
                children = self._save_contents(node, is_owned)
            for parent, key, child in children:
                if parent is not None:
                    self._references[id(child)].append((parent, key))
                pending.append((child, is_owned and parent is node))

    def _save_attributes(self, node: Any) -> Iterator[tuple[Any, Any, Any]]:
        if isinstance(attributes := getattr(node, "__dict__", None), dict):
            self._restorers.append(partial(_restore_dict, attributes, dict(attributes)))
            yield from ((node, Attribute(name), child) for name, child in attributes.items())
        state = object.__getstate__(node)
        for name, child in state[1].items() if isinstance(state, tuple) else ():
            self._restorers.append(partial(object.__setattr__, node, name, child))
            yield node, Attribute(name), child

    def _save_contents(self, node: Any, is_owned: bool) -> Iterator[tuple[Any, Any, Any]]:
        """Save `node`, and yield (parent, key, child) for what it refers to. The parent may be None."""
        if (view := view_as_array(node)) is not None:
            if view.flags.writeable:
                reject_mapped_array(view)
                self.arrays.append((node, view.copy()))
            if _is_tensor(node) and node.is_leaf:  # backward() adds to .grad, and a step may rebind .data
                self._restorers += [
                    partial(setattr, node, "data", node.data),
                    partial(setattr, node, "grad", None),
                ]
                self._final_restorers.append(partial(setattr, node, "grad", node.grad))
        elif isinstance(node, shelve.Shelf) or is_writable_file(node):
            self._open_files[id(node)] = node
        elif isinstance(node, dict):
            self._restorers.append(partial(_restore_dict, node, dict(node)))
            yield from ((node, key, child) for key, child in node.items() if key != "__builtins__")
        elif isinstance(node, (*_COLLECTION_TYPES, tuple)) or (
            isinstance(node, np.ndarray) and node.ndim == 1
        ):
            if not isinstance(node, tuple) and (not isinstance(node, np.ndarray) or node.flags.writeable):
                saved = list(node) if isinstance(node, (list, set, deque)) else copy.copy(node)
                self._restorers.append(partial(_restore_collection, node, saved))
            if is_owned or len(node) <= _MAX_DATA_LIST_LENGTH:
                parent = None if isinstance(node, set) else node
                yield from ((parent, index, child) for index, child in enumerate(node))
        elif hasattr(type(node), "iloc"):
            self._final_restorers.append(partial(_restore_table, node, node.copy()))
        elif isinstance(node, _GENERATOR_TYPES) and not isinstance(node, random.SystemRandom):
            self.generators.append(node)
            source: Any = getattr(node, "bit_generator", node)
            self._restorers.append(partial(source.__setstate__, source.__getstate__()))
        elif isinstance(node, FunctionType):
            yield from self._save_variables(node)
        elif isinstance(node, _WRAPPER_TYPES):
            yield from ((None, None, child) for child in gc.get_referents(node))
        elif isinstance(node, type):
            if _is_user_class(node):
                self._restorers.append(partial(_restore_class, node, dict(vars(node))))
                yield from ((node, Attribute(name), x) for name, x in vars(node).items() if name[:2] != "__")
                methods = [x for x in vars(node).values() if isinstance(x, FunctionType)]
                yield from ((None, None, child) for child in (*methods, *node.__bases__))
        elif (files := _list_held_files(node)) is not None:
            self._open_files |= {id(file): file for file in files}
            if type(node).__dictoffset__ or hasattr(type(node), "__slots__"):
                yield from self._save_attributes(node)

    def _save_variables(self, function: FunctionType) -> Iterator[tuple[Any, Any, Any]]:
        variables: list[tuple[Any, Any]] = [
            (cell, Attribute("cell_contents")) for cell in function.__closure__ or () if cell != CellType()
        ]
        names: set[str] = set()
        if is_user_file(function.__code__.co_filename):
            names, assigned_names = _list_global_names(function.__code__)
            namespace = function.__globals__
            variables += [(namespace, name) for name in sorted(names & namespace.keys())]
            self._final_restorers += [
                partial(namespace.pop, x, None) for x in assigned_names - namespace.keys()
            ]
            yield from self._save_attributes(function)
        module_ids = set()
        for parent, key in variables:
            value = get_subtree(parent, (key,))
            if isinstance(value, LazyImportType):
                continue
            if isinstance(value, ModuleType) and id(value) not in module_ids:
                module_ids.add(id(value))
                if is_user_file(vars(value).get("__file__") or "<frozen>"):
                    variables += [(vars(value), name) for name in sorted(names & vars(value).keys())]
            self._restorers.append(partial(set_child, parent, key, value))
            yield parent, key, value
        for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
            yield None, None, default


def _list_held_files(root: Any) -> list[Any] | None:
    """The open files in `root`, an object of a library; None if it cannot be rolled back safely."""
    if isinstance(root, ModuleType) or type(root).__module__.startswith("nn.checking"):
        return None
    nodes, visited_ids, files = [root], {id(root)}, []
    for node in nodes:
        if is_writable_file(node):
            files.append(node)
        elif isinstance(node, _RESOURCE_TYPES) or len(nodes) > _MAX_LIBRARY_OBJECT_SIZE:
            return None
        elif not isinstance(node, (type, ModuleType, FunctionType, *_GENERATOR_TYPES)):
            children = {id(x): x for x in gc.get_referents(node) if not isinstance(x, _SCALAR_TYPES)}
            nodes += [children[key] for key in children.keys() - visited_ids]
            visited_ids.update(children)
    return files


@cache
def _list_global_names(code: CodeType) -> tuple[set[str], set[str]]:
    """The names that `code` may look up in a module, and those that it assigns there."""
    nested = [_list_global_names(item) for item in code.co_consts if isinstance(item, CodeType)]
    assigned_names = {x.argval for x in dis.get_instructions(code) if x.opname == "STORE_GLOBAL"}
    return set(code.co_names).union(*(x[0] for x in nested)), assigned_names.union(*(x[1] for x in nested))


def _has_same_items(current: Any, saved: Any) -> bool:
    return len(current) == len(saved) and all(map(is_, current, saved))


def _restore_dict(target: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if not _has_same_items(target, saved):
        target.clear()
    elif _has_same_items(target.values(), saved.values()):
        return
    for key, value in saved.items():  # a Counter's update would add
        target[key] = value


def _restore_collection(target: Any, saved: Any) -> None:
    if not isinstance(target, (set, deque)):
        target[:] = saved
    elif not _has_same_items(target, saved):
        target.clear()
        (target.update if isinstance(target, set) else target.extend)(saved)


def _restore_class(cls: type, saved: dict[str, Any]) -> None:
    if not _has_same_items(vars(cls).values(), saved.values()):
        for name in vars(cls).keys() - saved.keys():
            delattr(cls, name)
        for name, value in saved.items():
            if name not in vars(cls) or vars(cls)[name] is not value:
                setattr(cls, name, value)


def _restore_table(table: Any, saved: Any) -> None:
    """Restore a pandas Series or DataFrame, which may have gained rows or columns."""
    if not table.equals(saved):
        table.__setstate__(saved.copy().__getstate__())
