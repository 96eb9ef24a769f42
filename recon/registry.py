"""Models, masks, losses and readers: by name, by import path, or as the class or function itself."""

import pkgutil
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from fvcore.common import registry

from recon.errors import ReconError, first_line, suggest

T = TypeVar("T")


class ImportPath(str):
    """The import path of a class or function that was given itself. It holds on to it, as one from a notebook has no
    module to be imported from."""

    target: Any


def path_of(target: Any) -> ImportPath:
    if not hasattr(target, "__qualname__"):
        raise ReconError(f"needs a name, a class or a function, not an instance of {type(target).__name__}")
    path = ImportPath(f"{target.__module__}.{target.__qualname__}")
    path.target = target
    return path


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def imported(path: str, kind: str) -> Any:
    """What an import path names. That runs code, so the path must be the user's own words."""
    if isinstance(path, ImportPath):
        return path.target
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ReconError(f"cannot import the {kind} {path}: {first_line(error)}") from None


def canonical(name: str) -> str:
    """One spelling for `Zero-Filled` and `zero_filled`. Import paths stay as they are."""
    return name if is_import_path(name) else name.lower().replace("-", "_")


class Registry(registry.Registry, Generic[T]):
    """fvcore's registry, with names of our choosing, import paths, and errors that give the nearest name."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self]

    def register(self, name: str) -> Callable[[T], T]:
        def add(entry: T) -> T:
            if canonical(name) in self:
                raise ReconError(f"there is already a {self._name} called {name}; choose another name")
            self._do_register(canonical(name), entry)
            return entry

        return add

    def get(self, name: str) -> T:
        if is_import_path(name):
            return imported(name, self._name)
        if canonical(name) not in self:
            raise ReconError(f"unknown {self._name} {name!r}; {suggest(name, self.names)}")
        return super().get(canonical(name))
