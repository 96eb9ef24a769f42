"""From k-space to what a model sees, in stages: `crop`, `mask` or `shots`, `mix_coils`, `scale`, `rows` and `maps`.

`recon.measure`, training and tests all go through these, in this order. Each runs batched on the device of its input,
and passes gradients on. K-space is [batch, coil, time, readout, phase].
"""

from recon.stages.basic import crop, maps, mask, mix_coils, rows, scale, shots

__all__ = ["crop", "maps", "mask", "mix_coils", "rows", "scale", "shots"]
