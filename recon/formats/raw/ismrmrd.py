"""Reads Cartesian ISMRMRD raw data (Inati et al., Magnetic Resonance in Medicine 77(1), 2017)."""

from pathlib import Path

import h5py
import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.raw_lines import Line, Matrix, assemble
from recon.formats.scans import LoadedScan, check_allocation, open_scan
from recon.structures import Volume

SERIES = ("repetition", "set", "contrast")
IS_SEPARATE = {"separate": True, "external": True, "embedded": False}  # by the header's mode of calibration
RECORD_SAMPLES = 100  # In memory, even an empty acquisition is about as large as so many samples.
NOT_IMAGE_DATA = (
    "NAVIGATION_DATA PHASECORR_DATA HPFEEDBACK_DATA DUMMYSCAN_DATA RTFEEDBACK_DATA SURFACECOILCORRECTIONSCAN_DATA "
    "PHASE_STABILIZATION_REFERENCE PHASE_STABILIZATION"
)


def _holds_raw_data(group: object) -> bool:
    if not isinstance(group, hdf5.Group):
        return False
    data = group.readable(["data"]).get("data")
    return "xml" in group or (isinstance(data, h5py.Dataset) and "head" in (data.dtype.names or ()))


def find_group(file: hdf5.Group) -> hdf5.Group | None:
    """The group of the acquisitions. It is usually called `dataset`."""
    candidates = [file.get("dataset"), *file.readable(file).values()]
    return next(filter(_holds_raw_data, candidates), None)


def _matrix(header: hdf5.Header) -> Matrix:
    grid, image, voxel_size = [], [], []
    for axis in "xyz":
        encoded, wanted = (header.count(f"{space}/matrixSize/{axis}") for space in ("encodedSpace", "reconSpace"))
        if not encoded and axis != "z":
            raise ReconError(f"its header lacks encodedSpace/matrixSize/{axis}")
        encoded = encoded or 1
        wanted = wanted or encoded
        whole, kept = (header.number(f"{space}/fieldOfView_mm/{axis}") for space in ("encodedSpace", "reconSpace"))
        share = min(kept / whole if kept and whole else wanted / encoded, 1)
        if axis == "x" and share == 1 and encoded == 2 * wanted:
            share = 0.5  # Some converters leave the oversampling out of the field of view.
        # A lower resolution than the image's is made up with zeros, as the scanner does.
        grid.append(max(encoded, round(wanted / share)))
        image.append(round(grid[-1] * share))
        voxel_size.append((kept or 0) / max(image[-1], 1))
    return Matrix(tuple(grid), tuple(image), tuple(voxel_size) if all(voxel_size) else None)


def _flagged(heads: np.ndarray, names: str) -> np.ndarray:
    """Which acquisitions have any of these flags."""
    import ismrmrd  # It is slow to import.

    bits = sum(1 << (getattr(ismrmrd, f"ACQ_IS_{name}") - 1) for name in names.split())
    return (heads["flags"] & np.uint64(bits)) > 0


def _read_records(group: hdf5.Group, path: Path) -> np.ndarray:
    table = hdf5.dataset(group, "data", "any")
    if table.ndim != 1 or not {"head", "data"} <= set(table.dtype.names or ()):
        raise ReconError("its data is not a table of acquisitions")
    check_allocation((len(table), RECORD_SAMPLES), path)
    return table.fields(["head", "data"])[()]  # One read is twenty times as fast as one for each line.


def _offsets(heads: np.ndarray, is_used: np.ndarray, header: hdf5.Header) -> np.ndarray:
    """[acquisition, 2]: from the centre of its own encoding space, along the phase and the partition axis."""
    offsets = np.stack([heads["idx"]["kspace_encode_step_1"], heads["idx"]["kspace_encode_step_2"]], 1).astype(int)
    spaces = heads["encoding_space_ref"]
    for space in np.unique(spaces[is_used]).tolist():
        own = is_used & (spaces == space)
        for axis in (0, 1):
            centre = header.count(f"encodingLimits/kspace_encoding_step_{axis + 1}/center", space)
            offsets[own, axis] -= centre or (offsets[own, axis].max() + 1) // 2
    return offsets


def _samples(records: np.ndarray, index: int) -> np.ndarray:
    """The [coil, sample] data of an acquisition, without the samples that it says to discard."""
    head = records["head"][index]
    values = records["data"][index]
    coils = int(head["active_channels"])
    samples = int(head["number_of_samples"])
    if values.size != 2 * coils * samples:
        raise ReconError(f"acquisition {index} declares {coils} coils of {samples} samples, but holds another amount")
    data = values.astype(np.float32, copy=False).view(np.complex64).reshape(coils, samples)
    return data[:, head["discard_pre"] : max(samples - int(head["discard_post"]), 0)]


def _load(path: Path) -> LoadedScan:
    with hdf5.opened(path) as file:
        group = find_group(file)
        if group is None:
            raise ReconError("holds no ISMRMRD acquisitions")
        header = hdf5.Header(hdf5.dataset(group, "xml", "any"))
        trajectory = header.text("trajectory").lower()
        if trajectory not in ("cartesian", ""):
            kind = "EPI" if trajectory == "epi" else f"non-Cartesian ({trajectory[:20]})"
            raise ReconError(f"is {kind} data; only Cartesian scans can be reconstructed")
        matrix = _matrix(header)
        records = _read_records(group, path)

    heads = records["head"]
    is_noise = _flagged(heads, "NOISE_MEASUREMENT")
    is_reversed = _flagged(heads, "REVERSE")
    is_reference = _flagged(heads, "PARALLEL_CALIBRATION") & ~_flagged(heads, "PARALLEL_CALIBRATION_AND_IMAGING")
    is_used = ~is_noise & ~_flagged(heads, NOT_IMAGE_DATA) & (is_reference | (heads["encoding_space_ref"] == 0))
    if (heads["trajectory_dimensions"][is_used] > 1).any() and not trajectory:
        raise ReconError("is non-Cartesian data, with a stored trajectory; only Cartesian scans can be reconstructed")
    offsets = _offsets(heads, is_used, header)

    def line_of(index: int) -> Line:
        head = heads[index]
        counters = head["idx"]
        data = _samples(records, index)
        return Line(
            data=data[:, ::-1] if is_reversed[index] else data,
            centre_sample=int(head["center_sample"]) - int(head["discard_pre"]),
            offset=(int(offsets[index, 0]), int(offsets[index, 1])),
            series=tuple(int(counters[name]) for name in SERIES),
            slice=int(counters["slice"]),
            frame=int(counters["phase"]),
        )

    return assemble(
        path,
        lines=[line_of(index) for index in np.flatnonzero(is_used & ~is_reference).tolist()],
        reference=[line_of(index) for index in np.flatnonzero(is_used & is_reference).tolist()],
        is_separate=IS_SEPARATE.get(header.text("parallelImaging/calibrationMode").lower()),
        noise=[_samples(records, index) for index in np.flatnonzero(is_noise).tolist()],
        matrix=matrix,
    )


def open_volume(path: Path) -> Volume:
    return open_scan(_load, path)
