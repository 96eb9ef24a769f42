"""The report as one web page, with no script and no other file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jinja2 import Environment, PackageLoader

from recon.errors import printable
from recon.results.reporting import markup
from recon.results.reporting.comparison import SetReport
from recon.results.reporting.curves import draw_curves
from recon.results.reporting.drawing import as_png
from recon.results.reporting.examples import Example
from recon.results.reporting.runs import Method
from recon.results.reporting.tables import tables_of


@dataclass(frozen=True)
class Section:
    report: SetReport
    example: Example | None
    worst: Example | None  # of the baseline, if that is another volume
    previews: dict[str, bytes]  # in place of both


def page(sections: Sequence[Section], methods: Sequence[Method], spread: str) -> str:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    has_curves = any(run.records for method in methods for run in method.runs)
    text = templates.get_template("page.html").render(
        sections=sections,
        methods=methods,
        curves=as_png(draw_curves(methods)) if has_curves else None,
        notice=markup.NOTICE,
        tables_of=partial(tables_of, spread=spread),
        base64=lambda content: base64.b64encode(content).decode(),
    )
    return printable(text + "\n")
