"""Models, masks and losses by name, or by import path."""

import pkgutil
from collections.abc import Callable
from typing import Generic, TypeVar

from recon.errors import ReconError, first_line, suggest

T = TypeVar("T")


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def canonical(name: str) -> str:
    """One spelling for `Zero-Filled` and `zero_filled`. Import paths stay as they are."""
    return name if is_import_path(name) else name.lower().replace("-", "_")


class Registry(Generic[T]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, T] = {}

    def register(self, name: str) -> Callable[[T], T]:
        def add(entry: T) -> T:
            self.entries[name] = entry
            return entry

        return add

    def get(self, name: str) -> T:
        """The entry of that name. An import path runs code, so it must be the user's own words."""
        if is_import_path(name):
            try:
                return pkgutil.resolve_name(name)
            except (ImportError, AttributeError, ValueError) as error:
                raise ReconError(f"cannot import the {self.kind} {name}: {first_line(error)}") from None
        if canonical(name) not in self.entries:
            raise ReconError(f"unknown {self.kind} {name!r}; {suggest(name, self.entries)}")
        return self.entries[canonical(name)]
