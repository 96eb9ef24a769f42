"""Writes scanner files through the formats' own libraries.

A line is (data [coil, sample], options): its counters and flags, by ISMRMRD's names.
"""

import struct
from contextlib import closing

import ismrmrd
import numpy as np
from twixtools import hdr_def, mdh_def

TWIX_FLAGS = {
    "NOISE_MEASUREMENT": "NOISEADJSCAN",
    "PARALLEL_CALIBRATION": "PATREFSCAN",
    "PHASECORR_DATA": "PHASCOR",
    "REVERSE": "REFLECT",
}


def lines_of(kspace, columns=None, **options):
    """The lines of [coil, readout, phase] k-space."""
    return [(kspace[..., y], {"y": y, **options}) for y in (range(kspace.shape[-1]) if columns is None else columns)]


def write_ismrmrd(path, lines, grid, image, centre=None, trajectory="cartesian"):
    """`grid` and `image` are the encoded and the wanted matrix. Voxels are 1 × 2 × 3 mm."""

    def space(tag, size):
        matrix = "".join(f"<{axis}>{n}</{axis}>" for axis, n in zip("xyz", size, strict=True))
        fov = "".join(f"<{axis}>{n * mm}</{axis}>" for axis, n, mm in zip("xyz", size, (1, 2, 3), strict=True))
        return f"<{tag}><matrixSize>{matrix}</matrixSize><fieldOfView_mm>{fov}</fieldOfView_mm></{tag}>"

    centres = (grid[1] // 2 if centre is None else centre, grid[2] // 2)
    limits = "".join(
        f"<kspace_encoding_step_{n}><center>{c}</center></kspace_encoding_step_{n}>" for n, c in enumerate(centres, 1)
    )
    path.unlink(missing_ok=True)
    with closing(ismrmrd.Dataset(path)) as dataset:
        dataset.write_xml_header(
            '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><subjectInformation><patientName>SECRET</patientName>'
            f"</subjectInformation><encoding>{space('encodedSpace', grid)}{space('reconSpace', image)}"
            f"<encodingLimits>{limits}</encodingLimits><trajectory>{trajectory}</trajectory></encoding></ismrmrdHeader>"
        )
        for data, options in lines:
            line = ismrmrd.Acquisition.from_array(np.ascontiguousarray(data, np.complex64))
            line.center_sample = options.get("centre", data.shape[1] // 2)
            line.idx.kspace_encode_step_1, line.idx.kspace_encode_step_2 = options.get("y", 0), options.get("z", 0)
            for name in ("slice", "average", "repetition", "contrast", "phase"):
                setattr(line.idx, name, options.get(name, 0))
            if "flag" in options:
                line.set_flag(getattr(ismrmrd, f"ACQ_IS_{options['flag']}"))
            dataset.append_acquisition(line)
    return path


def _twix_block(data, options, centres, is_vd):
    head = mdh_def.Scan_header() if is_vd else mdh_def.VB17_header()
    head.UsedChannels, head.SamplesInScan = data.shape
    head.CenterCol, (head.CenterLin, head.CenterPar) = options.get("centre", data.shape[1] // 2), centres
    counters = {
        "Lin": "y",
        "Par": "z",
        "Sli": "slice",
        "Ave": "average",
        "Rep": "repetition",
        "Eco": "contrast",
        "Phs": "phase",
    }
    for theirs, ours in counters.items():
        setattr(head.Counter, theirs, options.get(ours, 0))
    head.SliceData.SlicePos.Tra = options.get("position", options.get("slice", 0))
    if "flag" in options:
        mdh_def.add_flag(head, TWIX_FLAGS.get(options["flag"], options["flag"]))
    between = bytes(mdh_def.Channel_header()) if is_vd else bytes(head)
    return (bytes(head) if is_vd else b"") + b"".join(between + coil.astype(np.complex64).tobytes() for coil in data)


def write_twix(path, lines, grid, image, centre=None, trajectory="cartesian", is_vd=True, sequence="gre"):
    fields = {
        "tSequenceFileName": '"ep2d_bold"' if trajectory == "epi" else f'"{sequence}"',
        "sKSpace.ucTrajectory": 2 if trajectory == "radial" else "0x1",
        "sKSpace.ucDimension": 4 if grid[2] > 1 else 2,
        "sKSpace.lBaseResolution": image[0],
        "sKSpace.lPhaseEncodingLines": grid[1],
        "sKSpace.lPartitions": grid[2],
        "sKSpace.lImagesPerSlab": image[2],
        "sSliceArray.asSlice[0].dReadoutFOV": image[0],
        "sSliceArray.asSlice[0].dPhaseFOV": image[1],
        "sSliceArray.asSlice[0].dThickness": 3 * image[2],
        "tPatientName": "SECRET",
    }
    text = "".join(f"\n{key}\t = \t{value}" for key, value in fields.items()).encode() + b"\n"
    section = b"Config\0" + struct.pack("<I", len(text)) + text
    centres = (grid[1] // 2 if centre is None else centre, grid[2] // 2)
    blocks = [_twix_block(*line, centres, is_vd) for line in [*lines, (np.zeros((1, 16)), {"flag": "ACQEND"})]]
    measurement = struct.pack("<II", 8 + len(section), 1) + section + b"".join(blocks)
    table = np.zeros(1, hdr_def.MultiRaidFileHeader)
    table["hdr"]["count_"], table["entry"]["off_"][0, 0], table["entry"]["len_"][0, 0] = 1, 10240, len(measurement)
    path.write_bytes((table.tobytes().ljust(10240, b"\0") if is_vd else b"") + measurement)
    return path
