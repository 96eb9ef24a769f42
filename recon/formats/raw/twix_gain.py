"""Siemens may receive the strong lines at the centre of k-space at a lower gain, and flags them for a correction."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from recon.formats.raw.lines import Kind, Line, RawScan
from recon.formats.raw.twix_file import Protocol

NUMBER = rb"[-+]?\d{1,20}(?:\.\d{0,40})?(?:[eE][-+]?\d{1,2})?"
SPACE = rb"\s{0,80}"
MOST_LISTS = 20
LIST_BYTES = 2**15  # The factors follow within so much of their name.
MOST_PAIRS = 32
INWARDS = 1.2  # A line is about this many times as strong as the next ones further out.


def corrected(raw: RawScan, flagged: set[int], protocol: Protocol) -> RawScan:
    """`flagged` holds the places of those lines. The header's factors count if the lines are in fact that weak."""
    lines = [line for line in raw.of_kind(Kind.IMAGE) if line.place in flagged]
    factors = _factors(protocol, coils=len(lines[0].data)) if lines else None
    if factors is None or not _are_weak(raw, flagged, factors):
        return raw

    def with_gain(line: Line) -> Line:
        is_weak = line.place in flagged and len(line.data) == len(factors)
        return replace(line, data=line.data * factors[:, None]) if is_weak else line

    def read(lines: Sequence[Line]) -> list[Line]:
        return list(map(with_gain, raw.read(lines)))

    return replace(raw, read=read)


def _are_weak(raw: RawScan, flagged: set[int], factors: np.ndarray) -> bool:
    """Whether the factors bring them nearer to their neighbours without the flag, if they have any."""
    lines = raw.of_kind(Kind.IMAGE)
    plain = {(line.image, line.offset): line for line in lines if line.place not in flagged}
    neighbours = (
        (line, plain.get((line.image, (line.offset[0] + step, line.offset[1]))))
        for line in lines
        for step in (-2, -1, 1, 2)
        if line.place in flagged
    )
    pairs = list(islice(((line, other) for line, other in neighbours if other), MOST_PAIRS))
    norms = np.array([[np.linalg.norm(line.data.astype(complex)) for line in raw.read(pair)] for pair in pairs])
    return not pairs or bool(np.median(norms[:, 0] / norms[:, 1]) * np.abs(factors).mean() ** 0.5 < INWARDS)


def _factors(protocol: Protocol, coils: int) -> np.ndarray | None:
    for parts in _listed(protocol, coils):
        factors = np.array([complex(float(real or 0), float(imaginary or 0)) for real, imaginary in parts])
        if len(factors) == coils and factors.all():
            return factors.astype(np.complex64)
    return None


def _listed(protocol: Protocol, coils: int) -> Iterator[list[tuple[Any, Any]]]:
    """The real and imaginary parts, in each of the ways that a header may list them. A zero may be left out."""
    name = "axRawDataCorrectionFactor[0][{}].d{}"
    texts = [[protocol.text(name.format(coil, part)).encode() for part in ("Re", "Im")] for coil in range(coils)]
    yield [
        (real, imaginary)
        for real, imaginary in texts
        if re.fullmatch(rb"(%b)? (%b)?" % (NUMBER, NUMBER), real + b" " + imaginary)
    ]

    value = rb"\{%b(%b)?%b\}%b" % (SPACE, NUMBER, SPACE, SPACE)
    element = rb'\{%b"[^"]{1,40}"%b\}%b' % (SPACE, SPACE, SPACE) + 3 * value  # its name, its scale, and the two parts
    for found in islice(re.finditer(rb'"dRawDataCorrectionFactorIm"', protocol.content), MOST_LISTS):
        listed = protocol.content[found.end() : found.end() + LIST_BYTES].partition(b"<Param")[0]
        yield [(real, imaginary) for _, real, imaginary in re.findall(element, listed)]

    row = rb'"dRawDataCorrectionFactor%b">%b\{([^<}]{0,9999})'
    rows = (re.search(row % (part, SPACE), protocol.content) for part in (b"Re", b"Im"))
    yield list(zip(*(re.findall(NUMBER, found[1]) if found else [] for found in rows), strict=False))
