"""What a scan is opened for. It decides how much of it is examined, and what counts as a fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Use:
    in_part: bool = False  # A few slices stand for all.
    must_be_whole: bool = False  # NaN and infinity are refused now, and not left to whoever reads that slice.
    will_be_masked: bool = False
    has_maps: bool = False  # The user brings them, so it needs no calibration region.
    for_its_target: bool = False  # It needs none then either.
