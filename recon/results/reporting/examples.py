"""The pictures of one volume of a set, each made when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from recon.results.reporting import figure
from recon.results.reporting.comparison import SetReport
from recon.results.reporting.drawing import as_png
from recon.results.reporting.images import Slices, choose_volume, file_of, read_slices
from recon.results.reporting.view import Settled, View, settle


@dataclass(frozen=True)
class Example:
    slices: Slices
    view: Settled

    @cached_property
    def figure(self) -> Any:
        return figure.draw_comparison(self.slices, self.view)

    @cached_property
    def png(self) -> bytes:
        return as_png(self.figure)

    @cached_property
    def gif(self) -> bytes | None:
        """Only cine has one."""
        return figure.animation(self.slices, self.view) if len(self.slices.zero_filled.frames) > 1 else None

    @property
    def caption(self) -> str:
        return figure.caption_of(self.slices, self.view)


def example_of(report: SetReport, volume: str, index: int | None, view: View) -> Example | None:
    slices = read_slices(report, choose_volume(report, volume), index)
    return Example(slices, settle(view, slices)) if slices else None


def previews_of(report: SetReport, volume: str) -> dict[str, bytes]:
    """Each method's own PNG of a volume. That is all there is of a test by the first release."""
    name = choose_volume(report, volume)
    paths = {method: file_of(seeds[0], name, "previews", ".png") for method, seeds in report.tests.items()}
    return {f"{method}: {name}": path.read_bytes() for method, path in paths.items() if path}
