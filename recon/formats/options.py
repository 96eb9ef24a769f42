"""What a user says about a file, because the file does not say it, or says it wrongly."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike, fspath
from typing import Any

import numpy as np

from recon.errors import ReconError, suggest
from recon.formats.axes import parse_axes
from recon.registry import path_of

CONTENTS = ("auto", "kspace", "images")


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a flag of the tools, and an argument of `recon.read`."""

    variable: str = ""
    axes: str = ""  # in the order in which NumPy or MATLAB shows them, such as "readout,phase,coil" or "hwc"
    content: str = "auto"  # kspace, or images for complex coil images
    reader: str = ""  # the import path of a reader for a format of the user's own
    seq: str = ""  # a Pulseq sequence, or a folder of them
    measurement: int = 0  # counted from 1; 0 is the last
    centre_kspace: bool = False
    shift_rows: bool = False
    shift_columns: bool = False
    remove_spikes: bool = False
    voxel_size: tuple[float, ...] = ()  # millimetres between slices, rows and columns

    @classmethod
    def checked(
        cls,
        *,
        axes: str | Sequence[str] = "",
        content: str = "auto",
        reader: Any = "",
        seq: str | PathLike[str] = "",
        measurement: int = 0,
        shift_image: bool = False,
        voxel_size: Sequence[float] = (),
        **others: Any,
    ) -> "ReadOptions":
        """From a user's own words."""
        axes = axes if isinstance(axes, str) else ",".join(axes)
        parse_axes(axes)
        if content.lower() not in CONTENTS:
            raise ReconError(f"content cannot be {content!r}; {suggest(content, CONTENTS)}")
        if not isinstance(measurement, int | np.integer) or measurement < 0:
            raise ReconError(f"measurement must be a number from 1 on, not {measurement!r}")
        if np.shape(voxel_size) not in ((0,), (3,)) or not all(0 < size < np.inf for size in voxel_size):
            raise ReconError(f"the voxel size must be three positive numbers of millimetres, not {voxel_size}")
        if shift_image:
            others |= {"shift_rows": True, "shift_columns": True}
        return cls(
            axes=axes,
            content=content.lower(),
            reader=reader if isinstance(reader, str) else path_of(reader),
            seq=fspath(seq),
            measurement=int(measurement),
            voxel_size=tuple(map(float, voxel_size)),
            **others,
        )

    def given(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}


NAMES = (*(each.name for each in fields(ReadOptions)), "shift_image")  # all that `checked` takes


def chosen_measurement(count: int, number: int) -> int:
    """The index of the measurement that `--measurement` names. The scan comes last, after any adjustments."""
    if number > count:
        raise ReconError(f"has no measurement {number}; it holds {count}")
    return (number or count) - 1
