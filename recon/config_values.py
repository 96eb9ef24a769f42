"""Turns what was typed into the type that a key or a model's option needs."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from recon.config_limits import CHOICES, ITEM_TYPES, RANGES
from recon.config_text import Unquoted, parse_value
from recon.errors import ReconError, suggest

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_PLAIN: dict[type, type] = {bool: bool, Integral: int, Real: float, str: str, os.PathLike: str}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value.lower() in ("", "~", "null", "none"))


def _scalar(value: Any, kind: type) -> Any:
    text = str(value).strip()
    if isinstance(value, str | Real | os.PathLike):
        if kind is str and text:
            return text
        if kind is bool and text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        if kind in (int, float):
            try:
                number = float(text)
                if math.isfinite(number) and (kind is float or number.is_integer()):
                    return int(text) if kind is int and text.isdigit() else kind(number)
            except ValueError:
                pass
    raise ReconError(f"needs {_WANTED[kind]}, not {text[:60]!r}" if text else f"needs {_WANTED[kind]}, but is empty")


def _items(value: Any, separators: str | None) -> Sequence[Any]:
    """A list from a list, from text that spells one, or from its only item."""
    if is_nothing(value) or value == "":
        return []
    if isinstance(value, Unquoted) and value[0] + value[-1] in ("[]", "()"):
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


def _output_crop(value: Any) -> str:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).lower()
    if size := re.fullmatch(r"[\[(]?\s*([1-9]\d{0,5})(?:[\sx×,]+([1-9]\d{0,5}))?\s*[\])]?", text):
        return f"{size[1]}x{size[2] or size[1]}"
    return _choice(text, ("header", "train", "none"))


def convert(key: str, value: Any, default: Any) -> Any:
    """`value` as the type of the key's default, and within the key's range."""
    name = key.rpartition(".")[2]
    if name == "OUTPUT_CROP":
        return _output_crop(value)
    if name == "AXES" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if name in CHOICES and isinstance(default, list):
        return [_choice(item, CHOICES[name]) for item in _items(value, r"[\s,;]+")]
    if name in CHOICES:
        return _choice(value, CHOICES[name])
    result: Any
    if isinstance(default, list):
        kind = ITEM_TYPES.get(name) or type(default[0])
        holds_paths = key.startswith("DATA.") and kind is str
        items = _items(value, None if holds_paths else r"[\s,;]+")
        result = [_scalar(item, kind) for item in items if not (holds_paths and item == "")]
    elif default == "" and (is_nothing(value) or value == ""):
        result = ""
    else:
        result = _scalar("" if is_nothing(value) else value, type(default))
    low, high = RANGES.get(name, (0, math.inf))
    for number in result if isinstance(result, list) else [result]:
        if not isinstance(number, str) and not low <= number <= high:
            raise ReconError(f"must be {f'at least {low:g}' if number < low else f'at most {high:g}'}, not {number}")
    return result


def plain(value: Any) -> Any:
    """A value whose type nothing prescribes, as what it looks like. The result holds only what a checkpoint can."""
    if is_nothing(value):
        return None
    if isinstance(value, Unquoted):
        if value[0] + value[-1] in ("[]", "()"):
            return plain(_items(value, None))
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
    inherited = getattr(constructor.__init__, "__qualname__", "") == "Module.__init__"  # type: ignore[misc]
    parameters = [] if inherited else list(inspect.signature(constructor).parameters.values())
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def convert_option(value: Any, parameter: inspect.Parameter) -> Any:
    """`value` as the type that the parameter is annotated with, or else has by default."""
    if get_origin(parameter.annotation) is Literal and all(isinstance(c, str) for c in get_args(parameter.annotation)):
        return _choice(value, get_args(parameter.annotation))
    for kind in _WANTED:
        if parameter.annotation in (kind, kind.__name__) and not (value is None and parameter.default is None):
            return "" if kind is str and value == "" else _scalar(value, kind)
    kind = type(parameter.default)
    if kind in (bool, int, float) and parameter.annotation is parameter.empty:
        return _scalar(value, float if kind is int and isinstance(value, float) else kind)  # `scale=1` may mean 1.0
    return list(_items(value, None)) if kind in (list, tuple) and value is not None else value
