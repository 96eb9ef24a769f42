"""The names under which images pass between the layers."""

import re
from collections.abc import Iterable

# These images are at the scale of a result, and are saved beside it.
UNCERTAINTY = "uncertainty"  # the spread of several views
ERROR = "error"  # the expected root-mean-square difference from the fully sampled image
UNCALIBRATED_ERROR = "uncalibrated_error"  # a model's own guess at that, which nothing has checked
ERROR_BOUND = "error_bound"  # the error, times a calibrated factor
NOISE = "noise"  # the standard deviation that the scan's noise causes
DOUBTS = (UNCERTAINTY, ERROR, UNCALIBRATED_ERROR)  # An Estimate may have these among its extras.
ERROR_GAIN = 5  # Pictures show them so much brighter than the image.

# These are ratios.
G_FACTOR = "g_factor"
SNR = "snr"
CONTRAST_KEPT = "contrast_kept"
LESION_SIZE = 5  # Its discs are this many pixels across.
NOISE_MAPS = (NOISE, G_FACTOR, SNR)


def contrast_name(diameter: int) -> str:
    return CONTRAST_KEPT if diameter == LESION_SIZE else f"{CONTRAST_KEPT}_{diameter}"


def diameter_of(name: str) -> int:
    return int(name.removeprefix(CONTRAST_KEPT)[1:] or LESION_SIZE)


def contrast_names(names: Iterable[str]) -> list[str]:
    """Those among these that `contrast_name` gives."""
    return [name for name in names if re.fullmatch(rf"{CONTRAST_KEPT}(_(?!{LESION_SIZE}$)[1-9]\d?)?", name)]
