"""`recon prepare simulate`: multi-coil k-space from NIfTI magnitude volumes. A fourth axis becomes the frames."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from recon.commands.conversion import Content, Recipe, convert
from recon.datasets.labels import volumes as label_volumes
from recon.errors import ReconError, summarise
from recon.files.sources import find_files, outside_of
from recon.formats import nifti
from recon.formats.scans import check_shape
from recon.provenance import people
from recon.provenance.lineage import token_of
from recon.runtime.digests import derive_seed
from recon.runtime.logs import logger
from recon.simulation.volumes import acquire, slice_position
from recon.structures import Header, Origin, Reader, Slice, Volume
from recon.structures.geometry import TO_RAS, Geometry

BRIGHT_TISSUE = 0.99  # This quantile of the voxels that are not zero gets the brightness 1.


def simulate(args: argparse.Namespace) -> None:
    options = {"size": args.size, "coils": args.coils, "oversampling": args.oversampling, "noise": args.noise}
    options |= {name: value for name in ("is_3d", "contrast", "contrast_pattern") if (value := getattr(args, name))}
    options |= {"oversampling": 1} if args.is_3d else {}  # The planes of a 3-D scan have no readout.
    files = find_files(args.source, nifti.SUFFIXES, sift=partial(outside_of, [args.labels]))
    labels = _label_files(files, args.labels, args.labels_named)
    files = {name: path for name, path in files.items() if path not in labels.values()}
    if (args.labels or args.labels_named) and (missing := [name for name in files if name not in labels]):
        if not labels:
            raise ReconError(f"there are no label volumes for {summarise(missing)}")
        logger.warning("there are no label volumes for %s", summarise(missing))
    recipe = Recipe(
        content_of=partial(_simulated, labels=labels, **options),
        options=options,
        files_of=lambda path, name: [path, labels[name]] if name in labels else [path],
        count_slices=lambda path: nifti.read_volumes(path)[0].shape[1],
    )
    convert(files, args.output, recipe, people.Rule.of_source(args.source))


def _label_files(files: dict[str, Path], source: str | None, renaming: Sequence[str] | None) -> dict[str, Path]:
    if source:
        by_path = label_volumes.find(source, files.values())
        found = {name: by_path[path] for name, path in files.items() if path in by_path}
        if any(path.samefile(files[name]) for name, path in found.items()):
            raise ReconError(f"--labels {source}: holds the images too; use --labels-named")
        return found
    if not renaming:
        return {}
    old, new = renaming
    renamed = {name: path.with_name(path.name.replace(old, new)) for name, path in files.items()}
    return {name: path for name, path in renamed.items() if path != files[name] and path.is_file()}


def _simulated(
    path: Path,
    name: str,
    labels: dict[str, Path],
    size: tuple[int, int] | None,
    coils: int,
    oversampling: int,
    noise: float | None,
    is_3d: bool = False,
    contrast: str = "",
    contrast_pattern: str = "",
) -> Content:
    if contrast_pattern:
        contrast = people.part_of_name(people.compiled(contrast_pattern), path)
    images, affine, voxel_size = nifti.read_volumes(path)
    voxels = np.abs(images).astype(np.float32)  # [time, slice, rows, columns]
    if not np.isfinite(voxels).all() or not voxels.any():
        raise ReconError("is empty, or holds NaN or infinity")
    frames, slices, *stored = voxels.shape
    tokens = (token_of(voxels[0] if frames == 1 else voxels),)
    rows, columns = size or stored
    shape = (slices, coils, frames, rows * oversampling, columns)
    check_shape(shape)
    if size:
        voxels = F.interpolate(torch.from_numpy(voxels), size, mode="bilinear", antialias=True).numpy()
    voxels = voxels / np.quantile(voxels[voxels > 0], BRIGHT_TISSUE)

    def read(index: int) -> Slice:
        z = slice_position(index, slices)
        return acquire(voxels[:, index], derive_seed(name), z, coils, oversampling, noise, is_3d)

    geometry = _geometry(affine, voxel_size, slices, np.divide(stored, (rows, columns))) if is_3d else None
    volume = Volume(
        shape=shape,
        origin=Origin(name=name, path=path, tokens=tokens),
        header=Header(crop=(rows, columns), acquisition=contrast, is_3d=is_3d, geometry=geometry),
        reader=Reader(slice=read),
    )
    own_labels = _labels_like(labels[name], path, size) if name in labels else None
    return Content(volume, make_slice=lambda index: (read(index), None), labels=own_labels)


def _geometry(affine: np.ndarray | None, voxel_size: tuple[float, ...], slices: int, growth: np.ndarray) -> Geometry:
    """Of the file's volume, once its pixels have grown by those two factors."""
    factors = np.array([1, *growth])
    if affine is None:
        return Geometry.of_size(tuple(voxel_size * factors))
    *steps, corner = (TO_RAS @ affine)[:3].T
    lengths = np.linalg.norm(steps, axis=1)
    origins = corner + (factors - 1) / 2 @ steps + np.arange(slices)[:, None] * steps[0]
    directions = np.tile(steps / lengths[:, None], (slices, 1, 1))
    return replace(Geometry.of_size(tuple(lengths * factors)), origins=origins, directions=directions)


def _labels_like(path: Path, image: Path, size: tuple[int, int] | None) -> np.ndarray:
    """Each pixel of a resized image gets the class that covers most of it."""
    labels = label_volumes.read_beside(path, image)
    if not size:
        return labels
    values = np.unique(labels)
    shares = [
        F.interpolate(torch.from_numpy(labels == value)[None].float(), size, mode="bilinear", antialias=True)[0]
        for value in values
    ]
    return values[torch.stack(shares).argmax(0).numpy()]
