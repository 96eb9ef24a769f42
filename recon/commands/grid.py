"""The runs of a sweep: every combination of its settings, under every seed."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from recon.config.node import ARGS, KEYS, NAME
from recon.config.parsing import read_overrides
from recon.errors import ReconError

MAX_RUNS = 1000
MAX_FOLDER = 100  # characters
SET_BY_THE_SWEEP = {"OUTPUT_DIR": "give it once, for the whole sweep", "RNG_SEED": "give --seeds"}


@dataclass(frozen=True)
class Choice:
    name: str
    words: list[str]  # overrides


@dataclass(frozen=True)
class Point:
    method: str
    folder: str  # below the sweep's
    words: list[str]


def points(cases: Sequence[Sequence[str]], varied: Sequence[Sequence[str]], seeds: Sequence[int]) -> list[Point]:
    """All methods run under the first seed before any under the second, so that a comparison comes early."""
    axes = [[_case(words) for words in cases]] if cases else []
    endings = Counter(_ending(key) for key, *_ in varied)
    axes += [_axis(key, values, is_ambiguous=endings[_ending(key)] > 1) for key, *values in varied]
    _check_keys(axes)
    if math.prod(map(len, axes)) * len(seeds) > MAX_RUNS:
        raise ReconError(f"this sweep is past the limit of {MAX_RUNS:,} runs")

    settings = [
        Choice(", ".join(each.name for each in choices) or "run", [word for each in choices for word in each.words])
        for choices in itertools.product(*axes)
    ]
    folders = [re.sub(r"[^\w.=+-]+", "_", each.name)[:MAX_FOLDER].strip("._-") or "run" for each in settings]
    for folder, uses in Counter(folder.lower() for folder in folders).items():
        if uses > 1 or folder == "report":
            raise ReconError(f"the folder {folder} would be needed twice; give each setting once, or name it by --case")
    return [
        Point(method=setting.name, folder=f"{folder}/seed_{seed}", words=[*setting.words, "RNG_SEED", str(seed)])
        for seed in dict.fromkeys(seeds)
        for setting, folder in zip(settings, folders, strict=True)
    ]


def before_overrides(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """A flag takes all the words up to the next. From the first config key on, they are overrides for every run."""
    end = next((place for place, word in enumerate(words) if _is_key(word)), len(words))
    return list(words[:end]), list(words[end:])


def seeds_of(words: Sequence[str]) -> list[int]:
    texts = " ".join(words).replace(",", " ").split()
    if not all(text.isdecimal() for text in texts):
        raise ReconError(f"--seeds needs whole numbers from 0 on, not {' '.join(words)[:60]}")
    return list(map(int, texts))


def _is_key(word: str) -> bool:
    key = word.partition("=")[0]
    key = key.upper() if "." in key else key  # A plain word such as `debug` may well be a value.
    return key in KEYS or key.startswith(f"{ARGS}.")


def _ending(key: str) -> str:
    return key.rpartition(".")[2].upper()


def _case(words: Sequence[str]) -> Choice:
    name, *overrides = words
    if _is_key(name):
        raise ReconError(f"--case needs a name before its overrides, not {name}")
    return Choice(name, overrides)


def _axis(key: str, values: Sequence[str], is_ambiguous: bool) -> list[Choice]:
    if not values:
        raise ReconError(f"--vary {key} needs values after the key, with spaces between them")
    label = "" if key.upper() == NAME else f"{key if is_ambiguous else key.rpartition('.')[2]}="
    return [Choice(f"{label}{value}", [key, value]) for value in values]


def _check_keys(axes: list[list[Choice]]) -> None:
    """A key on two axes would make runs that are the same under different names."""
    uses: Counter[str] = Counter()
    for axis in axes:
        uses.update({setting.key.upper() for choice in axis for setting in read_overrides(choice.words)})
    for key, count in uses.items():
        if key in SET_BY_THE_SWEEP:
            raise ReconError(f"{key} cannot vary; {SET_BY_THE_SWEEP[key]}")
        if count > 1:
            raise ReconError(f"{key} is varied twice")
