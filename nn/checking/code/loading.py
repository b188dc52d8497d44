"""Running only those top-level statements of a file that the checked code depends on.

No statement runs in advance. When running code looks up a global name, the last statement that binds that
name runs, and looks up its own names in the same way. Local modules are imported likewise.
"""

import ast
import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
lazy from unittest import mock

from nn.checking.code.isolation import isolate_user_code
from nn.checking.code.scratch import get_working_directory
from nn.checking.code.sources import DEFINITIONS, Statement, read_statements

_module_numbers = count()


class LoadError(ValueError):
    """A top-level statement that the checked code depends on failed."""


class _LazyNamespace(dict[str, Any]):
    """A namespace that asks `resolve` for each name that it lacks."""

    def __init__(self, resolve: Callable[[str], Any], **names: Any) -> None:
        super().__init__(names)
        self._resolve = resolve

    def __missing__(self, name: str) -> Any:
        return self._resolve(name)


@contextlib.contextmanager
def open_module(path: Path) -> Iterator[LazyModule]:
    """A script or notebook, for which its directory, its package and the working directory are importable."""
    path = path.absolute()
    packages = takewhile(lambda directory: (directory / "__init__.py").exists(), path.parents)
    importer = _LocalImporter(
        [path.parent, get_working_directory(), *(package.parent for package in packages)]
    )
    with isolate_user_code(path.parent):
        original_path = sys.path.copy()
        sys.path[:0] = map(str, importer.directories)
        try:
            yield importer.load_module(path)
        finally:
            sys.path[:] = original_path
            for module in importer.modules.values():
                del sys.modules[module.namespace["__name__"]]


class _LocalImporter:
    """The user's own files. They stay out of `sys.modules` under their names: one could well be nn.py."""

    def __init__(self, directories: list[Path]) -> None:
        self.directories = directories
        self.modules: dict[Path, LazyModule] = {}

    def find_file(self, name: str, level: int, importing_path: Path) -> Path | None:
        if Path(name).is_absolute():  # from %run
            return Path(name)
        directories = importing_path.parents[level - 1 : level] if level else self.directories
        paths = (directory / f"{name.replace('.', '/')}.py" for directory in directories)
        return next((path for path in paths if path.is_file() and path != importing_path), None)

    def load_module(self, path: Path) -> LazyModule:
        if path not in self.modules:
            module = self.modules[path] = LazyModule(path, self)
            original_entries = set(sys.path)
            if any(statement.mutated_name == "sys" for statement in module.statements):
                with contextlib.suppress(LoadError, KeyError):
                    module.resolve_name("sys")  # runs each sys.path.append
            self.directories += [path.parent / entry for entry in sys.path if entry not in original_entries]
        return self.modules[path]


class LazyModule:
    """A file whose top-level statements run on demand. `namespace` holds its functions' globals."""

    def __init__(self, path: Path, importer: _LocalImporter) -> None:
        self.path, self._importer = path, importer
        self.statements = read_statements(path)
        self._results: dict[int, dict[str, Any] | LoadError] = {}
        self._running: set[int] = set()  # hidden from the lookups that they cause, so circular imports end
        self._module = ModuleType(f"_checked_{next(_module_numbers)}")
        self.namespace = vars(self._module)
        self.namespace.update(self.make_namespace(), __file__=str(path), __getattr__=self._resolve_attribute)
        sys.modules[self._module.__name__] = self._module

    def list_definitions(self) -> list[str]:
        """The names of the file's functions and classes, and of those that it imports from local files."""
        last_statements = {name: statement for statement in self.statements for name in statement.bound_names}
        names = [name for name, statement in last_statements.items() if self._is_definition(statement)]
        for statement in self.statements:
            match statement.node:
                case ast.ImportFrom(str(module), [ast.alias("*")], level):
                    with contextlib.suppress(ValueError):  # a file that does not parse may not be needed
                        path = self._importer.find_file(module, level, self.path)
                        nodes = [x.node for x in self._importer.load_module(path).statements] if path else []
                        names += [node.name for node in nodes if isinstance(node, DEFINITIONS)]
        return names

    def make_namespace(self, position: int | None = None) -> dict[str, Any]:
        """Globals for code that runs in place of statement `position`, or after the last one."""
        # Python consults __builtins__ for each name that the globals lack, and accepts a dict subclass there.
        names = _LazyNamespace(partial(self._resolve_global, position), __import__=self._import_module)
        names["get_ipython"] = lambda: mock.Mock()  # a magic or a shell command in a function does nothing
        return {"__builtins__": names}

    def resolve_name(self, name: str, position: int | None = None) -> Any:
        """The value of `name` before statement `position`, or at the end. Raises KeyError if it has none."""
        position = len(self.statements) if position is None else position
        for index in reversed(range(position)):
            statement = self.statements[index]
            if index in self._running:
                continue
            if name in statement.bound_names and name in (bindings := self._run_statement(index)):
                start = 0 if isinstance(statement.node, ast.Import) else index + 1
                for later in range(start, position):
                    if self.statements[later].mutated_name == name and later not in self._running:
                        self._run_statement(later)
                return bindings[name]
            if "*" in statement.bound_names and isinstance(node := statement.node, ast.ImportFrom):
                with self._mark_running(index), contextlib.suppress(ImportError, AttributeError):
                    module = self._import_module(node.module or "", fromlist=["*"], level=node.level)
                    if not name.startswith("_") and name in getattr(module, "__all__", [name]):
                        return getattr(module, name)
        raise KeyError(name)

    def _is_definition(self, statement: Statement) -> bool:
        match statement.node:
            case ast.ImportFrom(str(module), _, level) if "*" not in statement.bound_names:
                return self._importer.find_file(module, level, self.path) is not None
            case ast.Assign(value=ast.Lambda()) | None:
                return True
        return isinstance(statement.node, DEFINITIONS)

    def _resolve_global(self, position: int | None, name: str) -> Any:
        try:
            value, cache = self.resolve_name(name, position), self.namespace
        except KeyError:
            value, cache = vars(builtins)[name], self.namespace["__builtins__"]
        if position is None:
            cache[name] = value
        return value

    def _resolve_attribute(self, name: str) -> Any:
        if not name.startswith("__"):  # the import system and `inspect` probe for these
            with contextlib.suppress(KeyError):
                return self.resolve_name(name)
        raise AttributeError(f"{self.path.name} does not define {name}")

    def _import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        path = self._importer.find_file(name, level, self.path)
        if path and (fromlist or "." not in name):
            return self._importer.load_module(path)._module
        if level:  # `name` is a package, and each of `fromlist` one of its modules
            paths = {
                x: self._importer.find_file(f"{name}.{x}".lstrip("."), level, self.path) for x in fromlist
            }
            modules = {x: self._importer.load_module(path)._module for x, path in paths.items() if path}
            return SimpleNamespace(modules, __name__="." * level + name)
        try:
            return builtins.__import__(name, None, None, fromlist)
        except ModuleNotFoundError as error:
            advice = f"install it for {sys.executable}, or put its file beside {self.path.name}"
            raise ModuleNotFoundError(f"{error}; {advice}", name=error.name) from None

    @contextlib.contextmanager
    def _mark_running(self, index: int) -> Iterator[None]:
        self._running.add(index)
        try:
            yield
        finally:
            self._running.remove(index)

    def _run_statement(self, index: int) -> dict[str, Any]:
        """The names that one statement binds. It runs at most once."""
        if index not in self._results:
            with self._mark_running(index):
                self._results[index] = self._execute_statement(index)
        if isinstance(result := self._results[index], LoadError):
            raise result
        return result

    def _execute_statement(self, index: int) -> dict[str, Any] | LoadError:
        statement = self.statements[index]
        if statement.node is None:
            return LoadError(statement.syntax_error)
        bindings = _LazyNamespace(lambda name: self.resolve_name(name, index))
        try:
            code = compile(ast.Module([statement.node], []), statement.filename, "exec", dont_inherit=True)
            exec(code, self.namespace, bindings)
        except LoadError as error:
            return error
        except (Exception, SystemExit) as error:
            return LoadError(
                f"{Path(statement.filename).name}, line {statement.node.lineno}, which the checked code "
                f"depends on, raised {type(error).__name__}: {error}".rstrip(": ")
            )
        return dict(bindings)
