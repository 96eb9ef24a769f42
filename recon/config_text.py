"""Reads config files and command lines as flat settings. Values stay text until their key's type is known."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from recon import storage
from recon.errors import ReconError, first_line, suggest
from recon.files import read_text

MAX_MIB = 1  # of one file
MAX_VALUES = 50_000  # with every alias expanded
MAX_NESTING = 16
MAX_BASE_DEPTH = 16
MAX_FILES = 64
COMMAND_LINE = "command line"

_PACKAGE = Path(__file__).parent
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge", "value", "python/tuple"}


class Unquoted(str):
    """Text as it was typed, which may stand for a number, a truth value, a list or nothing."""


@dataclass(frozen=True)
class Setting:
    key: str  # dotted
    value: Any
    origin: str  # for messages


class _Composer(yaml.SafeLoader):
    """Builds YAML's node graph within the limits. Nothing is ever constructed from a tag."""

    depth = count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.count += 1
        if self.depth > MAX_NESTING or self.count > MAX_VALUES:
            raise ReconError(f"past the limit of {MAX_NESTING} levels or {MAX_VALUES:,} values")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


@dataclass
class _Budget:
    """What is left of the limits, for one file and all its bases."""

    values: int = MAX_VALUES
    characters: int = 2 * MAX_MIB * 2**20
    files: int = MAX_FILES

    def spend(self, node: yaml.Node, depth: int) -> None:
        self.values -= 1
        self.characters -= len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.values < 0 or self.characters < 0 or depth > MAX_NESTING:
            raise ReconError(
                f"with aliases and bases expanded, past the limit of {MAX_NESTING} levels, {MAX_VALUES:,} values "
                f"or {2 * MAX_MIB} MiB"
            )
        if node.tag.removeprefix("tag:yaml.org,2002:") not in _PLAIN_TAGS:
            raise ReconError(f"line {node.start_mark.line + 1}: the tag {node.tag} is not allowed")


def _value(node: yaml.Node, budget: _Budget, depth: int) -> Any:
    budget.spend(node, depth)
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else Unquoted(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, budget, depth + 1) for item in node.value]
    return {str(_value(key, budget, depth + 1)): _value(item, budget, depth + 1) for key, item in node.value}


def _settings(node: yaml.Node, prefix: str, budget: _Budget, depth: int = 0) -> list[Setting]:
    """The settings below a mapping, each with its line as the origin. A repeated section adds to the first."""
    budget.spend(node, depth)
    if not isinstance(node, yaml.MappingNode):
        raise ReconError(f"line {node.start_mark.line + 1}: expected `KEY: value`, with a space after the colon")
    merged: list[Setting] = []
    own: dict[str, Setting] = {}
    for key_node, item in node.value:
        key, line = prefix + str(_value(key_node, budget, depth)).strip(), f"line {key_node.start_mark.line + 1}"
        if key_node.value == "<<":
            for part in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                merged = _settings(part, prefix, budget, depth + 1) + merged
            continue
        if isinstance(item, yaml.MappingNode) and item.value:
            found = _settings(item, f"{key}.", budget, depth + 1)
        else:
            found = [Setting(key, _value(item, budget, depth), line)]
        for setting in found:
            earlier = own.setdefault(setting.key.upper(), setting)
            if earlier.value != setting.value:
                raise ReconError(f"{setting.key} is set twice, on {earlier.origin} and {setting.origin}; keep one")
    return list(({setting.key.upper(): setting for setting in merged} | own).values())


def _compose(text: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, _Composer)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = "it has a tab; indent with spaces" if "'\\t'" in str(error.problem) else error.problem
        raise ReconError(f"{line}not valid YAML ({problem})") from None
    except yaml.YAMLError as error:
        raise ReconError(f"not valid YAML ({first_line(error)})") from None


def parse_value(text: str) -> Any:
    """One value in YAML's flow style, such as `[a, b]`."""
    node = _compose(text)
    return Unquoted("") if node is None else _value(node, _Budget(), 0)


def find_config(name: str, folder: Path = Path()) -> Path:
    """The file of that name, else the bundled config."""
    if storage.is_remote(name):
        return storage.local(name)
    path = folder / os.path.expanduser(name.replace("\\", "/"))
    for candidate in (path, BUNDLED / name, BUNDLED.parent / name, BUNDLED / f"{name}.yaml"):
        if os.path.isfile(candidate) and (candidate is path or candidate.is_relative_to(BUNDLED)):
            return candidate
    bundled = sorted(file.relative_to(BUNDLED).as_posix() for file in BUNDLED.rglob("*.yaml"))
    raise ReconError(f"{path}: no such config file, nor a bundled one; {suggest(name, bundled)}")


def read_layers(path: Path, chain: tuple[Path, ...] = (), budget: _Budget | None = None) -> Iterator[list[Setting]]:
    """The settings of each of a file's bases, and then its own."""
    budget = budget or _Budget()
    budget.files -= 1
    if path.resolve() in chain:
        raise ReconError(f"{path}: is its own base, through the _BASE_ of {chain[-1].name}")
    if len(chain) > MAX_BASE_DEPTH or budget.files < 0:
        raise ReconError(f"{path}: _BASE_ is past the limit of {MAX_BASE_DEPTH} levels or {MAX_FILES} files")
    if path.suffix.lower() == ".py":
        raise ReconError(f"{path}: a config is YAML; Python files are never run")
    text = read_text(path, MAX_MIB)
    try:
        node = _compose(text)
        settings = [] if node is None or node.tag.endswith(":null") else _settings(node, "", budget)
        names: Any = next((setting.value for setting in settings if setting.key.upper() == "_BASE_"), [])
        bases = [
            find_config(str(name), path.parent) for name in (names if isinstance(names, list) else [names]) if name
        ]
    except ReconError as error:
        raise ReconError(f"{path}: {error}") from None
    for base in bases:
        yield from read_layers(base, (*chain, path.resolve()), budget)
    yield [replace(s, origin=f"{path}, {s.origin}") for s in settings if s.key.upper() != "_BASE_"]


def read_overrides(words: Sequence[Any]) -> list[Setting]:
    """`KEY VALUE` and `KEY=VALUE`. A list that the shell split at its spaces is joined again."""
    settings, rest = [], list(reversed(words))
    while rest:
        key, equals, value = str(rest.pop()).partition("=")
        if not equals and not rest:
            raise ReconError(f"{COMMAND_LINE}: {key} has no value; write KEY VALUE, and a list as [a,b]")
        value = value if equals else rest.pop()
        if isinstance(value, str):
            while value.startswith("[") and "]" not in value and rest:
                value += f" {rest.pop()}"
            value = Unquoted(value)
        settings.append(Setting(key, value, COMMAND_LINE))
    return settings
