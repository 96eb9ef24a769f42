"""From a reconstruction to the image messages of MRD, with what a scanner needs to show them.

The pixels keep the order that `recon reconstruct` gives them, and the header's directions are those of the pixels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ismrmrd
import numpy as np

from recon.formats.mosaics import WHITE_QUANTILE
from recon.formats.raw import ismrmrd as reader
from recon.formats.raw import placement
from recon.formats.raw.lines import Kind, Pose
from recon.formats.xml_header import XmlHeader
from recon.structures import Volume

NO_ORIENTATION = "its maker's convention is not known, so the directions of its images are not checked; try a marker"
COPIED = ("measurement_uid", "position", "read_dir", "phase_dir", "slice_dir", "patient_table_position")
STAMPS = ("acquisition_time_stamp", "physiology_time_stamp")
COUNTERS = ("slice", "contrast", "phase", "repetition", "set")
MAGNITUDE = 1
REAL = 3
LARGEST_INDEX = 2**16 - 1


class Piece(NamedTuple):
    """A slice or a volume of one series."""

    series: str
    pixels: np.ndarray  # [z, y, x], with x along the readout
    head: dict[str, Any]  # the fields of its header that come from the scan


def pieces_of(volume: Volume, images: Mapping[str, np.ndarray], heads: np.ndarray, header: XmlHeader) -> list[Piece]:
    """`images` are [slice, frame, rows, columns] by their series, and may have the first stack alone."""
    is_reference = reader.are_reference(heads)
    heads = heads[(reader.kinds_of(heads, is_reference) == Kind.IMAGE) & ~is_reference]
    counters = heads["idx"]
    numbers = _in_order_of_place(volume, heads)
    depth = volume.stack_slices // len(numbers)
    pieces = []
    for name, image in images.items():
        for stack, slab, frame in np.ndindex(len(image) // volume.stack_slices, len(numbers), image.shape[1]):
            own = heads[(counters["slice"] == numbers[slab])]
            head = _from_readouts(own, volume, stack, frame, header) | _place(volume, slab * depth, depth)
            head |= {"slice": slab} if len(set(numbers)) < len(numbers) else {}
            planes = image[stack * volume.stack_slices + slab * depth :][:depth, frame]
            pieces.append(Piece(name, planes.T if volume.header.is_3d else planes.swapaxes(1, 2), head))
    return pieces


def _in_order_of_place(volume: Volume, heads: np.ndarray) -> list[int]:
    """The counters of its slices or slabs, as the reader sorts them. A Pulseq scan has none of its own."""
    numbers, firsts = np.unique(heads["idx"]["slice"], return_index=True)
    vectors = np.stack([heads[name][firsts] for name in ("position", "read_dir", "phase_dir", "slice_dir")], 1)
    poses = {int(n): Pose.checked(own[0], own[1:].astype(float)) for n, own in zip(numbers, vectors, strict=True)}
    is_by_sequence = len(numbers) == 1 and volume.origin.files and not volume.header.is_3d
    return list(placement.in_order(poses)) * (volume.stack_slices if is_by_sequence else 1)


def _from_readouts(heads: np.ndarray, volume: Volume, stack: int, frame: int, header: XmlHeader) -> dict[str, Any]:
    """Those of the readout that is nearest to the centre of k-space."""
    counters = heads["idx"]
    series = np.stack([counters[name] for name in reader.SERIES], 1)
    stacks, phases = np.unique(series, axis=0), np.unique(counters["phase"])
    is_own = (series == stacks[stack % len(stacks)]).all(1)
    is_in_frame = is_own & (counters["phase"] == phases[frame % len(phases)])
    heads = heads[is_in_frame if is_in_frame.any() else is_own]
    offsets = reader.offsets_of(heads, np.ones(len(heads), bool), np.zeros(len(heads), bool), header)
    central = heads[np.hypot(*offsets.T).argmin()]
    fields = {name: central[name].tolist() for name in (*COPIED, *STAMPS)}
    fields |= {name: int(central["idx"][name]) for name in COUNTERS}
    fields |= {} if len(phases) == volume.frames else {"phase": frame}
    fields |= {} if len(stacks) == volume.stacks else {"contrast": volume.header.stacks[stack].contrast, "set": stack}
    return fields


def _place(volume: Volume, first: int, depth: int) -> dict[str, Any]:
    """The position is that of the pixel at half of each size, where the FFT has its centre."""
    geometry = volume.image_geometry
    if geometry is None:
        return {}
    order = [0, 1, 2] if volume.header.is_3d else [1, 2, 0]
    sizes = np.array([depth, *volume.crop])
    spacing = np.array([geometry.spacing[0] if depth > 1 else geometry.thickness, *geometry.spacing[1:]])
    place = {"field_of_view": (sizes * spacing)[order].tolist()}
    if geometry.origins is None or geometry.directions is None:
        return place
    middle = first + depth // 2
    position = geometry.origins[middle] + (sizes[1:] // 2) @ geometry.steps()[middle, 1:]
    directions = zip(("read_dir", "phase_dir", "slice_dir"), geometry.directions[middle, order].tolist(), strict=True)
    return place | {"position": position.tolist(), **dict(directions)}


def of_orientation(volume: Volume, heads: np.ndarray) -> list[str]:
    """The warning, if one is due."""
    is_oriented = volume.header.geometry is not None and volume.header.geometry.is_oriented
    return [] if is_oriented or not heads["read_dir"].any() else [NO_ORIENTATION]


@dataclass
class Series:
    index: int
    count: int = 0
    white: float = 0.0  # These two grow with the images so far.
    largest: float = 0.0


@dataclass
class Exam:
    """Numbers the images of a session, and gives each series its window."""

    bits: int = 0  # of integer pixels; 0 sends float32
    series: dict[str, Series] = field(default_factory=dict)

    def images(self, pieces: list[Piece]) -> Iterator[ismrmrd.Image]:
        for name, pixels, _ in pieces:
            series = self.series.setdefault(name, Series(index=len(self.series) + 1))
            sizes = np.abs(np.nan_to_num(pixels))
            series.white = max(series.white, float(np.quantile(sizes, WHITE_QUANTILE)))
            series.largest = max(series.largest, float(sizes.max()))
        return map(self._image, pieces)

    def _image(self, piece: Piece) -> ismrmrd.Image:
        series = self.series[piece.series]
        series.count += 1
        pixels = np.nan_to_num(piece.pixels).astype(np.float32)
        is_signed = bool((pixels < 0).any())
        slope, intercept = 1.0, 0.0
        if self.bits:
            intercept = -series.largest if is_signed else 0.0
            slope = (series.largest - intercept) / (2**self.bits - 1) or 1.0
            pixels = ((pixels - intercept) / slope).round().astype(np.int16 if self.bits < 16 else np.uint16)
        fields = {name: tuple(x) if isinstance(x, list) else x for name, x in piece.head.items()}
        image = ismrmrd.Image.from_array(
            np.ascontiguousarray(pixels),
            image_type=REAL if is_signed else MAGNITUDE,
            image_index=min(series.count, LARGEST_INDEX),
            image_series_index=series.index,
            **fields,
        )
        window = (0, 2 * series.white) if is_signed else (series.white / 2, series.white)
        image.meta = _meta(piece, window, slope, intercept)
        return image


def _meta(piece: Piece, window: tuple[float, float], slope: float, intercept: float) -> dict[str, Any]:
    """The window is in rescaled values, as in DICOM. Gadgetron has names of its own."""
    role = "Image" if piece.series == "image" else "Quantitative"
    description = "_recon_research" + ("" if piece.series == "image" else f"_{piece.series}")
    return {
        "DataRole": role,
        "Keep_image_geometry": 1,
        "ImageRowDir": piece.head["read_dir"],
        "ImageColumnDir": piece.head["phase_dir"],
        "WindowCenter": window[0],
        "WindowWidth": window[1] or 1,
        "RescaleSlope": slope,
        "RescaleIntercept": intercept,
        "SequenceDescriptionAdditional": description,
        "SeriesDescriptionAdditional": description,
        "ImageComments": "For research, not for clinical use",
        "GADGETRON_DataRole": role,
        "GADGETRON_SeqDescription": description,
        "GADGETRON_WindowCenter": window[0],
        "GADGETRON_WindowWidth": window[1] or 1,
    }
