"""What the examples share.

It makes simulated k-space, and draws the pictures.
"""

import numpy as np
from matplotlib.figure import Figure

import recon


def simulated(kind="head", size=96, slices=1, frames=12):
    """The fully sampled (slices, coils, H, W) k-space of one phantom. A cine has its frames before H."""
    cfg = recon.get_cfg()
    cfg.merge_from_list(["SIMULATED.KIND", kind, "SIMULATED.SIZES", [size], "SIMULATED.SLICES", slices])
    cfg.merge_from_list(["SIMULATED.FRAMES", frames, "SIMULATED.VOLUMES", [1, 1, 1]])
    examples = recon.ExampleDataset("simulated", cfg=cfg, training=False)
    kspace = np.concatenate([example.y.unscale(example.kspace) for example in examples])
    return kspace if kind == "cine" else kspace[:, :, 0]


def show(path, images, scales=None):
    """Side by side. The images share the window of the first, unless `scales` gives one its own top."""
    white = np.quantile(next(iter(images.values())), 0.999)
    figure = Figure(figsize=(2.6 * len(images), 2.8), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        image = np.asarray(image)
        top = (scales or {}).get(title)
        drawn = axes.imshow(image, cmap="viridis" if top else "gray", vmin=0, vmax=top or white, aspect="auto")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
        if top:
            figure.colorbar(drawn)
    figure.savefig(path, dpi=80)
