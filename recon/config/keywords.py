"""The options that are keywords and flags as well as keys. All three ways to give one are checked alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recon.config.node import Config, Inherited, flatten
from recon.config.parsing import convert
from recon.defaults import PIPELINE_OPTIONS, READ_OPTIONS
from recon.errors import ReconError, about, suggest
from recon.files import storage
from recon.formats.options import ReadOptions
from recon.options import Option
from recon.structures import Pipeline

READ_KEYWORDS = (*READ_OPTIONS, "shift_image")


def _checked(given: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """None stands for an option that is not given."""
    values = {}
    for name, value in given.items():
        if name not in options:
            raise ReconError(f"unknown option {name}; {suggest(name, options)}")
        if value is not None:
            with about(name):
                values[name] = convert(options[name], value)
    return values


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """`shift_image` stands for the shifts along all axes."""
    given = dict(given)
    if (shifts := given.pop("shift_image", None)) is not None:
        given |= {
            f"shift_{axis}": shifts for axis in ("rows", "columns", "slices") if given.get(f"shift_{axis}") is None
        }
    return ReadOptions(**_checked(given, READ_OPTIONS))


def read_options_of(cfg: Config) -> ReadOptions:
    values = flatten(cfg)
    if storage.is_remote(cfg.DATA.SEQ):
        values["DATA.SEQ"] = str(storage.local(cfg.DATA.SEQ))
    return ReadOptions(**{name: values[option.key] for name, option in READ_OPTIONS.items()})


def pipeline_of_config(cfg: Config) -> Pipeline:
    values = flatten(cfg)
    keys = {name: option.key for name, option in PIPELINE_OPTIONS.items()}
    inherited = frozenset(name for name, key in keys.items() if isinstance(cfg.origins.get(key), Inherited))
    return Pipeline(**{name: values[key] for name, key in keys.items()}, inherited=inherited)


def with_options(pipeline: Pipeline, given: Mapping[str, Any]) -> Pipeline:
    """A pipeline with the user's own choices."""
    changes = _checked(given, PIPELINE_OPTIONS)
    pipeline = replace(pipeline, **changes, inherited=pipeline.inherited - changes.keys())
    if "compression" in changes and not pipeline.compress:
        raise ReconError("--compression needs --compress COILS")
    return replace(pipeline, shortcuts=tuple(name for name in pipeline.shortcuts if name not in changes))
