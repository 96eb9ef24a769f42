"""What the pulses of a Pulseq sequence do: which of them refocus, and the phase that they give each ADC's signal."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

RF, ADC = 1, 5  # their places among the events of a block
UNDEFINED, REFOCUSING = "u", "r"  # two uses of a pulse
EXCITING = ("e", UNDEFINED)
MOST_EXCITATION = 100  # degrees
LEAST_EXCITATION = 60  # degrees, before a train of spin echoes
SHORTEST_TRAIN = 3  # This many pulses of any flip angle are known for one.
SAME_PHASE = 1e-2  # radians


@dataclass
class _Pulse:
    key: int
    flip_angle: float
    phase: float
    shape: tuple[float, ...]
    is_read_out: bool = False  # An ADC follows before the next pulse.

    def is_like(self, other: "_Pulse") -> bool:
        return self.shape == other.shape and abs(np.sin(self.phase - other.phase)) < SAME_PHASE


def flip_angle(pulse: Any) -> float:
    return 360 * abs(np.trapezoid(pulse.signal, pulse.t))


def mark_refocusing(sequence: Any) -> None:
    """Before version 1.5 a file does not say what its pulses are for, and pypulseq takes them all to excite.

    A pulse above 100° refocuses. So does each of a train of like pulses, with an ADC after each, that opens with such
    a pulse or follows an excitation in quadrature.
    """
    library = sequence.rf_library
    pulses = _pulses_in_order(sequence)
    refocusing = {pulse.key for pulse in pulses if pulse.flip_angle > MOST_EXCITATION}
    for number, excitation in enumerate(pulses[:-1]):
        if excitation.is_read_out or excitation.key in refocusing:
            continue
        first = pulses[number + 1]
        end = number + 1
        while end < len(pulses) and pulses[end].is_read_out and pulses[end].is_like(first):
            end += 1
        is_in_quadrature = abs(np.cos(first.phase - excitation.phase)) < SAME_PHASE
        is_cpmg = is_in_quadrature and excitation.flip_angle > LEAST_EXCITATION and end - number > SHORTEST_TRAIN
        if is_cpmg or first.flip_angle > MOST_EXCITATION:
            refocusing |= {pulse.key for pulse in pulses[number + 1 : end]}
    for key in library.data:
        if library.type.get(key, UNDEFINED) == UNDEFINED:
            library.type[key] = REFOCUSING if key in refocusing else UNDEFINED
    sequence.block_cache.clear()


def _pulses_in_order(sequence: Any) -> list[_Pulse]:
    @cache
    def described(key: int) -> tuple[float, float, tuple[float, ...]]:
        entry = sequence.rf_library.data[key]
        pulse = sequence.rf_from_lib_data(entry)
        return flip_angle(pulse), pulse.phase_offset, (*entry[1:4], pulse.freq_offset)

    pulses: list[_Pulse] = []
    for events in sequence.block_events.values():
        if events[RF]:
            pulses.append(_Pulse(events[RF], *described(events[RF])))
        if events[ADC] and pulses:
            pulses[-1].is_read_out = True
    return pulses


def signal_phases(sequence: Any) -> np.ndarray:
    """[ADC]: the phase that the pulses give the signal, less that of the receiver."""
    library = sequence.rf_library
    phase_of_pulse = cache(lambda key: sequence.rf_from_lib_data(library.data[key]).phase_offset)
    blocks_by_adc = {events[ADC]: number for number, events in sequence.block_events.items() if events[ADC]}
    phase_of_adc = {adc: sequence.get_block(number).adc.phase_offset for adc, number in blocks_by_adc.items()}
    magnetisation = 0.0
    phases = []
    for events in sequence.block_events.values():
        use = library.type.get(events[RF], UNDEFINED) if events[RF] else None
        if use in EXCITING:
            magnetisation = phase_of_pulse(events[RF]) - np.pi / 2
        elif use == REFOCUSING:
            magnetisation = 2 * phase_of_pulse(events[RF]) - magnetisation
        if events[ADC]:
            phases.append(magnetisation - phase_of_adc[events[ADC]])
    return np.array(phases)
