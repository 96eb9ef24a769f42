"""What a user says about a file, because the file does not say it, or says it wrongly."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike, fspath
from typing import Any

import numpy as np

from recon.errors import ReconError, suggest
from recon.formats.axes import parse_axes
from recon.options import CONTENTS, TRAJECTORY_UNITS
from recon.registry import imported, path_of

OFF_THE_GRID = ("trajectory", "matrix", "trajectory_units", "shots_per_frame", "delay_correction")


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a flag of the tools, and an argument of `recon.read`."""

    variable: str = ""
    axes: str = ""  # in the order in which NumPy or MATLAB shows them, such as "readout,phase,coil" or "hwc"
    content: str = "auto"  # kspace, or images for complex coil images
    reader: str = ""  # the import path of a reader for a format of the user's own
    seq: str = ""  # a Pulseq sequence, or a folder of them
    measurement: int = 0  # counted from 1; 0 is the last
    trajectory: str = ""  # a file of it
    trajectory_units: str = ""
    matrix: tuple[int, ...] = ()
    shots_per_frame: int = 0
    delay_correction: bool = True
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
        trajectory: str | PathLike[str] = "",
        trajectory_units: str = "",
        matrix: Sequence[int] = (),
        shots_per_frame: int = 0,
        shift_image: bool = False,
        voxel_size: Sequence[float] = (),
        **others: Any,
    ) -> "ReadOptions":
        """From a user's own words."""
        axes = axes if isinstance(axes, str) else ",".join(axes)
        parse_axes(axes)
        if content.lower() not in CONTENTS:
            raise ReconError(f"content cannot be {content!r}; {suggest(content, CONTENTS)}")
        for name, count in {"measurement": measurement, "shots_per_frame": shots_per_frame}.items():
            if not isinstance(count, int | np.integer) or count < 0:
                raise ReconError(f"{name} must be a number from 1 on, not {count!r}")
        if trajectory_units.lower() not in ("", *TRAJECTORY_UNITS):
            raise ReconError(
                f"trajectory_units cannot be {trajectory_units!r}; {suggest(trajectory_units, TRAJECTORY_UNITS)}"
            )
        if not isinstance(trajectory, str | PathLike):
            raise ReconError("the trajectory of a file must be a file too; recon.reconstruct takes arrays of both")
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
            trajectory=fspath(trajectory),
            trajectory_units=trajectory_units.lower(),
            matrix=tuple(np.ravel(matrix).tolist()),
            shots_per_frame=int(shots_per_frame),
            voxel_size=tuple(map(float, voxel_size)),
            **others,
        )

    @property
    def definitions(self) -> list[Any]:
        """The user's own code among them."""
        return [imported(self.reader, "reader")] if self.reader else []

    def given(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}


NAMES = (*(each.name for each in fields(ReadOptions)), "shift_image")  # all that `checked` takes


def chosen_measurement(count: int, number: int) -> int:
    """The index of the measurement that `--measurement` names. The scan comes last, after any adjustments."""
    if number > count:
        raise ReconError(f"has no measurement {number}; it holds {count}")
    return (number or count) - 1


def as_flag(name: str, value: Any) -> str:
    """An option as it is typed on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return " ".join([f"--{flag}", *map(str, value if isinstance(value, tuple) else [value])])
