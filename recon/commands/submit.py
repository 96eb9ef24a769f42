"""`recon submit`: from saved reconstructions to the files that a challenge takes."""

import argparse
from pathlib import Path

from recon.commands.batch import for_each, read_options
from recon.commands.saved import at_the_scale_of, cropped, pair, read_images
from recon.errors import ReconError, about
from recon.files.sources import output_names
from recon.formats import opening
from recon.formats.public import submissions
from recon.provenance.ledger import Outputs
from recon.runtime.logs import heed


def main(args: argparse.Namespace) -> None:
    """The format of each scan tells its challenge."""
    options = read_options(args)
    scans, saved = pair(args.reconstructions, args.scans, options)
    names = output_names(scans)
    taken = {path.resolve() for path in (*scans.values(), *saved.values())}

    def submit(name: str, path: Path) -> str:
        volume = opening.as_scored(opening.open_volume(path, name, options))
        heed(volume, args.strict)
        with about(f"its reconstruction {saved[name]}"):
            image = read_images(saved[name], "reconstruction")
        pixels = cropped(image.pixels, (volume.slices, volume.frames), volume.crop, volume.plane)
        destination = args.output / submissions.place_of(volume, names[name], image.acceleration)
        if destination.resolve() in taken:
            raise ReconError(f"{destination} is an input, or the place of another scan; choose another --output")
        taken.add(destination.resolve())
        with Outputs([destination]).writing(may_replace=args.overwrite):
            submissions.write(destination, volume, at_the_scale_of(volume, pixels))
        return f"{path} -> {destination}"

    for_each(scans, submit)
