"""`recon prepare rewrite`: k-space of any format, without its readout oversampling and with any work on its coils."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from recon.coils import espirit
from recon.coils.virtual import compressed
from recon.commands.batch import read_options, slices_of
from recon.commands.conversion import Content, Recipe, convert
from recon.config.keywords import with_options
from recon.datasets.labels import volumes as label_volumes
from recon.errors import ReconError
from recon.formats import fastmri, opening, search
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.formats.scans import mean_of_acquired
from recon.inference.pipeline import prepare_volume
from recon.masks.sampling import own_sampling
from recon.physics.algebra import reference_image
from recon.physics.cropping import ALL, centre, centre_crop, centre_span, crop_kspace, take_rows
from recon.provenance import people
from recon.provenance.lineage import with_own_token
from recon.runtime.logs import heed
from recon.structures import Needs, Pipeline, Slice, Volume


def rewrite(args: argparse.Namespace) -> None:
    options = read_options(args)
    flags = {flag: getattr(args, flag) for flag in ("whiten", "compress", "compression", "espirit")}
    pipeline = with_options(Pipeline(), flags)
    given = {name: value for name, value in options.given.items() if name != "seq"}  # Its content counts.
    recipe = Recipe(
        content_of=partial(_rewritten, options=options, pipeline=pipeline, strict=args.strict),
        options=given | fastmri.preparation_record(pipeline),
        files_of=lambda path, name: opening.files_read_for(path, options),
        count_slices=partial(slices_of, options=options),
        definitions=options.definitions,
    )
    files = search.find_scans([args.source], options, others=[args.output])
    convert(files, args.output, recipe, people.Rule.of_source(args.source))


def _rewritten(path: Path, name: str, options: ReadOptions, pipeline: Pipeline, strict: bool) -> Content:
    """Keeps only the readout rows of the output, and stores any maps."""
    volume, _ = opening.open_scan(path, name, options, Use())
    if volume.sampling.shots:
        raise ReconError("is radial or spiral, which fastMRI's layout cannot hold; use the file as it is")
    heed(volume, strict)
    volume = with_own_token(volume)
    volume = prepare_volume(volume, replace(pipeline, maps="file" if volume.reader.open_maps else ""), Needs())
    volume = compressed(volume, pipeline.compress, pipeline.compression)

    # Rows can only be dropped where the readout is fully sampled.
    mask, _ = own_sampling(volume, volume.read(volume.central_slice))
    can_drop_rows = not volume.sampling.undersampled or mask.shape[1] == 1
    height = volume.crop[0] if can_drop_rows else volume.plane[0]
    rows = centre_span(volume.plane[0], height)
    rewritten = replace(volume, shape=(*volume.shape[:3], height, volume.plane[1])).with_header(
        geometry=volume.header.geometry and volume.header.geometry.cropped((rows, ALL)),
        preparation=replace(volume.header.preparation, espirit=pipeline.espirit or volume.header.preparation.espirit),
    )
    labels = None
    if label_volumes.has_own(path):
        labels = centre_crop(label_volumes.read(path, volume), rewritten.plane)
        labels = labels[:, 0] if labels.shape[1] == 1 else labels
    return Content(rewritten, make_slice=partial(_rewritten_slice, volume, rows, pipeline.espirit), labels=labels)


def _rewritten_slice(volume: Volume, rows: slice, espirit_sets: int, index: int) -> tuple[Slice, np.ndarray | None]:
    def shortened(kspace: np.ndarray) -> torch.Tensor:
        return crop_kspace(torch.from_numpy(kspace), rows)

    data = volume.read(index)
    mask, _ = own_sampling(volume, data)
    kspace = shortened(np.where(mask, data.kspace, 0) if volume.sampling.undersampled else data.kspace)
    if not kspace.isfinite().all():
        raise ReconError(f"slice {index} holds NaN or infinity")
    calibration = None if data.calibration is None else shortened(data.calibration)
    target = data.target
    if target is None and not volume.sampling.undersampled:
        target = reference_image(kspace, centre(kspace.shape, volume.crop), dim=0).numpy()

    maps = None
    if espirit_sets:
        pooled = mean_of_acquired((kspace if calibration is None else calibration).numpy().swapaxes(0, 1))
        maps = espirit(torch.from_numpy(pooled)[None, :, None], espirit_sets)[0].numpy()
    elif volume.reader.maps:
        maps = take_rows(volume.reader.maps(index), rows)
    stored_calibration = None if calibration is None else calibration.numpy()
    return Slice(kspace=kspace.numpy(), target=target, mask=mask, calibration=stored_calibration), maps
