"""Reads Cartesian ISMRMRD raw data (Inati et al., Magnetic Resonance in Medicine 77(1), 2017)."""

from pathlib import Path

import h5py
import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.raw_lines import Geometry, Line, assemble
from recon.formats.scans import Scan, check_allocation, open_scan
from recon.structures import Volume

NOT_IMAGE_DATA = (
    "NAVIGATION_DATA PHASECORR_DATA HPFEEDBACK_DATA DUMMYSCAN_DATA RTFEEDBACK_DATA SURFACECOILCORRECTIONSCAN_DATA "
    "PHASE_STABILIZATION_REFERENCE PHASE_STABILIZATION"
)


def find_group(file: h5py.File) -> h5py.Group | None:
    """The group of the acquisitions. It is usually called `dataset`."""
    groups = [group for name in ("dataset", *file) if isinstance(group := file.get(name), h5py.Group)]
    holding = [
        g for g in groups if "xml" in g or "head" in (getattr(g.get("data"), "dtype", np.dtype(int)).names or ())
    ]
    return next(iter(holding), None)


def _geometry(header: hdf5.Header) -> Geometry:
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
            share = 0.5  # some converters leave the oversampling out of the field of view
        # A lower resolution than the image's is made up with zeros, as the scanner does.
        grid.append(max(encoded, round(wanted / share)))
        image.append(round(grid[-1] * share))
        voxel_size.append((kept or 0) / max(image[-1], 1))
    return Geometry(tuple(grid), tuple(image), tuple(voxel_size) if all(voxel_size) else None)


def _load(path: Path) -> Scan:
    import ismrmrd  # slow to import

    with hdf5.opened(path) as file:
        group = find_group(file)
        header = hdf5.Header(hdf5.dataset(group, "xml", "any"))
        if (trajectory := header.text("trajectory").lower()) not in ("cartesian", ""):
            kind = "EPI" if trajectory == "epi" else f"non-Cartesian ({trajectory[:20]})"
            raise ReconError(f"is {kind} data; only Cartesian scans can be reconstructed")
        geometry = _geometry(header)
        table = hdf5.dataset(group, "data", "any")
        if table.ndim != 1 or not {"head", "data"} <= set(table.dtype.names or ()):
            raise ReconError("its data is not a table of acquisitions")
        check_allocation((len(table), 100), path)
        records = table.fields(["head", "data"])[()]  # one read is twenty times as fast as one for each line

    def flagged(names: str) -> np.ndarray:
        bits = sum(1 << (getattr(ismrmrd, f"ACQ_IS_{name}") - 1) for name in names.split())
        return (heads["flags"] & np.uint64(bits)) > 0

    heads, counters = records["head"], records["head"]["idx"]
    is_noise, is_reversed, is_other = flagged("NOISE_MEASUREMENT"), flagged("REVERSE"), flagged(NOT_IMAGE_DATA)
    is_reference = flagged("PARALLEL_CALIBRATION") & ~flagged("PARALLEL_CALIBRATION_AND_IMAGING")
    is_used = ~is_noise & ~is_other & (is_reference | (heads["encoding_space_ref"] == 0))
    if (heads["trajectory_dimensions"][is_used] > 1).any() and not trajectory:
        raise ReconError("is non-Cartesian data, with a stored trajectory; only Cartesian scans can be reconstructed")

    offsets = np.stack([counters[f"kspace_encode_step_{axis}"] for axis in (1, 2)], 1).astype(int)
    for space in np.unique(heads["encoding_space_ref"][is_used]).tolist():
        own = is_used & (heads["encoding_space_ref"] == space)
        for axis in (0, 1):
            centre = header.count(f"encodingLimits/kspace_encoding_step_{axis + 1}/center", space)
            offsets[own, axis] -= centre or (offsets[own, axis].max() + 1) // 2

    lines: list[Line] = []
    reference: list[Line] = []
    noise = []
    for i in np.flatnonzero(is_used | is_noise):
        head, counter = heads[i], counters[i]
        coils, samples = int(head["active_channels"]), int(head["number_of_samples"])
        if records["data"][i].size != 2 * coils * samples:
            raise ReconError(f"acquisition {i} declares {coils} coils of {samples} samples, but holds another amount")
        data = records["data"][i].astype(np.float32, copy=False).view(np.complex64).reshape(coils, samples)
        data = data[:, head["discard_pre"] : max(samples - int(head["discard_post"]), 0)]
        if is_noise[i]:
            noise.append(data)
            continue
        series = tuple(int(counter[name]) for name in ("repetition", "set", "contrast"))
        centre = int(head["center_sample"]) - int(head["discard_pre"])
        position = (int(offsets[i, 0]), int(offsets[i, 1])), series, int(counter["slice"]), int(counter["phase"])
        (reference if is_reference[i] else lines).append(
            Line(data[:, ::-1] if is_reversed[i] else data, centre, *position)
        )
    mode = header.text("parallelImaging/calibrationMode").lower()
    is_separate = {"separate": True, "external": True, "embedded": False}.get(mode)
    return assemble(path, lines, reference, is_separate, noise, geometry)


def open_volume(path: Path) -> Volume:
    return open_scan(_load, path)
