"""What an option consists of, and the names that several share. Importing it takes no time, so `--help` is quick."""

import enum
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recon.errors import ReconError, suggest

AUTO = "auto"
DEVICES = ("auto", "cpu", "gpu", "cuda")
CHECKPOINT_TYPES = ("recon", "fastmri", "direct")
ADAPT_STEPS = 100  # unless the user gives their number
AXES = ("slice", "coil", "time", "readout", "phase", "partition")
PERSON_ATTRIBUTE = "patient_id"  # fastMRI's
IMAGE_FORMATS = ("h5", "nii.gz", "nii", "dcm", "cfl", "npy", "png")
MAP_KINDS = ("t2star", "t2", "t1", "t1_flip", "b0", "adc")
FURTHER_SERIES = ("error", "contrast_kept", "noise", "g_factor", "snr")
ECHOES = "echoes"
REPETITIONS = "repetitions"
SLICES = "slices"
APART = "none"
REPORT_SUFFIXES = (".html", ".htm", ".csv", ".tex", ".md", ".pdf", ".png", ".gif")
PROTOCOLS = ("default", "fastmri", "calgary", "cmrxrecon", "cmrxrecon_percentile", "skm_tea")

# A reader's option may be for some formats alone, and for one kind of scan.
WITH_NAMES = ("npz", "mat", "mat73", "hdf5")
ARRAYS = (*WITH_NAMES, "npy", "bart")
ISMRMRD = ("ismrmrd", "ismrmrd stream")
WITH_SEQUENCES = ("twix", *ISMRMRD)
RAW = (*WITH_SEQUENCES, "bruker")
PUBLIC = ("calgary", "cmrxrecon", "cmrxrecon v5", "fastmri prostate", "skm-tea")
WITH_SHOTS = (*ARRAYS, *WITH_SEQUENCES, "fastmri breast")
CARTESIAN = "Cartesian"
NON_CARTESIAN = "radial or spiral"


class Role(enum.Flag):
    """A key without a role may change any result, and may change when a run resumes."""

    NONE = 0
    NO_RESULT = enum.auto()  # It changes how the work is done, and no result.
    TRAINING = enum.auto()  # It changes training and validation alone.
    TEST = enum.auto()  # It changes the test alone.
    DESCRIBES_DATA = enum.auto()  # For training, the data that it gives counts in its place.
    FIXED = enum.auto()  # It cannot change when a run resumes.
    TRAVELS = enum.auto()  # A test takes it from the checkpoint, and an export keeps it.
    TIED = enum.auto()  # The weights are only right for it, so it is fixed and it travels.
    OF_ONE_TEST = enum.auto()  # A keyword of the pipeline that a checkpoint does not hand on.
    PATH = enum.auto()  # It may tell of a patient, so it never leaves the machine. A list is not split at commas.
    INPUT = enum.auto()  # A path whose content counts, wherever it lies.
    CODE = enum.auto()  # It takes a class, a function or an import path too.
    MASK = enum.auto()  # Code, or files of masks.
    PLUG_IN = enum.auto()  # Code that a checkpoint has weights for, besides its model.


IMPLIED = {
    Role.TIED: Role.FIXED | Role.TRAVELS,
    Role.INPUT: Role.PATH,
    Role.MASK: Role.CODE,
    Role.PLUG_IN: Role.CODE,
}


class Unquoted(str):
    """Text as it was typed, which may stand for a number, a truth value, a list or nothing."""

    @property
    def is_bracketed(self) -> bool:
        return self[:1] + self[-1:] in ("[]", "()")


@dataclass(frozen=True)
class Option:
    """The choices and the limits of a list are those of each item."""

    default: Any
    of: type | None = None  # the type of the items of a list that is empty by default
    choices: Sequence[str] = ()
    is_name: bool = False  # of something registered, which may be typed in any letter case
    is_switch: bool = False  # It is True, False or AUTO.
    least: float = 0
    most: float = float("inf")
    lengths: Sequence[int] = ()  # that a list may have
    spelling: Callable[[Any], Any] | None = None  # It brings other ways to write the value to the usual one.
    roles: Role = Role.NONE
    keyword: str = ""  # of the pipeline, for `recon.reconstruct`
    reads: str = ""  # its keyword for `recon.read`, if it says how to read a file
    formats: Sequence[str] = ()  # that take it; none stands for all
    scans: str = ""  # the kind of scan that takes it, if not all do
    mends: str = ""  # the function in formats/corrections that applies it, unless the readers do
    flags: Sequence[str] = ()  # in place of the keyword with dashes
    off_flag: str = ""  # one more flag, which sets it to False
    key: str = ""  # Its section fills this in.

    @property
    def flag(self) -> str:
        return self.flags[0] if self.flags else "--" + (self.reads or self.keyword).replace("_", "-")


class Section:
    """A part of the config while it is declared. Its roles hold for all that is in it."""

    def __init__(self, roles: Role = Role.NONE) -> None:
        vars(self).update(roles=roles, entries={})

    def __setattr__(self, name: str, value: Any) -> None:
        self.entries[name] = value if isinstance(value, Section | Option) else Option(value)

    def __getattr__(self, name: str) -> Any:
        return self.entries[name]

    def defaults(self) -> dict[str, Any]:
        return {name: x.defaults() if isinstance(x, Section) else x.default for name, x in self.entries.items()}

    def options(self, prefix: str = "") -> dict[str, Option]:
        """By their full keys."""
        found: dict[str, Option] = {}
        for name, entry in self.entries.items():
            key = prefix + name
            found |= entry.options(f"{key}.") if isinstance(entry, Section) else {key: replace(entry, key=key)}
        return found

    def roles_of(self, key: str) -> Role:
        name, _, rest = key.partition(".")
        entry = self.entries.get(name, Section()) if name else Option(None)
        roles = self.roles | (entry.roles_of(rest) if isinstance(entry, Section) else entry.roles)
        for role, implied in IMPLIED.items():
            roles |= implied if role in roles else Role.NONE
        return roles


def size_or_word(value: Any) -> str:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip().lower()
    if size := re.fullmatch(r"[\[(]?\s*([1-9]\d{0,5})(?:[\sx×,]+([1-9]\d{0,5}))?\s*[\])]?", text):
        return f"{size[1]}x{size[2] or size[1]}"
    words = ("header", "train", "none")
    if text not in words:
        raise ReconError(f"cannot be {text[:60]!r}; {suggest(text, words)}")
    return text


def joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def split_at_commas(value: Any) -> Any:
    """For a list that holds words as well as paths. A path that exists may hold a comma."""
    is_several = isinstance(value, Unquoted) and "," in value and not (value.is_bracketed or os.path.exists(value))
    return [Unquoted(item) for item in value.split(",") if item] if is_several else value
