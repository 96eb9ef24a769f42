"""`recon report`: compares runs in tables, tests and figures. The first is the baseline."""

import argparse
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recon.errors import ReconError, about, printable, suggest
from recon.files.spreadsheets import as_csv
from recon.options import REPORT_SUFFIXES
from recon.provenance import ledger, people
from recon.results.reporting import markup, tables
from recon.results.reporting.comparison import Choices, SetReport, compare
from recon.results.reporting.drawing import as_pdf
from recon.results.reporting.examples import Example, example_of, previews_of
from recon.results.reporting.images import choose_volume
from recon.results.reporting.page import Section, page
from recon.results.reporting.runs import Method, find_methods
from recon.results.reporting.view import View
from recon.runtime.logs import logger

IN_A_FOLDER = ("report.html", "tables.csv", "tables.tex", "tables.md")
NO_FIGURE = "no run has saved what its figure needs; test one of them again"


def main(args: argparse.Namespace) -> None:
    write(contents_of(args))


def contents_of(args: argparse.Namespace) -> dict[Path, bytes]:
    outputs = [path.expanduser() for path in args.output or [Path("report.html")]]
    for path in outputs:
        if path.suffix.lower() not in (*REPORT_SUFFIXES, "") and not path.is_dir():
            raise ReconError(
                f"{path}: its name must end in one of {', '.join(REPORT_SUFFIXES)}, or in none for a folder"
            )
    methods = _baseline_first(find_methods(args.runs), args.baseline)
    pattern = people.compiled(args.person_pattern) if args.person_pattern else None
    choices = Choices(unit=args.unit, person_pattern=pattern, all_pairs=args.all_pairs)
    report = Report(methods, [compare(name, methods, choices) for name in _set_names(methods, args.sets)], args)
    for each in report.sets:
        for warning in each.warnings:
            logger.warning("%s: %s", each.name, warning)

    files: dict[Path, bytes] = {}
    for path in outputs:
        is_folder = path.is_dir() or not path.suffix
        files |= report.files_in(path) if is_folder else {path: report.content(path.suffix.lower())}
    return files


def write(files: dict[Path, bytes]) -> None:
    """All of them, or none if one would replace a file of the user's."""
    for path, content in files.items():
        if not ledger.holds(path, content):
            ledger.check_replaceable(path)
    for path, content in files.items():
        ledger.write(path, content)
        print(printable(str(path)))


def _baseline_first(methods: list[Method], baseline: str | None) -> list[Method]:
    names = [method.name for method in methods]
    if baseline is not None and baseline not in names:
        raise ReconError(f"--baseline: there is no method {baseline}; {suggest(baseline, names)}")
    return sorted(methods, key=lambda method: method.name != baseline)


def _set_names(methods: list[Method], wanted: list[str] | None) -> list[str]:
    """In the order in which people count, so that 4x comes before 10x."""
    names = {name for method in methods for run in method.runs for name in run.sets}
    for name in wanted or ():
        if name not in names:
            raise ReconError(f"--set: no run has the set {name}; {suggest(name, sorted(names))}")

    def in_order(name: str) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

    return list(dict.fromkeys(wanted)) if wanted else sorted(names, key=in_order)


@dataclass
class Report:
    methods: list[Method]
    sets: list[SetReport]
    args: argparse.Namespace

    @cached_property
    def examples(self) -> dict[str, Example | None]:
        """By the name of the set. One that lacks the chosen volume has no entry."""
        args = self.args
        view = View(args.frame, args.inset and tuple(args.inset), args.white, args.error_range, args.flip)
        volume = args.volume or "median"
        having = [each for each in self.sets if _has_volume(each, volume)]
        examples = {}
        for each in having or self.sets:  # If none has it, the first says so.
            with about(each.name):
                examples[each.name] = example_of(each, volume, args.slice, view)
        return examples

    def content(self, suffix: str) -> bytes:
        if suffix in (".pdf", ".png", ".gif"):
            return self._figures(suffix)
        if suffix == ".csv":
            return as_csv(tables.records(self.sets)).encode()
        if suffix in (".html", ".htm"):
            return page(list(map(self._section, self.sets)), self.methods, self.args.spread).encode()
        pages = [tables.tables_of(each, part, self.args.spread) for each in self.sets for part in each.comparisons]
        return (markup.latex(pages) if suffix == ".tex" else markup.markdown(pages)).encode()

    def files_in(self, folder: Path) -> dict[Path, bytes]:
        files = {folder / name: self.content(Path(name).suffix) for name in IN_A_FOLDER}
        for name, example in self.examples.items():
            if example is None:
                logger.warning("%s: %s", name, NO_FIGURE)
                continue
            files[folder / f"figure_{name}.pdf"] = as_pdf([example.figure])
            files[folder / f"figure_{name}.png"] = example.png
            if example.gif:
                files[folder / f"figure_{name}.gif"] = example.gif
        return files

    def _figures(self, suffix: str) -> bytes:
        if not self.examples or None in self.examples.values():
            name = next((name for name, example in self.examples.items() if example is None), "there is no test")
            raise ReconError(f"{name}: {NO_FIGURE}")
        examples = list(filter(None, self.examples.values()))
        if suffix == ".pdf":
            return as_pdf([example.figure for example in examples])
        if len(examples) > 1:
            raise ReconError(f"a {suffix} shows one set; choose one of {', '.join(self.examples)} with --set")
        content = examples[0].png if suffix == ".png" else examples[0].gif
        if content is None:
            raise ReconError(f"{examples[0].slices.volume} has one frame, and so no animation")
        return content

    def _section(self, report: SetReport) -> Section:
        args = self.args
        example = self.examples.get(report.name)
        has_worst = example and args.volume is None and choose_volume(report, "worst") != example.slices.volume
        needs_previews = example is None and report.name in self.examples
        return Section(
            report=report,
            example=example,
            worst=example_of(report, "worst", None, View(flip=args.flip)) if has_worst else None,
            previews=previews_of(report, args.volume or "median") if needs_previews else {},
        )


def _has_volume(report: SetReport, volume: str) -> bool:
    try:
        choose_volume(report, volume)
    except ReconError:
        return False
    return True
