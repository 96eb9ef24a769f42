"""Tables of boxes in the layout of fastMRI+ (Zhao et al., Scientific Data 9:152, 2022)."""

from dataclasses import dataclass
from pathlib import Path

from recon.datasets.labels import tables
from recon.errors import ReconError, about
from recon.physics.cropping import Window

PLACE = ("x", "y", "width", "height")
COLUMNS = ("file", "slice", *PLACE, "label")


@dataclass(frozen=True)
class Box:
    line: int  # of the table
    label: str
    slice: int
    x: int
    y: int
    width: int
    height: int

    def window(self, slices: int, rows: int, columns: int) -> Window:
        """Its pixels in an image of that size. It was drawn on the image turned upside down."""
        top = rows - self.y - self.height
        if not (0 <= self.slice < slices and -self.height < top < rows and -self.width < self.x < columns):
            raise ReconError(f"the box on line {self.line} lies outside an image of {(slices, rows, columns)}")
        return slice(max(top, 0), top + self.height), slice(max(self.x, 0), self.x + self.width)


def read(path: Path) -> dict[str, list[Box]]:
    """By the table's key of each scan. A row about a whole study has no box, and adds none."""
    boxes: dict[str, list[Box]] = {}
    with about(path):
        for line, row in tables.rows(path, COLUMNS):
            of_scan = boxes.setdefault(row["file"], [])
            if box := box_of(line, row):
                of_scan.append(box)
    return boxes


def box_of(line: int, row: tables.Row) -> Box | None:
    if all(tables.is_blank(row[name]) for name in PLACE):
        return None
    place = {name: tables.whole_number(line, row, name) for name in ("slice", "x", "y")}
    size = {name: tables.whole_number(line, row, name, least=1) for name in ("width", "height")}
    return Box(line=line, label=row["label"] or "unlabelled", **place, **size)
