"""The coils of a 3-D scan, which vary along all three axes."""

import numpy as np

from recon.simulation.phantom import Canvas
from recon.simulation.receiver import LoopArray, loop_fields, phasor

COILS_IN_A_RING = 4  # at least
MOST_RINGS = 3


def ring_maps(canvas: Canvas, coils: int) -> np.ndarray:
    """[coil, rows, columns] sensitivities in the canvas's slice, of loops in rings along the body. Their RSS is 1."""
    rng = canvas.rng
    loops = LoopArray(rng, coils)
    rings = int(np.clip(coils // COILS_IN_A_RING, 2, MOST_RINGS))
    heights = (2 * (np.arange(coils)[:, None, None] % rings) + 1) / rings - 1 + loops.each(-0.15, 0.15)
    fields = loop_fields(
        canvas.u,
        canvas.v,
        angle=loops.ring(jitter=0.3) + rng.uniform(0, 2 * np.pi),
        distance=rng.uniform(1.1, 1.4) * loops.each(0.9, 1.1),
        size=rng.uniform(0.4, 1) * loops.each(0.8, 1.3),
        falloff=rng.uniform(1.3, 2),
        height=(heights - canvas.z).astype(np.float32),
    )
    ramps = (loops.each(-0.7, 0.7) * axis for axis in (canvas.z, canvas.u, canvas.v))
    maps = fields * phasor(sum(ramps, loops.each(0, 2 * np.pi))) * loops.each(0.6, 1.4)
    return maps / np.linalg.norm(maps, axis=0)
