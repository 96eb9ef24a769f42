"""A T2* map from undersampled echoes.

Six echoes of a head are sampled at 4×, each on other lines, then reconstructed together and fitted. For a raw file,
`recon fit echoes.dat --map t2star` does the same, with the echo times that the file states.
"""

import numpy as np
from common import show, simulated

import recon

coil_images = recon.physics.ifftc(simulated(size=64))
brightness = np.linalg.norm(coil_images, axis=1)[0]
true_t2star = 0.015 + 0.05 * brightness / brightness.max()  # in seconds
echo_times = 0.004 + 0.008 * np.arange(6)
kspace = recon.physics.fftc(coil_images[:, :, None] * np.exp(-echo_times[:, None, None] / true_t2star))

mask = recon.masks.draw("kt_gaussian", kspace.shape, acceleration=4, frames=6)
echoes = recon.reconstruct(kspace, recon.load_model("pretrained"), mask, complex=True)[0]
maps = recon.fit(echoes, "t2star", echo_times)

images = {
    "first echo": abs(echoes[0]),
    "last echo": abs(echoes[-1]),
    "T2* in ms": 1000 * maps["T2starmap"],
    "true T2* in ms": np.where(np.isfinite(maps["T2starmap"]), 1000 * true_t2star, np.nan),
}
show("t2star.png", images, scales={"T2* in ms": 70, "true T2* in ms": 70})
