"""Small series with a known truth: a disc that beats, and echoes that decay and turn."""

import helpers
import numpy as np
from raw_files import lines_of, write_ismrmrd

SIDE = 32
ECHO_TIMES = np.array([0.005, 0.012, 0.019, 0.026])
U, V = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
RADIUS = np.hypot(U, V)
BODY = np.clip(12 * (0.9 - RADIUS), 0, 1) * (0.5 + 0.2 * (np.sin(7 * U + 3 * V) > 0))
T2STAR = np.where(np.hypot(U - 0.2, V) < 0.35, 0.02, 0.05)
HERTZ = 25 * U + 10 * V


def beating(frames):
    sizes = 0.35 + 0.1 * np.cos(2 * np.pi * np.arange(frames) / min(frames, 12))[:, None, None]
    return BODY + 0.5 * np.clip(12 * (sizes - RADIUS), 0, 1)


def decaying():
    return BODY * np.exp(ECHO_TIMES[:, None, None] * (2j * np.pi * HERTZ - 1 / T2STAR))


def coil_images(images, coils=4):
    offsets = U + 1j * V - 1.5 * np.exp(2j * np.pi * np.arange(coils) / coils)[:, None, None]
    maps = offsets / abs(offsets) ** 2.5
    return (maps / np.linalg.norm(maps, axis=0))[:, None] * images


def masks(frames, step=5, centre=6):
    """(frames, 1, columns), of a lattice that moves on."""
    return ((np.arange(SIDE) - 2 * np.arange(frames)[:, None, None]) % step == 0) | helpers.line_mask(
        SIDE, 10**6, centre
    )


def scanned(images, noise=0.005, sampling=None):
    """(1, coils, frames, rows, columns)."""
    data = helpers.fft(coil_images(images))
    data = data + noise * helpers.noise(*data.shape)
    return (data * (masks(len(images)) if sampling is None else sampling)).astype(np.complex64)[None]


def write_stacks(path, data, counter="contrast"):
    """ISMRMRD, with the frames of (slices, coils, frames, rows, columns) k-space as echoes, or as `repetition`s."""
    lines = []
    for index, frame in np.ndindex(len(data), data.shape[2]):
        plane = data[index, :, frame]
        lines += lines_of(plane, np.flatnonzero(plane.any((0, 1))), slice=index, position=index, **{counter: frame})
    times = "".join(f"<TE>{1000 * time}</TE>" for time in ECHO_TIMES[: data.shape[2] if counter == "contrast" else 1])
    grid = SIDE, SIDE, 1
    return write_ismrmrd(path, lines, grid, grid, others=f"<sequenceParameters>{times}</sequenceParameters>")
