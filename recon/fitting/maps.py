"""From images to maps, with the noise and the pixels that cannot be fitted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.errors import ReconError, suggest
from recon.fitting.kinds import KINDS, VALUES, Phase
from recon.fitting.least_squares import Fit
from recon.structures.names import ERROR

PIECE = 2**20  # This many samples are fitted at once.
LEAST_SNR = 6  # The strongest contrast of a pixel must stand so far above the noise,
FAINTEST = 0.02  # and reach this share of the brightest tissue,
BRIGHT = 0.99  # which is at this quantile.
MOST_ERROR = 2  # times the value itself
DIM = 0.3  # Below this share of the brightest tissue, a pixel may be the noise floor of many coils,
MOST_ERROR_IF_DIM = 0.3  # and so must show its curve clearly.
MOST_GRAIN = 0.03  # Differences between neighbours count as noise up to this share of the brightest tissue.


@torch.no_grad()
def fit(
    images: Any,
    kind: str,
    values: Any,
    *,
    repetition_time: float | None = None,
    look_locker: bool = False,
    noise: float | None = None,
) -> dict[str, Any]:
    """Parameter maps by least squares, from real or complex `images` that have their contrasts on the first axis.

    | `kind` | `values` | Maps |
    |---|---|---|
    | `t2star` | echo times in seconds | `T2starmap` in seconds, `S0map` |
    | `t2` | echo times in seconds | `T2map` in seconds, `S0map` |
    | `t1` | inversion times in seconds | `T1map` in seconds, `M0map`; `look_locker` corrects for a continuous readout |
    | `t1_flip` | flip angles in degrees, with a `repetition_time` in seconds | `T1map` in seconds, `M0map` |
    | `b0` | echo times in seconds, of complex images | `fieldmap` in Hz |
    | `adc` | b-values in s/mm² | `ADC` in mm²/s, `S0map` |

    `error` is the standard error of the first map, in its unit. A pixel that cannot be fitted is NaN in all of them.
    `noise` is the deviation of a real or an imaginary part, by default as the residuals show it. A tensor gives
    tensors on its device, and anything else gives NumPy arrays.
    """
    kind = str(kind).lower()
    if kind not in KINDS:
        raise ReconError(f"unknown kind of map {kind!r}; {suggest(kind, KINDS)}")
    chosen = KINDS[kind]
    contrasts = _as_tensor("images", images)
    steps, order = _checked_values(kind, values, contrasts).to(contrasts.device).sort(stable=True)
    model = partial(chosen.model, **_options(kind, repetition_time, look_locker))
    signals = contrasts[order].reshape(len(steps), -1).T
    signals = torch.where(signals.isfinite().all(1, keepdim=True), signals, 0)

    strongest = signals.abs().amax(1).double()
    bright = _quantile(strongest[strongest > 0], BRIGHT)
    spare = len(steps.unique() if chosen.pools_repeats else steps) - chosen.unknowns
    fits_phase = chosen.phase is Phase.IS_FITTED
    result = _in_pieces(model, signals.abs() if signals.is_complex() and not fits_phase else signals, steps)
    if noise is None:
        has_residuals = spare > 0 and not fits_phase
        noise = _residual_noise(result.misfit[strongest > 0], spare) if has_residuals else _grain(contrasts, bright)
    variance = (result.misfit / max(spare, 1)).clamp(min=noise**2)
    if signals.is_complex() and chosen.phase is Phase.HELPS:
        result = _unless_the_phase_strays(_in_pieces(model, signals, steps), result, noise, len(steps))

    error = result.gain * variance.sqrt()
    is_fitted = (strongest > max(LEAST_SNR * noise, FAINTEST * bright)) & error.isfinite() & result.value.isfinite()
    if not fits_phase:
        is_fitted &= error < result.value * torch.where(strongest < DIM * bright, MOST_ERROR_IF_DIM, MOST_ERROR)
    found = {chosen.name: result.value, chosen.amplitude: result.amplitude, ERROR: error}
    maps = {
        name: x.where(is_fitted, torch.nan).float().reshape(contrasts.shape[1:]) for name, x in found.items() if name
    }
    return maps if isinstance(images, Tensor) else {name: x.numpy() for name, x in maps.items()}


def _as_tensor(name: str, given: Any) -> Tensor:
    if isinstance(given, Tensor):
        return given if given.is_complex() or given.is_floating_point() else given.float()
    try:
        array = np.asarray(given)
        return torch.from_numpy(array.astype(np.result_type(array.dtype, np.float32)))
    except (TypeError, ValueError):
        raise ReconError(f"{name} must be an array of numbers, not this {type(given).__name__}") from None


def _checked_values(kind: str, given: Any, images: Tensor) -> Tensor:
    chosen = KINDS[kind]
    what = VALUES[chosen.varies]
    values = _as_tensor("values", given).flatten()
    if images.ndim == 0 or not images.numel() or len(values) != len(images):
        raise ReconError(f"there are {len(values)} {what}, but the images have the shape {tuple(images.shape)}")
    if values.is_complex() or not ((values >= 0) & (values <= chosen.most)).all():
        raise ReconError(f"{kind} takes {what}, from 0 to {chosen.most:g}, not {values.tolist()}")
    if chosen.phase is Phase.IS_FITTED and not images.is_complex():
        raise ReconError(f"{kind} needs the phase, but these images are real; reconstruct them as complex ones")
    lacks_sign = chosen.crosses_zero and not images.is_complex() and not (images < 0).any()
    least = chosen.unknowns + lacks_sign
    if (count := len(values.unique())) < least:
        raise ReconError(f"{kind} needs at least {least} different {what}{' for magnitudes' * lacks_sign}, not {count}")
    return values.double()


def _options(kind: str, repetition_time: float | None, look_locker: bool) -> dict[str, Any]:
    option = KINDS[kind].option
    if look_locker and option != "look_locker":
        raise ReconError(f"the Look-Locker correction is for t1, not for {kind}")
    if option == "repetition_time" and not 0 < (repetition_time or 0) < 2:
        raise ReconError(f"{kind} needs the repetition time in seconds, above 0 and below 2, not {repetition_time}")
    given = {"look_locker": look_locker, "repetition_time": repetition_time}
    return {option: given[option]} if option else {}


def _in_pieces(model: Callable[[Tensor, Tensor], Fit], signals: Tensor, values: Tensor) -> Fit:
    precise = torch.complex128 if signals.is_complex() else torch.float64
    fits = [model(piece.to(precise), values) for piece in signals.split(PIECE // max(len(values), 16))]
    return Fit(*map(torch.cat, zip(*fits, strict=True)))


def _quantile(x: Tensor, share: float) -> float:
    return x.kthvalue(int(share * (len(x) - 1)) + 1).values.item() if len(x) else 0.0


def _residual_noise(misfits: Tensor, spare: int) -> float:
    """The median of χ² is about n (1 − 2 / 9n)³ (Wilson and Hilferty, 1931)."""
    return (_quantile(misfits, 0.5) / (spare * (1 - 2 / (9 * spare)) ** 3)) ** 0.5


def _grain(images: Tensor, bright: float) -> float:
    """The noise as neighbouring pixels show it, where a fit leaves no residual."""
    differences = images[0].abs().diff().abs().flatten() if images.ndim > 2 else images.new_zeros(0).real
    return min(_quantile(differences[differences > 0], 0.5) / 0.954, MOST_GRAIN * bright)


def _unless_the_phase_strays(of_complex: Fit, of_magnitudes: Fit, noise: float, count: int) -> Fit:
    """Complex data has no noise floor. But fat, flow or a bipolar readout turn its phase in ways that no model has."""
    most_by_chance = count + 4 * (2 * count) ** 0.5 + 4  # χ² of the imaginary parts exceeds this very rarely.
    return of_complex.where(of_complex.misfit - of_magnitudes.misfit <= most_by_chance * noise**2, of_magnitudes)
