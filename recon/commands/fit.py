"""`recon fit`: parameter maps from scans, which it reconstructs first, or from their images."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import recon
from recon.commands.batch import for_each, read_options
from recon.commands.chosen_model import maps_files, opened_for, reconstructor_of, stamp_of_command, stamp_of_scan
from recon.errors import ReconError
from recon.files import local
from recon.files.sources import output_names, output_stems
from recon.fitting.kinds import KINDS, Phase
from recon.fitting.series import chosen, fitted, no_values
from recon.formats import contrasts, nifti, search
from recon.formats.contrasts import Contrasts
from recon.hardware import devices
from recon.provenance.ledger import Outputs
from recon.provenance.stamps import stamp
from recon.results.map_picture import picture
from recon.runtime.logs import heed
from recon.structures.names import ERROR

REFERENCE = "Golub and Pereyra, SIAM Journal on Numerical Analysis 10:413, 1973"
FLAGS_OF_THE_FIT = ("map", "values", "repetition_time", "look_locker", "magnitude")


@dataclass(frozen=True)
class Job:
    """One set of maps to make."""

    sources: list[Path]
    stamp: Callable[[], str]
    read: Callable[[], Contrasts]


def main(args: argparse.Namespace) -> None:
    """Several NIfTI files are the contrasts of one scan. Any other file is a scan of its own."""
    images = [Path(name) for name in args.files if contrasts.holds_images(Path(name)) and not args.axes]
    scans = [name for name in args.files if Path(name) not in images]
    jobs = [*_jobs_of_images(images, args), *(_jobs_of_scans(scans, args) if scans else ())]
    by_stem = dict(jobs)
    if len(by_stem) < len(jobs):
        raise ReconError("two of these inputs have one name, and so would their maps; fit them into different folders")
    first_files = {stem: job.sources[0] for stem, job in jobs}
    for_each(first_files, lambda stem, _: _make_maps(args.output / stem, by_stem[stem], args))


def _jobs_of_images(paths: list[Path], args: argparse.Namespace) -> list[tuple[str, Job]]:
    niftis = [path for path in paths if contrasts.is_nifti(path)]
    phases = {contrasts.files_beside(path)[-1] for path in niftis}
    groups = [[path] for path in paths if path not in niftis] + [[path for path in niftis if path not in phases]]
    flags = {flag: getattr(args, flag) for flag in FLAGS_OF_THE_FIT}

    def job(group: list[Path]) -> Job:
        files = [file for path in group for file in (path, *filter(Path.exists, contrasts.files_beside(path)))]
        return Job(group, partial(stamp, flags, files), partial(contrasts.read, group, len(args.values or ())))

    return [(contrasts.stem_of(group[0]), job(group)) for group in groups if group]


def _jobs_of_scans(sources: list[str], args: argparse.Namespace) -> list[tuple[str, Job]]:
    with_phase = KINDS[args.map].phase is not Phase.MISLEADS and not args.magnitude
    reconstructor, architecture = reconstructor_of(args, with_phase=with_phase)
    pipeline = reconstructor.pipeline
    options = read_options(args)
    files = search.find_scans(sources, options, others=[args.maps])
    maps_names = output_names(files)
    command = stamp_of_command(args, options, reconstructor, architecture)

    def stamp_of(name: str) -> str:
        return stamp_of_scan(command, files[name], name, options, maps_files(maps_names[name], pipeline))

    def reconstruct(name: str) -> Contrasts:
        volume = opened_for(reconstructor, files[name], name, options, maps_names[name])
        varies = KINDS[args.map].varies
        if args.values is None and (varies == "b_value" or not volume.header.of_each_stack(varies)):
            raise no_values(KINDS[args.map])  # This comes before the work.
        heed(volume, args.strict)
        result = reconstructor.as_acquired(volume)
        heed(result.volume, args.strict, told=volume)
        return contrasts.of_reconstruction(result)

    stems = output_stems(files)
    return [(stems[name], Job([files[name]], partial(stamp_of, name), partial(reconstruct, name))) for name in files]


def _make_maps(prefix: Path, job: Job, args: argparse.Namespace) -> str:
    kind = KINDS[args.map]
    suffixes = {kind.name: kind.name, kind.amplitude: kind.amplitude, ERROR: f"desc-error_{kind.name}"}
    stems = {name: f"{prefix}_{suffix}" for name, suffix in suffixes.items() if name}
    preview = Path(f"{stems[kind.name]}.png")
    files = [Path(stem + ending) for stem in stems.values() for ending in (".nii.gz", ".json")]
    outputs = Outputs([*files, preview], job.stamp(), scan=job.sources[0])
    outputs.check(may_replace=args.overwrite)
    if outputs.are_current and not args.overwrite:
        return f"{job.sources[0]} -> {files[0]}: already there"

    series = chosen(job.read(), args.map, args.values, args.magnitude)
    maps = fitted(series, args.map, args.repetition_time, args.look_locker, devices.pick(args.device))
    with outputs.writing(may_replace=args.overwrite):
        for name, stem in stems.items():
            nifti.write(Path(f"{stem}.nii.gz"), maps[name][None], series.affine, series.voxel_size)
            local.write_json(Path(f"{stem}.json"), _sidecar(name, series, job, args))
        spacing = series.voxel_size or (1, 1, 1)
        local.write_bytes(preview, picture(kind.name, kind.unit, maps[kind.name], maps[ERROR], series.affine, spacing))
    is_fitted = np.isfinite(maps[kind.name])
    value, error = (np.median(maps[name][is_fitted]) for name in (kind.name, ERROR))
    summary = f"{is_fitted.mean():.0%} of the pixels fitted, median {value:.3g} ± {error:.2g} {kind.unit}"
    return f"{job.sources[0]} ({len(series.images)} contrasts, {summary}) -> {files[0]}, {preview}"


def _sidecar(name: str, series: Contrasts, job: Job, args: argparse.Namespace) -> dict[str, object]:
    kind = KINDS[args.map]
    data = "complex images" if np.iscomplexobj(series.images) else "magnitudes"
    correction = ", with the Look-Locker correction" if args.look_locker else ""
    return {
        "Description": f"The standard error of {kind.name}" if name == ERROR else name,
        "Units": "arbitrary" if name == kind.amplitude else kind.unit,
        "Sources": [path.name for path in job.sources],
        "EstimationAlgorithm": f"Least squares of {kind.equation} on {data}{correction}. NaN is no fit.",
        "EstimationReference": REFERENCE,
        kind.varies.title().replace("_", ""): series.values[kind.varies].tolist(),
        "GeneratedBy": [{"Name": "recon", "Version": recon.__version__}],
    }
