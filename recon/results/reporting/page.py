"""The report as one web page, with no script and no other file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from recon.errors import printable
from recon.results.reporting import markup
from recon.results.reporting.comparison import SetReport
from recon.results.reporting.curves import draw_curves
from recon.results.reporting.drawing import as_png
from recon.results.reporting.examples import Example
from recon.results.reporting.markup import tag
from recon.results.reporting.runs import Method
from recon.results.reporting.tables import Table, tables_of

START = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>recon report</title><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; max-width: 1240px; margin: 2em auto; padding: 0 1em; }
h2 { border-top: 1px solid #ccc; padding-top: 1em; } h2, h3, p, li, summary, figcaption { overflow-wrap: anywhere; }
.wide { overflow-x: auto; } table { font-size: 13px; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3em 1.2em .3em 0; text-align: left; white-space: nowrap; } td { border-top: 1px solid #ddd; }
td:first-child { white-space: normal; } .more td { border: 0; padding-top: 0; } nav a { margin-right: 1.2em; }
figure { margin: 1em 0; } img { max-width: 100%; } p, figcaption { color: #555; font-size: 14px; max-width: 62em; }
details { margin: .6em 0; } summary { cursor: pointer; } .warning { color: #a40000; font-weight: 600; }
</style></head><body><h1>recon report</h1>
"""
NO_FIGURE = (
    "No run has saved what the side-by-side figure needs; test one of them again. These are the centre slice's "
    "zero-filled image, output, target, and error times 5."
)


@dataclass(frozen=True)
class Section:
    report: SetReport
    example: Example | None
    worst: Example | None  # of the baseline, if that is another volume
    previews: dict[str, bytes]  # in place of both


def page(sections: Sequence[Section], methods: Sequence[Method], spread: str) -> str:
    links = (f'<a href="#set{number}">{escape(each.report.name)}</a>' for number, each in enumerate(sections))
    parts = [tag("p", markup.NOTICE), f"<nav>{' '.join(links)}</nav>"]
    for number, section in enumerate(sections):
        parts += [f'<h2 id="set{number}">{escape(section.report.name)}</h2>', *_section(section, spread)]
    if any(run.records for method in methods for run in method.runs):
        caption = "Each run's loss has its own terms and scale."
        parts += [tag("h2", "Training"), _picture(as_png(draw_curves(methods)), caption, caption=caption)]
    folders = (f"{method.name}: {', '.join(run.folder.name for run in method.runs)}" for method in methods)
    parts += [tag("h2", "Runs"), "<ul>", *(tag("li", line) for line in folders), "</ul>"]
    return printable(START + "\n".join(parts) + "</body></html>\n")


def _section(section: Section, spread: str) -> list[str]:
    report = section.report
    parts = [f'<p class="warning">Warning: {escape(warning)}</p>' for warning in report.warnings]
    if not report.comparisons:
        return [tag("p", "This set has no targets, so it has no scores."), *_pictures(section)]
    for comparison in report.comparisons:
        scores, *tests = tables_of(report, comparison, spread)
        if comparison.is_whole:
            parts += [markup.html(scores), *_pictures(section), *map(_titled, tests)]
        else:
            parts += [_titled(scores), *(_folded("Paired tests", markup.html(table)) for table in tests)]
    return parts


def _titled(table: Table) -> str:
    return tag("h3", table.title) + markup.html(table)


def _folded(title: str, content: str) -> str:
    return f"<details>{tag('summary', title)}{content}</details>"


def _pictures(section: Section) -> list[str]:
    parts = []
    if example := section.example:
        parts.append(_picture(example.png, example.caption))
        if example.gif:
            parts.append(_picture(example.gif, "All frames of the same slice", kind="gif"))
    if worst := section.worst:
        parts.append(_folded("The volume with the baseline's worst SSIM", _picture(worst.png, worst.caption)))
    if section.previews:
        parts += [tag("p", NO_FIGURE), *(_picture(png, name, caption=name) for name, png in section.previews.items())]
    return parts


def _picture(content: bytes, description: str, caption: str = "", kind: str = "png") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    below = tag("figcaption", caption) if caption else ""
    return f'<figure><img alt="{escape(description)}" src="{source}">{below}</figure>'
