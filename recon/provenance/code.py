"""Hashes of code: the statements that a user's class or function rests on, and recon's own source.

Only those statements count, without their comments. So a script may hold both a model and settings that change.
"""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import recon
from recon.provenance import contents
from recon.registry import definition_of
from recon.runtime.digests import digest

LIBRARY_FOLDERS = ("site-packages", "dist-packages")
FRAMEWORKS = ("recon", "torch", "builtins", "functools")  # Their classes are never the user's own.


@cache
def of_recon() -> str:
    return digest([contents.of_file(path) for path in sorted(Path(recon.__file__).parent.rglob("*.py"))])


def of_users(definitions: Iterable[Any]) -> str:
    """Of those among these classes and functions that are the user's own."""
    statements: set[str] = set()
    for definition in _own(definitions):
        module = sys.modules.get(definition.__module__)
        if module and _statements_of(module):
            name = definition.__qualname__.partition(".")[0]
            statements.update(_Search(package=_package_of(module.__name__)).reached_from(module, name))
        else:
            statements.update(_instructions_of(definition))
    return digest(sorted(statements))


def has_source(definitions: Iterable[Any]) -> bool:
    """What a notebook defines has none. Its hash then misses whatever else it uses."""
    return all(_statements_of(sys.modules.get(definition.__module__)) for definition in _own(definitions))


def _own(definitions: Iterable[Any]) -> set[Any]:
    return {each for each in map(definition_of, definitions) if _package_of(each.__module__) not in FRAMEWORKS}


def _package_of(module_name: str | None) -> str:
    return (module_name or "builtins").partition(".")[0]


def _statements_of(module: ModuleType | None) -> list[ast.stmt]:
    with suppress(OSError, TypeError, SyntaxError, ValueError):
        return ast.parse(Path(getattr(module, "__file__", "")).read_bytes()).body
    return []


def _instructions_of(definition: Any) -> Iterator[str]:
    def described(code: CodeType) -> str:
        constants = [described(x) if isinstance(x, CodeType) else x for x in code.co_consts]
        in_order = [sorted(map(repr, x)) if isinstance(x, frozenset) else x for x in constants]
        return digest(code.co_code, code.co_names, in_order)

    members = vars(definition).values() if isinstance(definition, type) else [definition]
    return (described(member.__code__) for member in members if inspect.isfunction(member))


class _Search:
    """Follows names from one top-level statement to the next, through the user's modules but into no library."""

    def __init__(self, package: str) -> None:
        self.package = package  # It counts as the user's even where it is installed.
        self.seen: set[tuple[str, str | None]] = set()
        self.statements_of = cache(_statements_of)

    def reached_from(self, module: ModuleType, name: str | None) -> Iterator[str]:
        """The statements that define a name, or for None the whole module, and all that those use."""
        if (module.__name__, name) in self.seen:
            return
        self.seen.add((module.__name__, name))
        for statement in self.statements_of(module):
            if name is None or {name, "*"} & _names_set_by(statement):
                yield from self._statement(module, statement, name)

    def _statement(self, module: ModuleType, statement: ast.stmt, name: str | None) -> Iterator[str]:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if not is_import:
            yield digest(ast.unparse(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                yield from self.reached_from(module, node.id)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                wanted = [each for each in node.names if not is_import or name in (None, _name_bound_by(each))]
                for alias in wanted or node.names:
                    yield from self._imported(module, node, alias.name)

    def _imported(self, module: ModuleType, node: ast.Import | ast.ImportFrom, name: str) -> Iterator[str]:
        base = ""
        if isinstance(node, ast.ImportFrom):
            parents = (module.__package__ or "").rsplit(".", node.level - 1)[:1] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
        path = f"{base}.{name}".lstrip(".")
        yield path
        if self._is_users(path):
            yield from self.reached_from(sys.modules[path], None)
        elif self._is_users(base):
            yield from self.reached_from(sys.modules[base], None if name == "*" else name)

    def _is_users(self, module_name: str) -> bool:
        file = getattr(sys.modules.get(module_name), "__file__", None)
        if not file or _package_of(module_name) in FRAMEWORKS:
            return False
        is_installed = not set(LIBRARY_FOLDERS).isdisjoint(Path(file).parts)
        is_standard = Path(file).is_relative_to(sysconfig.get_path("stdlib"))
        return _package_of(module_name) == self.package or not (is_installed or is_standard)


def _name_bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names_set_by(node: ast.AST) -> set[str]:
    """At the level of the module. A star import gives `*`."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {_name_bound_by(node)}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return {each.id for each in ast.walk(node.value) if isinstance(each, ast.Name)}
    return {name for child in ast.iter_child_nodes(node) for name in _names_set_by(child)}
