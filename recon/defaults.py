"""Every config key, with its default. A key has the type of its default, and no number may be negative."""

from yacs.config import CfgNode

_C = CfgNode()

# The folder of the run. Starting again in the same folder resumes it.
_C.OUTPUT_DIR = "output"
# Seeds the weights, the sample order and the training masks. -1 draws a seed and saves it with the run.
_C.RNG_SEED = 0
# auto (CUDA if there is any), cpu or cuda.
_C.DEVICE = "auto"
# fp32, bf16 or fp16, for the networks. The physics is always complex64.
_C.PRECISION = "fp32"
# Steps between lines in the log.
_C.LOG_PERIOD = 10
# Log the counts of parameters and FLOPs at the start of training.
_C.LOG_MODEL_INFO = True

_C.DATA = CfgNode()
# The sources to train on. A source is a file, a folder, a text list of files, or `simulated`.
_C.DATA.TRAIN = ["simulated"]
# The sources to validate on. Empty: no validation, and no best checkpoint.
_C.DATA.VAL = ["simulated"]
# The sources to test on. They may be undersampled already, and need no target.
_C.DATA.TEST = ["simulated"]
# Leave out files that fail the check at the start, instead of stopping. They are listed and counted.
_C.DATA.SKIP_BAD_FILES = False
# Coil maps: `calibration` estimates them, `file` reads them from each data file, and a folder holds them in files
# that are named like the volumes.
_C.DATA.MAPS = "calibration"
# Train on the centre [rows, columns] of each scan, cut before it is undersampled. Empty: the whole scan.
_C.DATA.TRAIN_CROP_SIZE = []
# Train on one random strip of this many readout rows from each slice. 0: all rows. It needs a line mask.
_C.DATA.TRAIN_STRIP_ROWS = 0
# The size of validation and test images: header, train (DATA.TRAIN_CROP_SIZE), none, or a size such as 320x320.
_C.DATA.OUTPUT_CROP = "header"

_C.DATA.ARRAY = CfgNode()
# For plain arrays: the variable or dataset to read. Empty: the only one, or the one called kspace.
_C.DATA.ARRAY.VARIABLE = ""
# Their axes in order, from slice, coil, time, readout, phase and partition. Empty: only where the data shows them.
_C.DATA.ARRAY.AXES = ""
# kspace, images (of each coil), or auto, which takes k-space and refuses what looks like images.
_C.DATA.ARRAY.CONTENT = "auto"

_C.SIMULATED = CfgNode()
# How many volumes `simulated` has for training, validation and test.
_C.SIMULATED.VOLUMES = [32, 4, 4]
# Slices in each volume.
_C.SIMULATED.SLICES = 4
# Sides of the square images. The volumes take them in turn.
_C.SIMULATED.SIZES = [96]
# Numbers of coils. The volumes take them in turn.
_C.SIMULATED.COILS = [8]

_C.MASK = CfgNode()
# random, equispaced, equispaced_fraction, magic, magic_fraction, or an import path.
_C.MASK.TYPE = "random"
# Training draws one for each sample; evaluation reports each as its own set. 1 is no undersampling.
_C.MASK.ACCELERATIONS = [4.0]
# The share of lines at the centre: one for each acceleration, or one for all. Empty: 0.32 / acceleration.
_C.MASK.CENTER_FRACTIONS = []

# How a model's input is made. These keys travel with its checkpoint.
_C.INPUT = CfgNode()
# What each slice is divided by: image (its zero-filled brightness), kspace (a quantile, as in DIRECT) or none.
_C.INPUT.SCALING = "image"
# The quantile of the moduli that `kspace` scaling takes.
_C.INPUT.SCALING_QUANTILE = 0.99
# The calibration region of data that is undersampled already: widest (as the file states it, else the widest fully
# sampled centre) or fastmri (as fastMRI's VarNet infers it).
_C.INPUT.CALIBRATION = "widest"
# Drop the readout rows outside the output before the model runs. It needs a line mask.
_C.INPUT.REMOVE_OVERSAMPLING = False

_C.MODEL = CfgNode()
# rim, varnet, unet, zero_filled, cg_sense, l1_wavelet, tv, grappa, or an import path such as my_lab.MyNet.
_C.MODEL.MODEL_NAME = "rim"
# The keyword arguments of the model's constructor. Naming another model drops them.
_C.MODEL.ARGS = CfgNode()
# Keep only the input of each cell or cascade, and compute the rest again in the backward pass.
_C.MODEL.LOW_MEMORY = False
# Run the real-valued networks through torch.compile.
_C.MODEL.COMPILE = False

_C.MODEL.MAP_NET = CfgNode()
# Refine the coil maps with a U-Net that is trained along with the model.
_C.MODEL.MAP_NET.ENABLE = False
# The width of its first level.
_C.MODEL.MAP_NET.CHANNELS = 8
# Its number of poolings.
_C.MODEL.MAP_NET.POOLS = 4

_C.LOSS = CfgNode()
# The terms of the loss: l1, l2, ssim (that is, 1 - SSIM), or import paths.
_C.LOSS.NAMES = ["l1", "ssim"]
# One weight for each term. Empty: all 1.
_C.LOSS.WEIGHTS = []
# all takes the mean over the model's iterates, and last takes its result alone.
_C.LOSS.ITERATES = "all"

_C.SOLVER = CfgNode()
# The number of epochs. Raising it continues a finished run.
_C.SOLVER.MAX_EPOCH = 10
# adam, adamw, radam, nadam, adamax, adagrad, rmsprop or sgd.
_C.SOLVER.OPTIMIZING_METHOD = "adam"
# The learning rate after the warm-up, before any decay.
_C.SOLVER.BASE_LR = 1e-3
# cosine, step, multistep or constant. The rate is set anew for every step.
_C.SOLVER.LR_POLICY = "cosine"
# The step policy multiplies the rate by GAMMA after every so many epochs.
_C.SOLVER.STEP_SIZE = 40.0
# The multistep policy multiplies the rate by GAMMA after each of these epochs.
_C.SOLVER.STEPS = []
# The factor of each decay.
_C.SOLVER.GAMMA = 0.1
# Over these epochs the rate rises linearly from zero.
_C.SOLVER.WARMUP_EPOCHS = 0.0
# As the optimiser defines it.
_C.SOLVER.WEIGHT_DECAY = 0.0
# For sgd.
_C.SOLVER.MOMENTUM = 0.9
# Scale the gradient down to this norm where it is larger. 0: never.
_C.SOLVER.CLIP_GRAD_L2NORM = 0.0

_C.TRAIN = CfgNode()
# Train. A model without parameters skips this.
_C.TRAIN.ENABLE = True
# Slices in an optimiser step, over all processes together.
_C.TRAIN.BATCH_SIZE = 8
# The most slices that a process runs at once; it accumulates gradients over the rest of its share. 0: no limit.
_C.TRAIN.MICRO_BATCH_SIZE = 0
# Use the first so many volumes of each source. 0: all.
_C.TRAIN.MAX_VOLUMES = 0
# Epochs between validations. The last epoch is always validated.
_C.TRAIN.EVAL_PERIOD = 1
# Epochs between checkpoints. The last epoch is always saved.
_C.TRAIN.CHECKPOINT_PERIOD = 1
# Also save, mid-epoch, when this many minutes have passed since the last save. 0: never.
_C.TRAIN.CHECKPOINT_MINUTES = 15.0
# Keep this many of the newest epoch checkpoints. 0: all. The best, and the two newest of any kind, always stay.
_C.TRAIN.CHECKPOINT_KEEP = 0
# Continue from the newest checkpoint in OUTPUT_DIR. False moves an earlier run aside and starts afresh.
_C.TRAIN.AUTO_RESUME = True
# Starting weights. Training still begins at epoch 0.
_C.TRAIN.CHECKPOINT_FILE_PATH = ""
# Who wrote them: recon, fastmri or direct. A peer's checkpoint also sets the architecture and the INPUT keys.
_C.TRAIN.CHECKPOINT_TYPE = "recon"

_C.VAL = CfgNode()
# Use the first so many volumes of each source. 0: all.
_C.VAL.MAX_VOLUMES = 0
_C.VAL.MASK = CfgNode()
# Empty: MASK.TYPE.
_C.VAL.MASK.TYPE = ""
# Empty: MASK.ACCELERATIONS.
_C.VAL.MASK.ACCELERATIONS = []
# Empty: what MASK gives each of these accelerations, else 0.32 / acceleration.
_C.VAL.MASK.CENTER_FRACTIONS = []

_C.TEST = CfgNode()
# Test, after any training.
_C.TEST.ENABLE = True
# The most slices that a process runs at once, in validation too. It does not change the scores.
_C.TEST.BATCH_SIZE = 1
# Use the first so many volumes of each source. 0: all.
_C.TEST.MAX_VOLUMES = 0
# The weights to test. Empty: the run's best, else its last, else TRAIN.CHECKPOINT_FILE_PATH.
_C.TEST.CHECKPOINT_FILE_PATH = ""
# Who wrote them: recon, fastmri or direct.
_C.TEST.CHECKPOINT_TYPE = "recon"
_C.TEST.MASK = CfgNode()
# Empty: MASK.TYPE.
_C.TEST.MASK.TYPE = ""
# Empty: MASK.ACCELERATIONS.
_C.TEST.MASK.ACCELERATIONS = []
# Empty: what MASK gives each of these accelerations, else 0.32 / acceleration.
_C.TEST.MASK.CENTER_FRACTIONS = []

_C.DATA_LOADER = CfgNode()
# Processes that read ahead, for each training process. 0: read in the training process itself.
_C.DATA_LOADER.NUM_WORKERS = 2

_C.TENSORBOARD = CfgNode()
# Write curves and pictures to OUTPUT_DIR/tensorboard.
_C.TENSORBOARD.ENABLE = True

DEFAULTS = _C

# What a default cannot show. These go by the last part of a key.
ITEM_TYPES = {
    "TRAIN_CROP_SIZE": int,
    "ACCELERATIONS": float,
    "CENTER_FRACTIONS": float,
    "WEIGHTS": float,
    "STEPS": float,
}
CHOICES = {
    "DEVICE": ("auto", "cpu", "cuda"),
    "PRECISION": ("fp32", "bf16", "fp16"),
    "CONTENT": ("auto", "kspace", "images"),
    "SCALING": ("image", "kspace", "none"),
    "CALIBRATION": ("widest", "fastmri"),
    "ITERATES": ("all", "last"),
    "OPTIMIZING_METHOD": ("adam", "adamw", "radam", "nadam", "adamax", "adagrad", "rmsprop", "sgd"),
    "LR_POLICY": ("cosine", "step", "multistep", "constant"),
    "CHECKPOINT_TYPE": ("recon", "fastmri", "direct"),
}
_COUNTS = "LOG_PERIOD BATCH_SIZE EVAL_PERIOD CHECKPOINT_PERIOD MAX_EPOCH TRAIN_CROP_SIZE CHANNELS POOLS ACCELERATIONS"
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_COUNTS.split(), (1, float("inf"))),
    "RNG_SEED": (-1, 2**63 - 1),
    "VOLUMES": (1, 10**6),
    "SLICES": (1, 2**14),
    "SIZES": (8, 1024),
    "COILS": (1, 128),
    "CENTER_FRACTIONS": (0, 1),
    "SCALING_QUANTILE": (0.5, 1),
    "STEP_SIZE": (1e-6, float("inf")),
}
