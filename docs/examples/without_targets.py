"""Fine-tune without targets.

Most scans from a scanner are undersampled, so there is no image to learn from. recon then hides some of the acquired
samples from the model, and trains it to predict them (SSDU). It does so unasked if no training scan has a target. Ten
steps only show how it is done: these phantoms are what `pretrained` knows already.
"""

import h5py
from common import show, simulated

import recon

kspace = simulated(size=64, slices=4)
mask = recon.masks.draw("random", kspace.shape, acceleration=3, centre_fraction=0.15)
with h5py.File("undersampled.h5", "w") as file:
    file["kspace"] = kspace * mask

cfg = recon.get_cfg()
cfg.merge_from_list(["OUTPUT_DIR", "tuned", "MODEL.MODEL_NAME", "pretrained", "DATA.TRAIN", "undersampled.h5"])
cfg.merge_from_list(["TRAIN.BATCH_SIZE", 1, "SOLVER.MAX_STEPS", 10, "DATA_LOADER.NUM_WORKERS", 0])
recon.train(cfg)

models = {"zero-filled": "zero_filled", "pretrained": "pretrained", "fine-tuned": "tuned"}
scan = recon.read("undersampled.h5")
images = {title: recon.reconstruct(scan, recon.load_model(name))[2] for title, name in models.items()}
show("without_targets.png", images)
