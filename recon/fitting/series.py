"""Parameter maps of a scan's contrasts, at the values that the scan tells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from recon.errors import ReconError
from recon.fitting.kinds import KINDS, VALUES, Kind
from recon.fitting.maps import fit
from recon.formats.contrasts import Contrasts
from recon.hardware.devices import CPU


def no_values(kind: Kind) -> ReconError:
    return ReconError(f"does not tell its {VALUES[kind.varies]}; give them with --values")


def chosen(
    series: Contrasts, kind: str, values: Sequence[float] | None = None, as_magnitude: bool = False
) -> Contrasts:
    """The contrasts to fit, with their values."""
    varies = KINDS[kind].varies
    if as_magnitude:
        series = replace(series, images=np.abs(series.images))
    if values is None:
        if varies not in series.values:
            raise no_values(KINDS[kind])
        return series.differing_in(varies)
    if len(values) != len(series.images):
        raise ReconError(f"has {len(series.images)} contrasts, but --values gives {len(values)}")
    return replace(series, values={**series.values, varies: np.array(values)})


def fitted(
    series: Contrasts,
    kind: str,
    repetition_time: float | None = None,
    look_locker: bool = False,
    device: torch.device = CPU,
) -> dict[str, np.ndarray]:
    """Its [slice, rows, columns] maps by name."""
    if repetition_time is None:
        repetition_time = series.values.get("repetition_time", [None])[0]
    if KINDS[kind].option == "repetition_time" and repetition_time is None:
        raise ReconError("does not tell its repetition time; give it in seconds with --repetition-time")
    values = series.values[KINDS[kind].varies]
    images = torch.from_numpy(series.images.astype(np.complex64 if np.iscomplexobj(series.images) else np.float32))
    maps = fit(images.to(device), kind, values, repetition_time=repetition_time, look_locker=look_locker)
    if maps[KINDS[kind].name].isnan().all():
        raise ReconError(f"no pixel follows {KINDS[kind].equation} at {values.tolist()}; is it such a scan?")
    return {name: x.numpy(force=True) for name, x in maps.items()}
