"""The models of the signal. Each fits [pixel, contrast] signals at ascending values of what differs between them."""

import torch
from torch import Tensor

from recon.fitting.least_squares import Fit, fit_curve, fit_frequency, turning

FASTEST = 0.1  # Time constants are looked for from this share of the smallest step between the values,
SLOWEST = 200  # to this many times their span.
FLIP_RANGE = (0.05, 1e4)  # of T1, in repetition times


def _range(values: Tensor) -> tuple[float, float]:
    return FASTEST * values.unique().diff().min().item(), SLOWEST * (values[-1] - values[0]).item()


def decay(signals: Tensor, times: Tensor) -> Fit:
    """S₀ exp(−t / T)."""
    fit = fit_curve(signals, lambda constant: torch.exp((times[0] - times) / constant), *_range(times))
    return fit._replace(amplitude=fit.amplitude.abs() * torch.exp(times[0] / fit.value))


def gradient_echoes(signals: Tensor, times: Tensor) -> Fit:
    """S₀ exp(−t / T₂* + 2πi f t)."""
    return decay(
        signals * turning(-fit_frequency(signals, times).value, times) if signals.is_complex() else signals, times
    )


def diffusion(signals: Tensor, b_values: Tensor) -> Fit:
    """S₀ exp(−b ADC). Directions with the same b-value count by their geometric mean."""
    shells, places, counts = b_values.unique(return_inverse=True, return_counts=True)
    logarithms = signals.new_zeros(len(signals), len(shells)).index_add_(1, places, signals.abs().log())
    fit = decay((logarithms / counts).exp(), shells)
    return fit._replace(value=1 / fit.value, gain=fit.gain / fit.value.square())


def flip_angles(signals: Tensor, degrees: Tensor, repetition_time: float) -> Fit:
    """M₀ sin α (1 − E) / (1 − E cos α) with E = exp(−TR / T₁), for spoiled gradient echoes."""
    angles = degrees.deg2rad()

    def curve(t1: Tensor) -> Tensor:
        kept = torch.exp(-repetition_time / t1)
        return angles.sin() * (1 - kept) / (1 - kept * angles.cos())

    fit = fit_curve(signals, curve, *(repetition_time * bound for bound in FLIP_RANGE))
    return fit._replace(amplitude=fit.amplitude.abs())


def inversion_recovery(signals: Tensor, times: Tensor, look_locker: bool) -> Fit:
    """a + b exp(−TI / T₁) (Barral et al., Magn Reson Med 64:1057, 2010).

    Magnitudes have lost their sign. It is restored up to their minimum, with it and without. The better fit counts.
    """
    if signals.is_complex() or (signals < 0).any():
        return _signed_recovery(signals, times, look_locker)
    places = torch.arange(len(times), device=times.device) - signals.argmin(1, keepdim=True)
    first, second = (
        _signed_recovery(torch.where(places < end, -signals, signals), times, look_locker) for end in (0, 1)
    )
    return first.where(first.misfit <= second.misfit, second)


def _signed_recovery(signals: Tensor, times: Tensor, look_locker: bool) -> Fit:
    """Without their means, signal and curve differ by b alone."""

    def exponential(t1: Tensor) -> Tensor:
        return torch.exp((times[0] - times) / t1)

    def centred(x: Tensor) -> Tensor:
        return x - x.mean(-1, keepdim=True)

    fit = fit_curve(centred(signals), lambda t1: centred(exponential(t1)), *_range(times))
    a = signals.mean(-1) - fit.amplitude * exponential(fit.value[:, None]).mean(-1)
    b = fit.amplitude * torch.exp(times[0] / fit.value)
    factor = (-b / a).real - 1 if look_locker else torch.ones_like(fit.value)  # Deichmann and Haase, 1992
    value = torch.where(factor > 0, factor * fit.value, torch.nan)
    return Fit(value=value, amplitude=a.abs() * factor, misfit=fit.misfit, gain=fit.gain * factor)
