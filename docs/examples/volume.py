"""A volume from 3-D spokes.

A trajectory with three components gives a volume, and `l1_wavelet` then uses all three of its axes. `pretrained` takes
the same arguments, and a few times as long.
"""

import torch
from common import show, simulated

import recon

shape = (32, 32, 32)
planes = recon.physics.ifftc(torch.from_numpy(simulated("volume", size=32, slices=32)))
coil_images = planes.transpose(0, 1)  # (coils, D, H, W)
trajectory = torch.from_numpy(recon.masks.draw_trajectory("spokes_3d", shape, acceleration=4))
kspace = recon.physics.nufft(coil_images, trajectory)[None]  # (1, coils, shots, samples)

volumes = {"truth": recon.physics.rss(coil_images, 0)}
for name in ("zero_filled", "l1_wavelet"):
    volumes[name] = recon.reconstruct(kspace, recon.load_model(name), trajectory=trajectory, matrix=shape)
show("volume.png", {title: volume[16] for title, volume in volumes.items()})
