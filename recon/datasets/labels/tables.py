"""Tables of labels, as spreadsheets and scripts save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from recon.datasets.labels.matching import parts_of
from recon.errors import ReconError
from recon.files.local import read_text

SUFFIXES = (".csv", ".tsv")
MAX_MIB = 64
SEPARATORS = ",;\t"
TITLE_LINES = 20  # The header may stand below this many lines.

Row = dict[str, str]


def is_table(source: str) -> bool:
    return source.lower().endswith(SUFFIXES)


def is_blank(cell: str) -> bool:
    return cell.lower() in ("", "nan", "na")


def whole_number(line: int, row: Row, name: str, least: int | None = None) -> int:
    found = re.fullmatch(r"([-+]?\d{1,9})([.,]0{0,2})?", row[name])
    if not found or (least is not None and int(found[1]) < least):
        bound = "" if least is None else f" from {least} on"
        raise ReconError(f"line {line}: {name} must be a whole number{bound}, not {row[name][:20]!r}")
    return int(found[1])


def rows(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, Row]]:
    """The rows below the header that are not empty, each with the number of its line.

    All must name a file. Its name loses its suffix, and has one spelling in all rows.
    """
    lines = io.StringIO(read_text(path, MAX_MIB), newline=None).readlines()
    spellings: dict[str, str] = {}
    try:
        first, separator, header = _header(lines, needed)
        places = {name: header.index(name) for name in (*needed, *optional) if name in header}
        reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            line = first + reader.line_num
            cells = [" ".join(cell.split()) for cell in cells]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            if any(cells[len(header) :]) or len(cells) <= max(places.values()):
                raise ReconError(f"line {line} has {len(cells)} cells, but the header {len(header)}")
            if not parts_of(cells[places["file"]]):
                raise ReconError(f"line {line} names no file")
            row = dict.fromkeys(optional, "") | {name: cells[place] for name, place in places.items()}
            key = PurePosixPath(*parts_of(row["file"])).as_posix()
            yield line, row | {"file": spellings.setdefault(key.lower(), key)}
    except csv.Error as error:
        raise ReconError(f"is not valid CSV ({error})") from None


def _header(lines: list[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of its line, its separator, and its names."""
    for number, line in enumerate(lines[:TITLE_LINES], 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if all(names.count(name) == 1 for name in needed):
                return number, separator, names
    raise ReconError(f"has no header with each of the columns {', '.join(needed)}")
