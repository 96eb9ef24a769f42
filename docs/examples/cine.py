"""A beating heart.

Each frame samples other lines at 8×. `pretrained` reconstructs the frames together unless it is told otherwise, so each
fills in what the others lack.
"""

from common import show, simulated

import recon

kspace = simulated("cine", size=64, frames=12)  # (slices, coils, frames, H, W)
mask = recon.masks.draw("kt_gaussian", kspace.shape, acceleration=8, frames=12)
pretrained = recon.load_model("pretrained")
movies = {
    "fully sampled": recon.reconstruct(kspace, pretrained),
    "frame by frame": recon.reconstruct(kspace, pretrained, mask, joint="none"),
    "temporal_tv": recon.reconstruct(kspace, recon.load_model("temporal_tv"), mask),
    "pretrained": recon.reconstruct(kspace, pretrained, mask),
}
show("cine.png", {title: movie[0, 4] for title, movie in movies.items()})
