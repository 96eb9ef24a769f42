"""The kinds of parameter map. One more is a model of the signal, and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from recon.fitting import signals
from recon.fitting.least_squares import Fit, fit_frequency


class Phase(Enum):
    """What a fit makes of the phase of complex images."""

    HELPS = auto()  # It removes the noise floor, where it follows the model.
    MISLEADS = auto()  # It differs by chance between the contrasts.
    IS_FITTED = auto()  # The map has a sign, and the residual is no measure of the noise.


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str  # that of its map in BIDS
    unit: str = "s"
    amplitude: str = ""  # the name of its second map, if it has one
    varies: str  # what its contrasts differ in: a field of a Stack, or the b-value
    most: float  # A larger one of those values is in another unit.
    equation: str
    model: Callable[..., Fit]
    option: str = ""  # the keyword of `fit` that its model takes
    unknowns: int = 2
    phase: Phase = Phase.HELPS
    crosses_zero: bool = False  # Magnitudes then leave one more unknown: where the sign turns.
    pools_repeats: bool = False  # whether contrasts with the same value count as one


KINDS = {
    "t2star": Kind(
        name="T2starmap",
        amplitude="S0map",
        varies="echo_time",
        most=1.5,
        equation="S0 exp(-TE / T2*)",
        model=signals.gradient_echoes,
    ),
    "t2": Kind(
        name="T2map",
        amplitude="S0map",
        varies="echo_time",
        most=5,
        equation="S0 exp(-TE / T2)",
        model=signals.decay,
    ),
    "t1": Kind(
        name="T1map",
        amplitude="M0map",
        varies="inversion_time",
        most=30,
        equation="a + b exp(-TI / T1)",
        model=signals.inversion_recovery,
        option="look_locker",
        unknowns=3,
        crosses_zero=True,
    ),
    "t1_flip": Kind(
        name="T1map",
        amplitude="M0map",
        varies="flip_angle",
        most=180,
        equation="M0 sin(a) (1 - E) / (1 - E cos(a)), E = exp(-TR / T1)",
        model=signals.flip_angles,
        option="repetition_time",
    ),
    "b0": Kind(
        name="fieldmap",
        unit="Hz",
        varies="echo_time",
        most=1.5,
        equation="exp(2 pi i f TE)",
        model=fit_frequency,
        phase=Phase.IS_FITTED,
    ),
    "adc": Kind(
        name="ADC",
        unit="mm^2/s",
        amplitude="S0map",
        varies="b_value",
        most=1e5,
        equation="S0 exp(-b ADC)",
        model=signals.diffusion,
        phase=Phase.MISLEADS,
        pools_repeats=True,
    ),
}
VALUES = {
    "echo_time": "echo times in seconds",
    "inversion_time": "inversion times in seconds",
    "flip_angle": "flip angles in degrees",
    "b_value": "b-values in s/mm²",
}
