"""Why scores may be too good. Every score file, table and card that shows such scores says so. None names a scan."""

from collections.abc import Mapping

# These are the kinds, as scores.json has them under `caveats`.
OVERLAP = "overlap"
VALIDATION_OVERLAP = "validation_overlap"
CALIBRATION_OVERLAP = "calibration_overlap"
CHOSEN = "chosen"
STORED_MAPS = "stored_maps"

OF_VALIDATION_OVERLAP = "The weights were chosen on validation data that overlaps the training data."
OF_CALIBRATION_OVERLAP = "The bound on the error was fitted to data that overlaps these volumes."
OF_STORED_MAPS = "The stored coil maps may know of samples that the mask took away, so the scores may be too good."


def of_overlap(count: int, total: int) -> str:
    return (
        f"{count} of the {total} volumes overlap the training data, by scan or by person, so the scores are too good."
    )


def of_choice(count: int, total: int) -> str:
    return f"The checkpoint was chosen as the best on {count} of these {total} volumes, so the scores are too good."


def as_text(caveats: Mapping[str, str]) -> str:
    return " ".join(caveats.values())
