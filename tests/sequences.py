"""Pulseq sequences made by pypulseq, and the twix files that a scanner would record under them."""

import numpy as np
import pypulseq as pp
from raw_files import write_twix

SYSTEM = pp.Opts(max_grad=200, grad_unit="mT/m", max_slew=1e4, slew_unit="T/m/s")
FOV = (0.24, 0.32, 0.004)
CENTRIC = sorted(range(-16, 16), key=abs)
DWELL = 2e-5
SELECTION = 2e5  # Hz/m


class Sequence:
    """`grid` is (samples, lines), and `fov` is in metres. Places in k-space count in lines and samples."""

    def __init__(self, fov, grid, oversampling=1):
        self.seq = pp.Sequence(SYSTEM)
        self.seq.set_definition("FOV", list(fov))
        self.samples = grid[0]
        self.steps = np.array([1 / (oversampling * fov[0]), 1 / fov[1], 1 / fov[2]])
        self.k = np.zeros(3)

    def excite(self, offset=0, degrees=11.5, phase=0):
        gradient = pp.make_trapezoid("z", amplitude=SELECTION, flat_time=2e-4, rise_time=1e-4, system=SYSTEM)
        pulse = pp.make_block_pulse(
            np.radians(degrees),
            duration=2e-4,
            delay=1e-4,
            freq_offset=SELECTION * offset,
            phase_offset=phase,
            use="excitation",
        )
        self.seq.add_block(pulse, gradient)
        self.k = np.array([0, 0, gradient.area / 2])

    def refocus(self, degrees=144):
        """Between crushers."""
        self.go_to(np.array([self.k[0], 0, 900]))
        self.seq.add_block(pp.make_block_pulse(np.radians(degrees), duration=1e-3, use="refocusing"))
        self.k = -self.k

    def go_to(self, k, **labels):
        moves = [
            pp.make_trapezoid(axis, area=area, duration=1e-3, system=SYSTEM)
            for axis, area in zip("xyz", k - self.k, strict=True)
            if abs(area) > 1e-6
        ]
        self.seq.add_block(pp.make_delay(1e-3), *moves, *(pp.make_label(n, "SET", v) for n, v in labels.items()))
        self.k = k

    def read(self, y, z=0, backwards=False, **labels):
        """One line, whose sample `samples // 2` is at the centre, counted in the forward direction."""
        way = -1 if backwards else 1
        amplitude = way * self.steps[0] / DWELL
        gradient = pp.make_trapezoid(
            "x", amplitude=amplitude, flat_time=self.samples * DWELL, rise_time=1e-4, system=SYSTEM
        )
        first = self.samples - 1 - self.samples // 2 if backwards else -(self.samples // 2)
        start = self.steps * [first - way / 2, y, z]
        self.go_to(start - [amplitude * 1e-4 / 2, 0, 0], **labels)
        self.seq.add_block(gradient, pp.make_adc(self.samples, dwell=DWELL, delay=1e-4))
        self.k = self.k + [gradient.area, 0, 0]

    def record(self, images, fov):
        """The [coil, sample] data of each ADC from [coil, row, column] images, by the Fourier sum itself."""
        k = self.seq.calculate_kspace()[0]
        x, y = ((np.arange(n) - n // 2) * length / n for n, length in zip(images.shape[1:], fov, strict=False))
        along, across = np.exp(-2j * np.pi * np.outer(k[0], x)), np.exp(-2j * np.pi * np.outer(k[1], y))
        return np.einsum("chw,sh,sw->cs", images, along, across, optimize=True)

    def write(self, path, lines, name=None, is_old=False):
        """The scanner's protocol is of no use, and its counters are all zero."""
        signature = self.seq.write(
            str(path.with_name(name) if name else path.with_suffix(".seq")), check_timing=False, v141_compat=is_old
        )
        parameters = {"tSequenceVariant": f'"{signature}"'}
        return write_twix(path, lines, (512, 256, 1), (256, 256, 1), sequence="pulseq", parameters=parameters)


def gradient_echo(order=CENTRIC, fov=FOV, samples=24, **options):
    sequence = Sequence(fov, (samples, len(order)), **options)
    for y in order:
        sequence.excite()
        sequence.read(y)
    return sequence


def recorded(sequence, images, fov=FOV, samples=24):
    data = sequence.record(images, fov)
    return [(part, {}) for part in np.split(data, data.shape[1] // samples, 1)]
