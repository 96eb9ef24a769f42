"""Reads config files and command lines as flat settings, and gives each value the type of its key.

A value stays text until that type is known, so `007` is a fine folder name and `1` a fine rate.
"""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml

from recon.defaults import has_role
from recon.errors import ReconError, first_line, suggest
from recon.files import storage
from recon.files.local import read_text
from recon.options import AUTO, Option, Role, Unquoted
from recon.registry import ImportPath, canonical, path_of

MAX_MIB = 1  # of one file
MAX_VALUES = 50_000  # with every alias expanded
MAX_NESTING = 16
MAX_BASE_DEPTH = 16
MAX_FILES = 64
COMMAND_LINE = "command line"

_PACKAGE = Path(__file__).parent.parent
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge", "value", "python/tuple"}


@dataclass(frozen=True)
class Setting:
    key: str  # dotted
    value: Any
    origin: str  # for messages


class _Composer(yaml.SafeLoader):
    """Builds YAML's node graph within the limits. Nothing is ever constructed from a tag."""

    depth = 0
    count = 0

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
        key = prefix + str(_value(key_node, budget, depth)).strip()
        line = f"line {key_node.start_mark.line + 1}"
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
    by_key = {setting.key.upper(): setting for setting in merged}
    return list((by_key | own).values())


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


def _base_names(settings: Sequence[Setting]) -> list[str]:
    value: Any = next((setting.value for setting in settings if setting.key.upper() == "_BASE_"), [])
    names = value if isinstance(value, list) else [value]
    return [str(name) for name in names if name]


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
        bases = [find_config(name, path.parent) for name in _base_names(settings)]
    except ReconError as error:
        raise ReconError(f"{path}: {error}") from None
    for base in bases:
        yield from read_layers(base, (*chain, path.resolve()), budget)
    yield [replace(s, origin=f"{path}, {s.origin}") for s in settings if s.key.upper() != "_BASE_"]


def read_overrides(words: Sequence[Any]) -> list[Setting]:
    """`KEY VALUE` and `KEY=VALUE`. A list that the shell split at its spaces is joined again."""
    settings = []
    rest = list(reversed(words))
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


_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_PLAIN: dict[type, type] = {bool: bool, Integral: int, Real: float, str: str, os.PathLike: str}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value.lower() in ("", "~", "null", "none"))


def _number(text: str, kind: type) -> int | float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        return None
    return int(text) if kind is int and text.isdigit() else kind(number)  # A float would round a long seed.


def _scalar(value: Any, kind: type) -> Any:
    text = str(value).strip()
    if not text:
        raise ReconError(f"needs {_WANTED[kind]}, but is empty")
    if isinstance(value, str | Real | os.PathLike):
        if kind is str:
            return text
        result = _TRUTH.get(text.lower()) if kind is bool else _number(text, kind)
        if result is not None:
            return result
    raise ReconError(f"needs {_WANTED[kind]}, not {text[:60]!r}")


def _is_bracketed(value: Any) -> bool:
    return isinstance(value, Unquoted) and value.is_bracketed


def _items(value: Any, separators: str | None) -> Sequence[Any]:
    """A list from a list, from text that spells one, or from its only item."""
    value = value.tolist() if hasattr(value, "tolist") else value  # An array stands for its numbers.
    if is_nothing(value) or value == "":
        return []
    if _is_bracketed(value):
        value = parse_value(f"[{value[1:-1]}]")
    elif isinstance(value, Unquoted) and separators:
        value = [Unquoted(item) for item in re.split(separators, value) if item]
    return value if isinstance(value, list | tuple) else [value]


def _choice(value: Any, choices: Sequence[str]) -> str:
    text = _scalar(value, str)
    for choice in choices:
        if re.sub("[-_]", "", choice) == re.sub("[-_]", "", text.lower()):
            return choice
    raise ReconError(f"cannot be {text[:60]!r}; {suggest(text, choices)}")


def convert(option: Option, value: Any) -> Any:
    """`value` as the type of the option's default, and within its limits."""
    default = option.default
    value = option.spelling(value) if option.spelling else value
    if option.is_switch:
        return AUTO if str(value).strip().lower() == AUTO else _scalar(value, bool)
    if isinstance(default, list):
        is_of_paths = has_role(option.key, Role.PATH)
        items = [
            item for item in _items(value, None if is_of_paths else r"[\s,;]+") if not (is_of_paths and item == "")
        ]
        if option.lengths and len(items) not in option.lengths:
            raise ReconError(f"needs {' or '.join(map(str, filter(None, option.lengths)))} values, not {len(items)}")
        return [_item(option, item, option.of or type(default[0])) for item in items]
    if not option.choices and is_nothing(value):  # A choice may be called `none`.
        value = ""
    return "" if default == "" and isinstance(value, str) and not value else _item(option, value, type(default))


def _item(option: Option, value: Any, kind: type) -> Any:
    if (isinstance(value, ImportPath) or callable(value)) and has_role(option.key, Role.CODE):
        return value if isinstance(value, ImportPath) else path_of(value)
    if option.choices:
        return _choice(value, option.choices)
    result = _scalar(value, kind)
    if option.is_name:
        return canonical(result)
    if kind is not str and result < option.least:
        raise ReconError(f"must be at least {option.least:g}, not {result}")
    if kind is not str and result > option.most:
        raise ReconError(f"must be at most {option.most:g}, not {result}")
    return result


def plain(value: Any) -> Any:
    """A value whose type nothing prescribes, as what it looks like. The result holds only what a checkpoint can."""
    if is_nothing(value):
        return None
    if _is_bracketed(value):
        return plain(_items(value, separators=None))
    if isinstance(value, Unquoted):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
            return _scalar(value, int if value.lstrip("+-").isdigit() else float)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    for kind, convert_to in _PLAIN.items():
        if isinstance(value, kind):
            return convert_to(value)
    raise ReconError(f"cannot be a {type(value).__name__}; a config holds only numbers, text and lists")


def options(constructor: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """A constructor's keyword arguments, and whether it takes others too."""
    # A module with no constructor of its own has torch's, which seems to take anything but takes nothing.
    if getattr(constructor.__init__, "__qualname__", "") == "Module.__init__":  # type: ignore[misc]
        return {}, False
    parameters = inspect.signature(constructor).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def convert_option(value: Any, parameter: inspect.Parameter) -> Any:
    """`value` as the type that the parameter is annotated with, or else has by default."""
    annotation = parameter.annotation
    choices = get_args(annotation)
    if get_origin(annotation) is Literal and all(isinstance(choice, str) for choice in choices):
        return _choice(value, choices)
    if value is None and parameter.default is None:
        return None
    for kind in _WANTED:
        if annotation in (kind, kind.__name__):
            return "" if kind is str and value == "" else _scalar(value, kind)

    kind = type(parameter.default)
    if kind is int and isinstance(value, float):  # A default of `scale=1` may mean 1.0.
        kind = float
    if kind in (bool, int, float) and annotation is parameter.empty:
        return _scalar(value, kind)
    if kind in (list, tuple) and value is not None:
        return list(_items(value, separators=None))
    return value
