"""Writes scanner files through the formats' own libraries.

A line is (data [coil, sample], options): its counters and flags, by ISMRMRD's names. Its `position` is a height or a
point in LPS, and its `rotation` is SciPy's, with the phase, the readout and the normal as its columns.
"""

import struct
from contextlib import closing

import ismrmrd
import numpy as np
from twixtools import hdr_def, mdh_def

TWIX_FLAGS = {
    "NOISE_MEASUREMENT": "NOISEADJSCAN",
    "PARALLEL_CALIBRATION": "PATREFSCAN",
    "PARALLEL_CALIBRATION_AND_IMAGING": "PATREFANDIMASCAN",
    "PHASECORR_DATA": "PHASCOR",
    "RTFEEDBACK_DATA": "RTFEEDBACK",
    "SURFACECOILCORRECTIONSCAN_DATA": "RAWDATACORRECTION",
    "REVERSE": "REFLECT",
}


def lines_of(kspace, columns=None, **options):
    """The lines of [coil, readout, phase] k-space."""
    return [(kspace[..., y], {"y": y, **options}) for y in (range(kspace.shape[-1]) if columns is None else columns)]


def _position(options, default):
    position = options.get("position", default)
    return (0, 0, position) if np.isscalar(position) else tuple(position)


def ismrmrd_header(grid, image, centre=None, trajectory="cartesian", voxel=(1, 2, 3), encoding="", others=""):
    """`grid` and `image` are the encoded and the wanted matrix. `encoding` and `others` are further XML."""

    def space(tag, size):
        matrix = "".join(f"<{axis}>{n}</{axis}>" for axis, n in zip("xyz", size, strict=True))
        fov = "".join(f"<{axis}>{n * mm}</{axis}>" for axis, n, mm in zip("xyz", size, voxel, strict=True))
        return f"<{tag}><matrixSize>{matrix}</matrixSize><fieldOfView_mm>{fov}</fieldOfView_mm></{tag}>"

    centres = (grid[1] // 2 if centre is None else centre, grid[2] // 2)
    limits = "".join(
        f"<kspace_encoding_step_{n}><center>{c}</center></kspace_encoding_step_{n}>" for n, c in enumerate(centres, 1)
    )
    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><subjectInformation><patientName>SECRET</patientName>'
        f"</subjectInformation><encoding>{space('encodedSpace', grid)}{space('reconSpace', image)}<encodingLimits>"
        f"{limits}</encodingLimits><trajectory>{trajectory}</trajectory>{encoding}</encoding>{others}</ismrmrdHeader>"
    )


def parameters(**values):
    """As ISMRMRD's header holds them."""
    each = "<userParameterDouble><name>{}</name><value>{}</value></userParameterDouble>"
    return "".join(each.format(*item) for item in values.items())


def acquisition(data, options):
    trajectory = np.float32(options["trajectory"]) if "trajectory" in options else None
    line = ismrmrd.Acquisition.from_array(np.ascontiguousarray(data, np.complex64), trajectory)
    line.center_sample = options.get("centre", data.shape[1] // 2)
    line.idx.kspace_encode_step_1, line.idx.kspace_encode_step_2 = options.get("y", 0), options.get("z", 0)
    line.idx.user[0] = options.get("free", 0)
    line.idx.user[5] = options.get("centre_line", 0)
    for name in ("slice", "average", "repetition", "contrast", "phase"):
        setattr(line.idx, name, options.get(name, 0))
    line.position[:] = _position(options, default=0)
    if "rotation" in options:
        line.phase_dir[:], line.read_dir[:], line.slice_dir[:] = options["rotation"].as_matrix().T
    for flag in options.get("flag", "").split():
        line.set_flag(getattr(ismrmrd, f"ACQ_IS_{flag}"))
    return line


def write_ismrmrd(path, lines, grid, image, group="dataset", **header):
    """A group of another name is added to the file."""
    if group == "dataset":
        path.unlink(missing_ok=True)
    with closing(ismrmrd.Dataset(path, group)) as dataset:
        dataset.write_xml_header(ismrmrd_header(grid, image, **header))
        for line in lines:
            dataset.append_acquisition(acquisition(*line))
    return path


def _twix_block(data, options, centres, is_vd):
    head = mdh_def.Scan_header() if is_vd else mdh_def.VB17_header()
    head.UsedChannels, head.SamplesInScan = data.shape
    head.CenterCol = options.get("centre", data.shape[1] // 2)
    head.CenterLin, head.CenterPar = options.get("centre_line", centres[0]), centres[1]
    counters = {
        "Lin": "y",
        "Par": "z",
        "Sli": "slice",
        "Ave": "average",
        "Rep": "repetition",
        "Eco": "contrast",
        "Phs": "phase",
        "Ida": "free",
    }
    for theirs, ours in counters.items():
        setattr(head.Counter, theirs, options.get(ours, 0))
    place = head.SliceData.SlicePos
    place.Sag, place.Cor, place.Tra = _position(options, default=options.get("slice", 0))
    if "rotation" in options:
        head.SliceData.Quaternion[:] = np.roll(options["rotation"].as_quat(), 1)
    for flag in options.get("flag", "").split():
        mdh_def.add_flag(head, TWIX_FLAGS.get(flag, flag))
    between = bytes(mdh_def.Channel_header()) if is_vd else bytes(head)
    return (bytes(head) if is_vd else b"") + b"".join(between + coil.astype(np.complex64).tobytes() for coil in data)


def twix_measurement(
    lines, grid, image, centre=None, trajectory="cartesian", is_vd=True, sequence="gre", voxel=(1, 1, 3), **more
):
    """`more` may hold further `fields` of the protocol, and `parameters` in the header's other syntax."""
    fields = {
        "tSequenceFileName": '"ep2d_bold"' if trajectory == "epi" else f'"{sequence}"',
        "sKSpace.ucTrajectory": 2 if trajectory == "radial" else "0x1",
        "sKSpace.ucDimension": 4 if grid[2] > 1 else 2,
        "sKSpace.lBaseResolution": image[0],
        "sKSpace.lPhaseEncodingLines": grid[1],
        "sKSpace.lPartitions": grid[2],
        "sKSpace.lImagesPerSlab": image[2],
        "sSliceArray.asSlice[0].dReadoutFOV": voxel[0] * image[0],
        "sSliceArray.asSlice[0].dPhaseFOV": voxel[1] * image[1],
        "sSliceArray.asSlice[0].dThickness": voxel[2] * image[2],
        "tPatientName": "SECRET",
        **more.get("fields", {}),
    }
    text = "".join(f"\n{key}\t = \t{value}" for key, value in fields.items())
    text += "".join(f'\n<Param."{key}"> \n{{ {value} }}' for key, value in more.get("parameters", {}).items()) + "\n"
    section = b"Config\0" + struct.pack("<I", len(text)) + text.encode()
    centres = (grid[1] // 2 if centre is None else centre, grid[2] // 2)
    blocks = [_twix_block(*line, centres, is_vd) for line in [*lines, (np.zeros((1, 16)), {"flag": "ACQEND"})]]
    return struct.pack("<II", 8 + len(section), 1) + section + b"".join(blocks)


def write_twix(path, lines, grid, image, is_vd=True, earlier=(), **protocol):
    """`earlier` are other measurements."""
    measurements = [*earlier, twix_measurement(lines, grid, image, is_vd=is_vd, **protocol)]
    lengths = [len(measurement) for measurement in measurements]
    table = np.zeros(1, hdr_def.MultiRaidFileHeader)
    table["hdr"]["count_"] = len(lengths)
    table["entry"]["off_"][0, : len(lengths)] = 10240 + np.cumsum([0, *lengths[:-1]])
    table["entry"]["len_"][0, : len(lengths)] = lengths
    path.write_bytes((table.tobytes().ljust(10240, b"\0") if is_vd else b"") + b"".join(measurements))
    return path
