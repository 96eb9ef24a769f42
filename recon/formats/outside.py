"""Reads a format of the user's own, through a function that they name by its import path."""

from pathlib import Path

import numpy as np

from recon.errors import ReconError, first_line
from recon.formats.scans import LoadedScan, open_loaded
from recon.registry import imported
from recon.structures import Volume


def suffixes(reader: str) -> tuple[str, ...]:
    """Of the files that go to this reader."""
    found = getattr(imported(reader, "reader"), "suffixes", None) if reader else ()
    if found is None:
        raise ReconError(f'the reader {reader} must say which files it reads, as in read.suffixes = [".raw"]')
    return tuple(suffix.lower() for suffix in ([found] if isinstance(found, str) else found))


def _load(path: Path, reader: str, identity: int) -> LoadedScan:
    """`identity` keeps a function that a notebook defines anew from being served what the old one read."""
    try:
        kspace = np.asarray(imported(reader, "reader")(path))
    except (ValueError, KeyError, EOFError) as error:
        raise ReconError(f"{reader} cannot read it ({first_line(error)})") from None
    if kspace.ndim not in (4, 5) or kspace.size == 0 or not np.iscomplexobj(kspace):
        wanted = "complex (slices, coils, H, W) or (slices, coils, frames, H, W)"
        raise ReconError(f"{reader} must return {wanted}, not {kspace.dtype} {kspace.shape}")
    return LoadedScan(kspace if kspace.ndim == 5 else kspace[:, :, None])


def open_volume(path: Path, reader: str) -> Volume:
    return open_loaded(_load, path, reader, id(imported(reader, "reader")))
