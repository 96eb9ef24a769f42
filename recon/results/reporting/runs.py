"""What the folders of runs hold, and which of them are seeds of one method."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recon.errors import ReconError, summarise
from recon.files.local import read_text
from recon.files.sources import source_names
from recon.metrics.quality import Scores
from recon.metrics.tasks import FULLY_SAMPLED
from recon.results.saved_volumes import DETAILS, SCORES
from recon.runtime.logs import logger
from recon.runtime.writers import METRICS

MAX_MIB = 256
SWEEP = "sweep.json"  # It lists the folders of a sweep's runs, by the name of their method.
SEED_IN_NAME = re.compile(r"([-_ ,.]+(seed|run|s)?|seed)?[-_ =]*\d*$", re.IGNORECASE)

ByVolume = dict[str, Scores]


@dataclass(frozen=True)
class Block:
    """The scores of whole images, or of one region."""

    model: ByVolume
    zero_filled: ByVolume


@dataclass(frozen=True)
class Details:
    """The content of details.json. The first release wrote none."""

    setting: str = ""
    inputs: str = ""  # a hash of the data and the code that it was trained with, where those are known
    seeds: str = ""
    weights: str = ""
    condition: str = ""
    parameters: int | None = None
    seconds: float | None = None
    memory_mib: float | None = None
    device: str = ""
    higher_is_better: dict[str, bool | None] = field(default_factory=dict)
    contrasts: dict[str, str] = field(default_factory=dict)
    people: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TestedSet:
    folder: Path
    whole: Block
    regions: dict[str, Block]
    unscored: list[str]
    details: Details
    accelerations: dict[str, float] = field(default_factory=dict)  # as achieved, by volume
    caveats: list[str] = field(default_factory=list)
    tasks: dict[str, Scores] = field(default_factory=dict)  # of the whole set, by a name such as segmentation

    __test__ = False  # It is no class of pytest's.

    @property
    def volumes(self) -> list[str]:
        return [*self.whole.model, *self.unscored]


@dataclass(frozen=True)
class Run:
    folder: Path
    sets: dict[str, TestedSet]
    records: list[dict[str, Any]]  # of metrics.jsonl

    @property
    def details(self) -> Details:
        return next((tested.details for tested in self.sets.values()), Details())

    @property
    def experiment(self) -> str:
        """It is the same for runs that differ in their seed alone."""
        return self.details.setting + self.details.inputs


@dataclass(frozen=True)
class Method:
    """Runs that differ in their seed alone."""

    name: str
    runs: list[Run]

    def tests_on(self, set_name: str) -> list[TestedSet]:
        return [run.sets[set_name] for run in self.runs if set_name in run.sets]


def find_methods(words: Sequence[str]) -> list[Method]:
    """Each word is a run's folder, a sweep's folder, or `NAME=FOLDER`. Runs under one name are taken for its seeds."""
    entries = [entry for word in words for entry in _entries(word)]
    if repeated := [path for path, uses in Counter(folder.resolve() for _, folder in entries).items() if uses > 1]:
        logger.warning("%s is given more than once, and counts once", summarise(map(str, repeated)))
    entries = list({folder.resolve(): (name, folder) for name, folder in entries}.values())
    runs = [load_run(folder) for _, folder in entries]
    unnamed = iter(source_names(str(folder) for given, folder in entries if not given))
    folder_names = [given or next(unnamed) for given, _ in entries]
    seeds_of_setting = Counter((run.experiment, run.details.seeds) for run in runs)

    groups: dict[tuple[str, str], list[tuple[str, Run]]] = {}
    for (given, _), folder_name, run in zip(entries, folder_names, runs, strict=True):
        setting = run.experiment
        # Two runs with one setting and one seed differ in something that no config shows, such as their code.
        is_a_seed = setting and seeds_of_setting[setting, run.details.seeds] == 1
        key = ("name", given) if given else ("setting", setting) if is_a_seed else ("folder", folder_name)
        groups.setdefault(key, []).append((folder_name, run))

    shared = [_shared_name([name for name, _ in members]) for members in groups.values()]
    return [
        Method(name if name and shared.count(name) == 1 else members[0][0], [run for _, run in members])
        for name, members in zip(shared, groups.values(), strict=True)
    ]


def _shared_name(names: list[str]) -> str:
    """`rim` for `rim_seed0` and `rim_seed1`."""
    return names[0] if len(set(names)) == 1 else SEED_IN_NAME.sub("", os.path.commonprefix(names), count=1)


def _entries(word: str) -> list[tuple[str, Path]]:
    """Folders of runs, each with the name of its method if one is given."""
    name, _, path = word.partition("=") if "=" in word and not os.path.exists(word) else ("", "", word)
    folder = Path(path).expanduser()
    if not (folder / SWEEP).is_file():
        return [(name, folder)]
    with _parsing(folder / SWEEP) as text:
        listed = [(method, folder / run) for method, runs in json.loads(text)["methods"].items() for run in runs]
    if missing := [run for _, run in listed if not any(run.glob(f"test/*/{SCORES}"))]:
        logger.warning("%s: not tested yet, and left out", summarise(map(str, missing)))
    if len(missing) == len(listed):
        raise ReconError(f"{folder}: none of the sweep's runs has been tested yet")
    tested = [(method, run) for method, run in listed if run not in missing]
    for method in dict(tested):
        _refuse_unlike_seeds([run for own, run in tested if own == method])
    return [(f"{name} {method}".strip(), run) for method, run in tested]


def _refuse_unlike_seeds(folders: list[Path]) -> None:
    """Their mean would be that of no method."""
    details = [_read_details(path) for folder in folders for path in folder.glob(f"test/*/{DETAILS}")]
    if len({each.setting for each in details}) > 1 or len({each.inputs for each in details} - {""}) > 1:
        raise ReconError(
            f"{summarise(map(str, folders))}: differ in more than their seed, so they are not one method; "
            "run the sweep again, which names what has changed"
        )


def load_run(folder: Path) -> Run:
    sets = {path.parent.name: _read_set(path.parent) for path in sorted(folder.glob(f"test/*/{SCORES}"))}
    records = _read_records(folder / METRICS) if (folder / METRICS).exists() else []
    if not sets and not records:
        raise ReconError(f"{folder}: not the OUTPUT_DIR of a run; it has neither {METRICS} nor test/*/{SCORES}")
    return Run(folder=folder, sets=sets, records=records)


@contextmanager
def _parsing(path: Path) -> Iterator[str]:
    text = read_text(path, MAX_MIB)
    try:
        yield text
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        raise ReconError(f"{path}: damaged, or not written by recon") from None


def _read_set(folder: Path) -> TestedSet:
    def numbers(volumes: dict[str, Any]) -> ByVolume:
        return {name: {metric: float(x) for metric, x in scores.items()} for name, scores in volumes.items()}

    def block(content: dict[str, Any]) -> Block:
        return Block(model=numbers(content["volumes"]), zero_filled=numbers(content["zero_filled"]["volumes"]))

    details = _read_details(folder / DETAILS) if (folder / DETAILS).exists() else Details()
    with _parsing(folder / SCORES) as text:
        content = json.loads(text)
        return TestedSet(
            folder=folder,
            whole=block(content),
            regions={region: block(part) for region, part in content.get("regions", {}).items()},
            unscored=list(map(str, content.get("unscored", []))),
            details=details,
            accelerations={name: float(x) for name, x in content.get("acceleration", {}).get("volumes", {}).items()},
            caveats=list(map(str, content.get("caveats", {}).values())),
            tasks=numbers(dict(_of_tasks(content.get("tasks", {})))),
        )


def _of_tasks(tasks: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for task, block in tasks.items():
        for name, part in ((task, block), (f"{task} of the fully sampled image", block.get(FULLY_SAMPLED))):
            if part:
                yield name, {metric.replace("_k", f"_{part.get('k')}"): x for metric, x in part["mean"].items()}


def _read_details(path: Path) -> Details:
    with _parsing(path) as text:
        content = json.loads(text)
        return Details(
            setting=str(content["setting"]),
            inputs=str(content.get("inputs", "")),
            seeds=str(content["seeds"]),
            weights=str(content["weights"]),
            condition=str(content["condition"]),
            parameters=int(content["parameters"]),
            seconds=float(content["seconds_per_slice"]),
            memory_mib=float(content["peak_memory_mib"]),
            device=str(content["device"]),
            higher_is_better=dict(content["higher_is_better"]),
            contrasts={volume: str(contrast) for volume, contrast in content["contrasts"].items()},
            people={volume: str(person) for volume, person in content["people"].items()},
        )


def _read_records(path: Path) -> list[dict[str, Any]]:
    with _parsing(path) as text:
        *lines, _ = text.split("\n")  # A live run's last line may be unfinished.
        return [dict(json.loads(line)) for line in lines if line.strip()]
