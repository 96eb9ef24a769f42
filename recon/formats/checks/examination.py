"""The one check of a scan, from a file or from Python: it refuses, mends and warns."""

from collections.abc import Callable

from recon.formats.checks import doubts, refusals
from recon.formats.checks.diagnosis import diagnosis
from recon.formats.checks.survey import Survey, spread_slices, survey
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.structures import Volume
from recon.structures.header import Mends


def examined(volume: Volume, options: ReadOptions, use: Use, under: Callable[[Mends], Volume]) -> tuple[Volume, Survey]:
    """The volume mended and with its warnings, and what its samples showed. `under` gives it under some mends."""
    slices = spread_slices(volume) if use.in_part else range(volume.slices)
    found = survey(volume, slices)
    if use.must_be_whole:
        refusals.refuse_broken_slices(found)
    if found.strongest is not None:
        refusals.refuse_other_data(volume, found, options)
        mends, lines = diagnosis(volume, found, options, use)
        if mends != Mends():
            volume = under(mends).with_mended(*lines)
            found = survey(volume, slices)
    return doubts.with_warnings(volume, found, options, use), found
