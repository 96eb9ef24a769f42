"""What an image can be trusted for.

At 6× the image looks clean. `error` says where it is probably wrong, `contrast_kept` how much of its contrast a small
lesion would keep, and `snr` how far each pixel stands above its noise. None of them needs the fully sampled scan.
"""

import numpy as np
from common import show, simulated

import recon

kspace = simulated()
mask = recon.masks.draw("equispaced_fraction", kspace.shape, acceleration=6)
found = recon.reconstruct_images(kspace, recon.load_model("pretrained"), ["error", "contrast_kept", "snr"], mask)
found = {name: image[0] for name, image in found.items()}

is_body = found["image"] > 0.1 * found["image"].max()
images = {
    "pretrained": found["image"],
    "error × 10": 10 * found["error"],
    "contrast_kept": np.where(is_body, found["contrast_kept"], np.nan),
    "snr": np.where(is_body, found["snr"], np.nan),
}
show("trust.png", images, scales={"contrast_kept": 1, "snr": np.nanquantile(images["snr"], 0.99)})
