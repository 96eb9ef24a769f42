"""The `reconstruct` tool: from the files of a scanner to images, with no config."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recon import formats, outputs
from recon.adaptation import adapt
from recon.errors import ReconError
from recon.format_arrays import ArrayOptions
from recon.inference import Reconstructor
from recon.sources import find_all, for_each, output_stems
from recon.virtual_coils import CoilOptions

DEFAULT_FORMATS = ("h5", "png")


def _destinations(files: dict[str, Path], output: Path, kinds: Sequence[str]) -> dict[str, dict[str, Path]]:
    """For each input, the file of each format. An `output` with the suffix of a format is itself that file."""
    named = next((kind for kind in outputs.FORMATS if output.name.lower().endswith(f".{kind}")), None)
    if named and not output.is_dir():
        if len(files) > 1 or set(kinds) - {named}:
            raise ReconError(f"{output}: is one file, but there are several to write; give a folder")
        return {name: {named: output} for name in files}
    stems = output_stems(files)
    return {name: {kind: output / f"{stems[name]}.{kind}" for kind in kinds or DEFAULT_FORMATS} for name in files}


def _check_destinations(inputs: Sequence[Path], paths: Sequence[Path], overwrite: bool) -> None:
    def with_headers(files: Sequence[Path]) -> list[Path]:
        return [*files, *(f.with_suffix(s) for f in files if f.suffix in (".cfl", ".hdr") for s in (".cfl", ".hdr"))]

    def identity(path: Path) -> tuple[int, int]:  # the same under any link or letter case
        return path.stat().st_dev, path.stat().st_ino

    protected = {identity(path) for path in with_headers(inputs) if path.exists()}
    existing = [path for path in with_headers(paths) if path.exists()]
    for path in existing:
        if identity(path) in protected:
            raise ReconError(f"{path}: is an input, and is never overwritten; choose another --output")
    if existing and not overwrite:
        raise ReconError(f"{existing[0]}: exists already; choose another --output, or pass --overwrite")


def reconstruct_files(
    sources: Sequence[str],
    reconstructor: Reconstructor,
    output: Path,
    kinds: Sequence[str],
    arrays: ArrayOptions,
    coils: CoilOptions,
    crop: bool,
    overwrite: bool,
    adapt_steps: int = 0,
) -> None:
    """Uses all that each file acquired. A bad file does not stop the others."""
    files = find_all(sources, formats.suffixes(arrays))
    destinations = _destinations(files, output, kinds)
    _check_destinations(list(files.values()), [p for paths in destinations.values() for p in paths.values()], overwrite)

    def reconstruct(name: str, path: Path) -> str:
        volume = coils.apply(formats.open_aloud(path, name, arrays))
        fitted, step = adapt(reconstructor, volume, adapt_steps) if adapt_steps else (reconstructor, 0)
        result = fitted.as_acquired(volume if crop else replace(volume, crop=volume.plane))
        for kind, destination in destinations[name].items():
            outputs.write(
                destination, kind, result.image.numpy(), volume, volume.acceleration or round(result.acceleration, 2)
            )
        note = f", adapted for {step} steps" if adapt_steps else ""
        return f"{path} ({result.acceleration:.2f}x{note}) -> {', '.join(map(str, destinations[name].values()))}"

    for_each(files, reconstruct)
