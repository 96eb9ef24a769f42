"""Names the formats that recon does not read, and says how to get one that it does."""

import re
from pathlib import Path

from recon.errors import ReconError
from recon.formats import hdf5

GE = "is raw data from a GE scanner; convert it to ISMRMRD with ge_to_ismrmrd"
PHILIPS = "is raw data from a Philips scanner; convert it to ISMRMRD with philips_to_ismrmrd"
PHILIPS_LIST = "is a Philips .data/.list export; read it with a tool of its own, and save the k-space as .npy"
BRUKER = "is named like a file of a Bruker scan, which is read from a fid or rawdata.job0 with its acqp and method"
VARIAN = "is raw data from a Varian or Agilent scanner; read it with a tool of its own, and save the k-space as .npy"
MRD_2 = "is in the MRD 2 format, and recon reads version 1 (ISMRMRD); convert it with the MRD tools' mrd_to_ismrmrd"
SPECTROSCOPY = "is spectroscopy, which has no image; spec2nii converts it for the tools that read spectra"
IMAGES = "holds images that are already reconstructed ({}), and no raw data"
SEQUENCE = "is a Pulseq sequence, and holds no data; name the scan, and give this file with --seq"

BRUKER_FILES = ("fid", "ser", "acqp", "method", "rawdata.job0")
PHILIPS_ROW = re.compile(rb"^\s*(STD|NOI|PHX|FRC|NAV|REJ)(\s+-?\d+){5}", re.MULTILINE)
LIST_BYTES = 2**16  # Its first rows come within so much.
BY_SUFFIX = {
    ".7": GE,
    **dict.fromkeys((".raw", ".lab", ".sin", ".cpx"), PHILIPS),
    ".data": PHILIPS_LIST,
    **dict.fromkeys((".rda", ".sdat", ".spar"), SPECTROSCOPY),
    ".nii": IMAGES.format("NIfTI"),
    ".nii.gz": IMAGES.format("NIfTI"),
    ".rec": IMAGES.format("PAR/REC"),
    ".seq": SEQUENCE,
}


def refuse_by_content(start: bytes) -> None:
    if start.startswith(b"yardl"):
        raise ReconError(MRD_2)
    if b"GE_MED_NMR" in start[:256]:
        raise ReconError(GE)
    if start[128:132] == b"DICM":
        raise ReconError(IMAGES.format("DICOM"))


def refuse_by_name(path: Path) -> None:
    """For a file whose content is of no known format. These have no signature."""
    name = path.name.lower()
    if name in ("fid", "procpar") and path.with_name("procpar").is_file():
        raise ReconError(VARIAN)
    if name in BRUKER_FILES:
        raise ReconError(BRUKER)
    for suffix, message in BY_SUFFIX.items():
        if name.endswith(suffix):
            raise ReconError(message)


def refuse_scan_archive(path: Path, file: hdf5.Group) -> None:
    header = file.readable(["Header"]).get("Header")
    has_its_header = isinstance(header, hdf5.Group) and "DownloadMetaData.xml" in header
    if has_its_header or (path.name.startswith("ScanArchive") and "kspace" not in file):
        raise ReconError(GE)


def refuse_philips_list(path: Path) -> None:
    """Its suffix is that of a list of files too."""
    if path.suffix.lower() == ".list" and path.is_file():
        with path.open("rb") as file:
            if PHILIPS_ROW.search(file.read(LIST_BYTES)):
                raise ReconError(f"{path}: {PHILIPS_LIST}")
