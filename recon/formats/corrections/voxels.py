"""Gives the voxels their size."""

from recon.formats.options import ReadOptions
from recon.structures import Volume
from recon.structures.geometry import Geometry


def resized(volume: Volume, options: ReadOptions) -> Volume:
    """Positions that went with a wrong size are no better, and are dropped."""
    return volume.with_header(geometry=Geometry.of_size(options.voxel_size))
