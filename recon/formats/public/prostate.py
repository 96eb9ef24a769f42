"""Reads the T2 scans of fastMRI's prostate release (Tibrewala et al., Scientific Data 11:404, 2024).

Each average acquires every other line. Together they make one fully sampled scan, which is padded and flipped as the
stored target is.
"""

from functools import partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.options import ReadOptions
from recon.formats.scans import check_shape, mean_of_acquired, with_found_sampling
from recon.formats.xml_header import XmlHeader
from recon.physics.cropping import centre_crop
from recon.physics.encoding.fourier import READOUT, fftc, ifftc
from recon.structures import Header, Origin, Reader, Slice, Volume

TARGET = "reconstruction_rss"
CROP = 320
COMPARED = (32, 32)  # In so much of the centre, noise is small beside the signal.
MOST_DISAGREEMENT = 0.25
DIFFUSION = (
    "is a diffusion scan of fastMRI's prostate release, which recon does not read: "
    "its averages are EPI shots with different b-values; use the T2 files"
)
MOVED = "its averages disagree, as after motion, so the image that joins their lines may have ghosts"


def _as_the_target_is(kspace: np.ndarray, padding: tuple[int, int]) -> np.ndarray:
    flipped = fftc(np.flip(ifftc(kspace, (READOUT,)), READOUT), (READOUT,))
    return np.pad(flipped, ((0, 0), (0, 0), padding)).astype(np.complex64)[:, None]


def _read(path: Path, index: int, *, padding: tuple[int, int], has_target: bool, calibrates: bool = False) -> Slice:
    with hdf5.reopened(path) as file:
        kspace = _as_the_target_is(mean_of_acquired(hdf5.as_complex(file["kspace"][:, index])), padding)
        target = file[TARGET][index].astype(np.float32)[None] if has_target else None
        if not calibrates:
            return Slice(kspace, target=target)
        lines = hdf5.as_complex(file["calibration_data"][index])
    spare = kspace.shape[-1] - lines.shape[-1]
    return Slice(kspace, target=target, calibration=_as_the_target_is(lines, ((spare + 1) // 2, spare // 2)))


def _padding(header: XmlHeader) -> tuple[int, int]:
    """It makes the pixels square."""
    rows = header.count("encodedSpace/matrixSize/x")
    last = header.count("encodingLimits/kspace_encoding_step_1/maximum")
    if rows is None or last is None or last >= rows:
        raise ReconError("has the five axes of fastMRI's prostate release, but its header lacks that release's sizes")
    spare = rows - (last + 1)
    return spare // 2, (spare + 1) // 2


def _disagreement(averages: np.ndarray) -> float:
    """How far the averages lie from their mean, on the lines that several acquire."""
    averages = centre_crop(averages, COMPARED)
    acquired = averages != 0
    repeated = acquired & (acquired.sum(0) > 1)
    size = np.linalg.norm(averages[repeated])
    return float(2 * np.linalg.norm((averages - mean_of_acquired(averages))[repeated]) / size) if size else 0.0


def open_volume(path: Path, options: ReadOptions) -> Volume:
    with hdf5.opened(path) as file:
        if "coil_sens_maps" in file or "DIFF" in hdf5.text(file, "acquisition").upper():
            raise ReconError(DIFFUSION)
        kspace = hdf5.dataset(file, "kspace", "complex")
        averages, slices, coils, rows, columns = kspace.shape
        padding = _padding(XmlHeader.in_dataset(file.get("ismrmrd_header")))
        plane = rows, columns + sum(padding)
        check_shape((slices, coils, averages, *plane))
        stored = hdf5.dataset(file, TARGET, "real").shape if TARGET in file else (slices, CROP, CROP)
        reference = hdf5.dataset(file, "calibration_data", "complex").shape
        if TARGET in file and (len(stored) != 3 or stored[0] != slices or np.greater(stored[1:], plane).any()):
            raise ReconError(f"{TARGET} of shape {stored} does not fit kspace of shape {kspace.shape}")
        has_moved = _disagreement(hdf5.as_complex(kspace[:, slices // 2])) > MOST_DISAGREEMENT
        read = partial(_read, path, padding=padding, has_target=TARGET in file)
        volume = Volume(
            shape=(slices, coils, 1, *plane),
            origin=Origin(name=path.name, path=path, warnings=(MOVED,) if has_moved else ()),
            header=Header(
                crop=(min(stored[1], plane[0]), min(stored[2], plane[1])),
                stores_target=TARGET in file,
                peak=hdf5.number(file, "max"),
                acquisition=hdf5.text(file, "acquisition"),
            ),
            reader=Reader(slice=read),
        )
    volume = with_found_sampling(volume)
    fits = reference[:-1] == (slices, coils, rows) and reference[-1] <= columns
    return volume.with_reader(slice=partial(read, calibrates=volume.sampling.undersampled and fits))
