"""The files that the challenges take, each under the name and in the folder that its owners ask for."""

import os
import re
from pathlib import Path

import numpy as np
from torch import Tensor

from recon.errors import ReconError
from recon.files.local import atomic
from recon.formats import hdf5
from recon.formats.public.cmrxrecon import ranked_part
from recon.structures import Volume

CALGARY_RATES = (5, 10)


def place_of(volume: Volume, name: str, acceleration: float | None) -> Path:
    """Below the folder of the submission. `name` is that of the reconstruction's own file."""
    if volume.origin.format.startswith("cmrxrecon"):
        return _cmrxrecon_place(volume)
    if volume.origin.format != "calgary":
        return Path(name)
    if not acceleration or acceleration < 2:
        raise ReconError("its reconstruction is not one of an undersampled scan")
    rate = min(CALGARY_RATES, key=lambda rate: abs(rate - acceleration))
    return Path(f"{volume.coils}-channel-R={rate}", Path(name).name)


def _cmrxrecon_place(volume: Volume) -> Path:
    """Its own place in the challenge's tree, which also tells the year."""
    found = re.search(
        r"(?:^|/)((?:Multi|Single)Coil/(?:(?!Coil/).)*)$", Path(os.path.abspath(volume.path or "")).as_posix()
    )
    if found is None:
        raise ReconError("lies in no folder MultiCoil or SingleCoil, from which its place in a submission would follow")
    if task := re.search(r"/UnderSample_(Task[RS]\d)/", found[1]):  # 2025
        return Path(task[1], found[1])
    return Path(found[1].replace("/UnderSample_Task", "/Task"))  # 2024 has such folders, and 2023 has none.


def write(path: Path, volume: Volume, image: Tensor) -> None:
    """Of [slice, time, rows, columns] magnitudes, which are cropped as the volume asks."""
    if not volume.origin.format.startswith("cmrxrecon"):
        with hdf5.created(path) as file:
            file["reconstruction"] = image.squeeze(1).numpy()
        return
    from scipy import io  # It is slow to import.

    ranked = ranked_part(image, volume.name).numpy().transpose(2, 3, 0, 1)
    while ranked.ndim > 2 and ranked.shape[-1] == 1:  # MATLAB drops such axes.
        ranked = ranked[..., 0]
    with atomic(path) as partial, partial.open("wb") as stream:
        io.savemat(stream, {"img4ranking": ranked.astype(np.float32)})
