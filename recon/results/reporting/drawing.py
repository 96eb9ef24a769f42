"""What all figures share: matplotlib's settings, and their files."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

SETTINGS: Any = {
    "text.parse_math": False,  # A user's name stays text.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "font.size": 8,
}
DPI = 160


@contextmanager
def styled() -> Iterator[None]:
    """For making a figure and for saving it."""
    import matplotlib  # It is slow to import.

    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_figure(inches: tuple[float, float], **options: Any) -> Any:
    from matplotlib.figure import Figure

    return Figure(inches, **options)


def as_png(figure: Any) -> bytes:
    file = io.BytesIO()
    with styled():
        figure.savefig(file, format="png", dpi=DPI)
    return file.getvalue()


def as_pdf(figures: Sequence[Any]) -> bytes:
    """A page for each."""
    from matplotlib.backends.backend_pdf import PdfPages

    file = io.BytesIO()
    with styled(), PdfPages(file, metadata={"CreationDate": None}) as pages:
        for figure in figures:
            pages.savefig(figure)
    return file.getvalue()
