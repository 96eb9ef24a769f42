"""`recon reconstruct`: from the files of a scanner to images, with no config."""

import argparse
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from recon import distributed
from recon.commands.batch import Files, on_all_ranks, read_options, share_out, slices_of
from recon.commands.chosen_model import maps_files, opened_for, reconstructor_of, stamp_of_command, stamp_of_scan
from recon.errors import ReconError
from recon.files.sources import output_names, output_stems
from recon.formats import outputs, search
from recon.inference.reconstructor import Reconstructor
from recon.metrics.expected import expected_psnr_of, in_body
from recon.models.base import needs_of
from recon.options import IMAGE_FORMATS
from recon.provenance.ledger import Outputs
from recon.runtime.logs import heed, say
from recon.runtime.team import Team
from recon.structures import Pipeline, Reconstruction
from recon.structures.names import G_FACTOR, SNR, contrast_names, diameter_of
from recon.structures.tasks import TASKS

DEFAULT_FORMATS = ("h5", "png")


@dataclass(frozen=True)
class Order:
    """What is to become of one input."""

    scan: Path
    destinations: dict[str, Path]  # by format
    files: list[Path]  # all that those formats write
    namesakes: list[Path]  # what other formats would write
    maps_name: str

    @property
    def listed(self) -> str:
        return ", ".join(str(path) for path in self.files if path.exists())


def main(args: argparse.Namespace) -> None:
    """Uses all that each file acquired. A bad file does not stop the others."""
    reconstructor, architecture = reconstructor_of(args, args.complex)
    pipeline = reconstructor.pipeline
    options = read_options(args)
    with on_all_ranks(reconstructor.device):
        files = search.find_scans(args.files, options, others=[args.maps])
        orders = _orders(files, args, reconstructor)
        distributed.check_shared(Path(os.path.commonpath([order.files[0].parent for order in orders.values()])))
        command = distributed.on_main(lambda: stamp_of_command(args, options, reconstructor, architecture))

        def outputs_of(name: str) -> Outputs:
            order = orders[name]
            own_stamp = stamp_of_scan(command, order.scan, name, options, maps_files(order.maps_name, pipeline))
            return Outputs(order.files, own_stamp, scan=order.scan, namesakes=order.namesakes)

        def reconstruct(name: str, path: Path, team: Team) -> str:
            order = orders[name]
            to_write = outputs_of(name)
            volume = opened_for(reconstructor, path, name, options, order.maps_name)
            volume = outputs.with_their_warnings(volume, order.destinations)
            heed(volume, args.strict)
            volume = volume.with_header(crop=volume.plane) if args.no_crop else volume
            result = replace(reconstructor, team=team).as_acquired(volume)
            if not team.leads:
                return ""
            heed(result.volume, args.strict, told=volume)
            with to_write.writing(may_replace=args.overwrite):
                for kind, destination in order.destinations.items():
                    outputs.write(destination, kind, result)
            remarks = ", ".join(_remarks(result, pipeline))
            return f"{path} ({remarks}) -> {order.listed}"

        remaining = distributed.on_main(lambda: _remaining(orders, outputs_of, args.overwrite))
        share_out(remaining, reconstruct, partial(slices_of, options=options))


def _remarks(result: Reconstruction, pipeline: Pipeline) -> list[str]:
    volume = result.volume
    remarks = [f"{result.acceleration:.2f}x"]
    if volume.sampling.shots:
        remarks.append(volume.sampling.shots)
    if volume.origin.inferred_axes:
        remarks.append(f"axes {volume.origin.inferred_axes}")
    if volume.reader.maps:
        remarks.append("stored maps")
    if pipeline.adapt_steps:
        remarks.append(f"adapted for {result.adapted_steps} steps")
    remarks += _of_trust(result)
    for task in (task for task in result.classes if not TASKS[task].labels_pixels):
        _, *chances = zip(result.classes[task], result.images[task].mean(1).amax(0).tolist(), strict=True)
        remarks += [f"{name} up to {chance:.0%}" for name, chance in chances]
    return remarks


def _of_trust(result: Reconstruction) -> list[str]:
    remarks = []
    psnr = expected_psnr_of(result)
    if psnr is not None and math.isfinite(psnr):  # A fully sampled scan has no error.
        remarks.append(f"expected PSNR {psnr:.1f} dB")
    if not result.image.any():
        return remarks
    for name in contrast_names(result.images):
        kept = in_body(result, name)
        lost = f"and under half in {(kept < 0.5).mean():.0%} of the body"
        remarks.append(f"a lesion of {diameter_of(name)} pixels keeps {kept.mean():.0%} of its contrast {lost}")
    if SNR in result.images:
        snr, g_factor = (np.median(in_body(result, name)) for name in (SNR, G_FACTOR))
        remarks.append(f"median SNR {snr:.1f} and g-factor {g_factor:.2f}")
    return remarks


def _named_format(output: Path) -> str | None:
    """An `output` with the suffix of a format is itself that file. DICOM's is a folder of files."""
    kind = next((kind for kind in IMAGE_FORMATS if output.name.lower().endswith(f".{kind}")), None)
    return kind if kind == "dcm" or not output.is_dir() else None


def _orders(files: Files, args: argparse.Namespace, reconstructor: Reconstructor) -> dict[str, Order]:
    named = _named_format(args.output)
    if named and (len(files) > 1 or set(args.format) - {named}):
        raise ReconError(f"{args.output}: is one file, but there are several to write; give a folder")
    kinds = [named] if named else args.format or DEFAULT_FORMATS
    is_segmented = any(TASKS[task].labels_pixels for task in needs_of(reconstructor.model).classes)
    maps_names = output_names(files)
    orders = {}
    for name, stem in output_stems(files).items():
        places = {kind: outputs.destination(args.output, stem, kind) for kind in IMAGE_FORMATS}
        places = {named: args.output} if named else places
        written = [path for kind in kinds for path in outputs.paths_of(places[kind], kind, args.complex, is_segmented)]
        orders[name] = Order(
            scan=files[name],
            destinations={kind: places[kind] for kind in kinds},
            files=list(dict.fromkeys(written)),
            namesakes=[path for kind, place in places.items() for path in outputs.paths_of(place, kind, True, True)],
            maps_name=maps_names[name],
        )
    return orders


def _remaining(orders: dict[str, Order], outputs_of: Callable[[str], Outputs], overwrite: bool) -> Files:
    """Refuses before any work, if anything is in the way of any output."""
    destinations = [path for order in orders.values() for path in order.files]
    if twice := [path for path, count in Counter(destinations).items() if count > 1]:
        raise ReconError(f"{twice[0]}: would be written for two inputs; rename one")
    inputs = {os.path.realpath(order.scan) for order in orders.values()}
    if taken := [path for path in destinations if os.path.realpath(path) in inputs]:
        raise ReconError(f"{taken[0]}: is an input, and is never overwritten; choose another --output")

    begun = {name: outputs_of(name) for name, order in orders.items() if any(map(os.path.exists, order.namesakes))}
    for each in begun.values():
        each.check(may_replace=overwrite)
    done = {name for name, each in begun.items() if not overwrite and each.are_current}
    for name in sorted(done):
        say(f"{orders[name].scan} -> {orders[name].listed}: already there")
    return {name: order.scan for name, order in orders.items() if name not in done}
