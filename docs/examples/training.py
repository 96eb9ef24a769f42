"""Train a network.

This trains a small recurrent inference machine for a hundred steps, and tests it on other phantoms. To use your own
scans, set `DATA.TRAIN`, `DATA.VAL` and `DATA.TEST`. On the command line, the same is `recon --cfg demo.yaml KEY VALUE`.
"""

from common import show, simulated

import recon

cfg = recon.get_cfg()
cfg.merge_from_file("demo.yaml")
cfg.merge_from_list(["OUTPUT_DIR", "my_rim", "SIMULATED.SIZES", [64], "TRAIN.BATCH_SIZE", 2, "SOLVER.MAX_STEPS", 100])
cfg.merge_from_list(["SOLVER.OPTIMIZING_METHOD", "muon", "SOLVER.WARMUP_EPOCHS", 0.02])
cfg.merge_from_list(["MASK.TYPE", "equispaced", "MASK.ACCELERATIONS", 3, "MASK.CENTER_FRACTIONS", 12])
recon.train(cfg)
print(recon.test(cfg)["simulated_3x"]["mean"])

kspace = simulated(size=64)
mask = recon.masks.draw("equispaced", kspace.shape, acceleration=3, centre_fraction=12)
zero_filled, rim = recon.load_model("zero_filled"), recon.load_model("my_rim")
images = {
    "fully sampled": recon.reconstruct(kspace, zero_filled)[0],
    "zero-filled": recon.reconstruct(kspace, zero_filled, mask)[0],
    "RIM": recon.reconstruct(kspace, rim, mask)[0],
}
show("training.png", images)
