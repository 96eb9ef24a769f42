"""Draws masks.png and pretrained.png, beside this file."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import recon
from recon.masks.lines import MASKS
from recon.masks.masking import Masking
from recon.simulation.volumes import simulated_volumes

CHALLENGES = ("calgary", "skm_tea", "cmrxrecon")


def save(name, panels, columns, size):
    rows = -(-len(panels) // columns)
    figure, axes = plt.subplots(rows, columns, figsize=(size * columns, (size + 0.3) * rows), layout="constrained")
    for axis in axes.flat:
        axis.axis("off")
    for axis, (title, image) in zip(axes.flat, panels, strict=False):
        axis.imshow(image, cmap="gray", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        axis.set_title(title, fontsize=10)
    figure.savefig(Path(__file__).with_name(name), dpi=90)


def masks():
    for name in (name for name in MASKS.names if name != "mixed" and not name.startswith(CHALLENGES)):
        frames = Masking(name, ((4, 0.08),)).draw_frames(0, (160, 160), 16)[0]
        over_time = len(frames) > 1 and frames.shape[1] == 1
        yield f"{name}, {1 / frames.mean():.1f}×" + over_time * " (time ↓)", frames[:, 0] if over_time else frames[0]


def comparison():
    data = simulated_volumes("picture", 1, 1, [224], [8])[0].read(0)
    mask, target = Masking("equispaced", ((6, 0.08),)).draw(0, (224, 224))[0], data.target[0] / data.target.max()
    images = {"target": target}
    for name in ("zero_filled", "l1_wavelet", "pretrained"):
        image = recon.reconstruct(data.kspace[None, :, 0], recon.load_model(name), mask)[0] / data.target.max()
        images[f"{name}, {-10 * np.log10(np.mean((image - target) ** 2)):.1f} dB"] = image
    errors = [("error × 5", 5 * abs(image - target)) for image in list(images.values())[1:]]
    return [*images.items(), (f"mask, {1 / mask.mean():.1f}×", mask), *errors]


save("masks.png", list(masks()), 5, 2.2)
save("pretrained.png", comparison(), 4, 2.7)
