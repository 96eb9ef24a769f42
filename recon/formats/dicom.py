"""Writes images as DICOM: a file for each slice, and a series for each echo. They hold no detail of the patient."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from recon.files.local import atomic, writing
from recon.structures import Stack, Volume
from recon.structures.geometry import Geometry
from recon.version import __version__

NOTICE = "For research, not for clinical use"
OWN_FILES = re.compile(r"echo\d+_(magnitude|phase)_\d+\.dcm")
LARGEST = 2**15 - 1  # Some readers take 16 bits for signed, whatever the file says.

# DICOM wants these to be there, and allows them to be empty.
EMPTY = (
    "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber "
    "ReferringPhysicianName Manufacturer Laterality"
)
EMPTY_FOR_MR = "PatientPosition PositionReferenceIndicator ScanOptions RepetitionTime EchoTime EchoTrainLength"


@dataclass(frozen=True)
class _Series:
    number: int
    echo: int
    part: str  # magnitude or phase
    values: np.ndarray  # [time, slice, rows, columns]
    stacks: list[Stack]  # of each time

    @property
    def scale(self) -> tuple[float, float]:
        """The slope and the intercept that give the values back."""
        if self.part == "phase":
            return 2 * np.pi / LARGEST, -np.pi
        least = min(float(self.values.min()), 0)
        return (float(self.values.max()) - least or 1) / LARGEST, least


def write(folder: Path, magnitude: np.ndarray, phase: np.ndarray | None, volume: Volume) -> None:
    """Of [slice, time, rows, columns] images. Repetitions and frames become the time points of a series."""
    from pydicom.uid import generate_uid  # It is slow to import.

    contrasts = np.array([stack.contrast for stack in volume.header.stacks])
    parts = {"magnitude": magnitude} if phase is None else {"magnitude": magnitude, "phase": phase}
    shared = {"StudyInstanceUID": generate_uid(None), "FrameOfReferenceUID": generate_uid(None)}
    written: set[Path] = set()
    for echo, contrast in enumerate(np.unique(contrasts), 1):
        own = [stack for stack in volume.header.stacks if stack.contrast == contrast for _ in range(volume.frames)]
        for number, (part, image) in enumerate(parts.items(), 1 + (echo - 1) * len(parts)):
            stacks = image.reshape(volume.stacks, -1, *image.shape[1:])[contrasts == contrast]
            values = stacks.swapaxes(1, 2).reshape(-1, stacks.shape[1], *image.shape[2:])
            series = _Series(number=number, echo=echo, part=part, values=values, stacks=own)
            written |= _write_series(folder, series, volume, {**shared, "SeriesInstanceUID": generate_uid(None)})

    with writing(folder):  # What an earlier, longer result has left would pass for a part of this one.
        for path in set(folder.iterdir()) - written:
            if OWN_FILES.fullmatch(path.name):
                path.unlink()


def _write_series(folder: Path, series: _Series, volume: Volume, identifiers: dict[str, str]) -> set[Path]:
    import pydicom

    geometry = volume.image_geometry
    is_oriented = geometry is not None and geometry.is_oriented
    slope, intercept = series.scale
    common = identifiers | _of_series(series) | (_of_mr(series, volume) if is_oriented else _of_capture())
    if not is_oriented:
        del common["FrameOfReferenceUID"]

    written = set()
    for number, (time, index) in enumerate(np.ndindex(series.values.shape[:2]), 1):
        plane = series.values[time, index]
        fields = common | {"InstanceNumber": number, "AcquisitionNumber": time + 1} | _of_times(series.stacks[time])
        if geometry:
            plane, own = geometry.as_viewed(index, plane)
            fields |= _of_plane(own)
        if is_oriented:
            fields |= {"TemporalPositionIdentifier": time + 1}

        dataset = pydicom.Dataset()
        for keyword, value in fields.items():
            setattr(dataset, keyword, value)
        pixels = ((plane.astype(float) - intercept) / slope).round().clip(0, LARGEST).astype("<u2", order="C")
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.SOPInstanceUID = pydicom.uid.generate_uid(None)
        path = folder / f"echo{series.echo}_{series.part}_{number:05}.dcm"
        with atomic(path) as partial:
            dataset.save_as(partial, enforce_file_format=True)
        written.add(path)
    return written


def _decimals(numbers: Any) -> list[str]:
    """A decimal string holds 16 characters."""
    return [f"{number + 0.0:.9g}" for number in np.ravel(numbers)]


def _of_series(series: _Series) -> dict[str, Any]:
    now = datetime.now()
    slope, intercept = _decimals(series.scale)
    return {
        **dict.fromkeys(EMPTY.split(), ""),
        "Modality": "MR",
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", series.part[0].upper()],
        "SeriesNumber": series.number,
        "SeriesDescription": f"RESEARCH recon echo {series.echo} {series.part}",
        "DerivationDescription": f"Reconstructed from raw data by recon {__version__}",
        "ImageComments": NOTICE,
        "BurnedInAnnotation": "NO",
        "ContentDate": f"{now:%Y%m%d}",
        "ContentTime": f"{now:%H%M%S}",
        "RescaleSlope": slope,
        "RescaleIntercept": intercept,
        "RescaleType": "US",
    }


def _of_mr(series: _Series, volume: Volume) -> dict[str, Any]:
    return {
        **dict.fromkeys(EMPTY_FOR_MR.split(), ""),
        "SOPClassUID": "1.2.840.10008.5.1.4.1.1.4",  # MR Image Storage
        "ScanningSequence": "RM",  # research mode
        "SequenceVariant": "NONE",
        "MRAcquisitionType": "3D" if volume.header.is_3d else "2D",
        "EchoNumbers": series.echo,
        "NumberOfTemporalPositions": len(series.values),
    }


def _of_times(stack: Stack) -> dict[str, Any]:
    """DICOM has them in milliseconds."""
    seconds = {
        "EchoTime": stack.echo_time,
        "InversionTime": stack.inversion_time,
        "RepetitionTime": stack.repetition_time,
    }
    values = {name: 1e3 * time for name, time in seconds.items() if time} | {"FlipAngle": stack.flip_angle}
    sequence = {"ScanningSequence": ["RM", "IR"]} if stack.inversion_time else {}
    return {name: _decimals(value) for name, value in values.items() if value} | sequence


def _of_capture() -> dict[str, Any]:
    """An MR image must have an orientation. One that is made up could swap left and right."""
    return {
        "SOPClassUID": "1.2.840.10008.5.1.4.1.1.7",  # Secondary Capture Image Storage
        "ConversionType": "WSD",  # by a workstation
        "PatientOrientation": "",
    }


def _of_plane(geometry: Geometry) -> dict[str, Any]:
    fields = {"PixelSpacing": _decimals(geometry.spacing[1:])}
    if geometry.origins is None or geometry.directions is None:
        return fields
    _, down, across = geometry.directions[0]
    return fields | {
        "ImagePositionPatient": _decimals(geometry.origins[0]),
        "ImageOrientationPatient": _decimals(np.round([across, down], 8)),
        "SliceThickness": _decimals(geometry.thickness),
        "SpacingBetweenSlices": _decimals(geometry.spacing[0]),
    }
