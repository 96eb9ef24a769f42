"""Every config key, with its default and its limits. A key has the type of its default."""

import math

from yacs.config import CfgNode

from recon import options
from recon.metrics.quality import EXTRA_METRICS, TASK_METRICS, USUAL_METRICS
from recon.optimizer import OPTIMIZERS
from recon.stages.augment import TRANSFORMS
from recon.structures.pipeline import SHORTCUTS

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
# Log a table of the parameters, and the count of FLOPs, at the start of training.
_C.LOG_MODEL_INFO = True
# Take one step, validate and test one volume of each source, and save, all in OUTPUT_DIR/dry_run.
_C.DRY_RUN = False
# Give each rank a log of its own, with the slices of every step and the traceback of any error.
_C.DEBUG = False
# Write a profiler trace of so many steps for each rank, after two to warm up.
_C.PROFILE_STEPS = 0
# auto (nccl on CUDA, else gloo), nccl or gloo. Under torchrun, a single process uses one only if it is named.
_C.DIST_BACKEND = "auto"
# Let a GPU round the inputs of the networks' convolutions and matrix products to 10 bits (TF32), which is faster.
_C.TF32 = True
# Import paths of iopath handlers, for data, checkpoints and an OUTPUT_DIR on other file systems. s3:// needs none.
_C.PATH_HANDLERS = []

_C.DATA = CfgNode()
# The sources to train on. A source is a file, a folder, a text list of files, or `simulated`.
_C.DATA.TRAIN = ["simulated"]
# More sources to train on, which keep their targets even under SSDU.ENABLE. That mixture is JSSL.
_C.DATA.TRAIN_SUPERVISED = []
# The sources to validate on. Empty: no validation, and no best checkpoint. The default holds only if the training data
# is simulated too, and is otherwise empty.
_C.DATA.VAL = ["simulated"]
# The sources to test on. They may be undersampled already, and need no target. The default holds as that of DATA.VAL.
_C.DATA.TEST = ["simulated"]
# Let validation or test data be training data too, or be of its people. Every score file, table and card then says so.
_C.DATA.ALLOW_OVERLAP = False
# Leave out files that fail the check at the start, instead of stopping. They are listed and counted.
_C.DATA.SKIP_BAD_FILES = False
# Read all of each file at the start, and count it as bad if it gets any warning.
_C.DATA.STRICT = False
# A regular expression that finds the person in a file's name, such as patient\d+. Empty: the person by which
# `prepare split` made the list, or else the one that the file states.
_C.DATA.PERSON_PATTERN = ""
# The import path of a function that reads a format of your own.
_C.DATA.READER = ""
# The .seq file of Pulseq scans, or a folder of them. Empty: each is looked for beside its scan.
_C.DATA.SEQ = ""
# For radial and spiral arrays: the file of their one trajectory. Empty: each file holds its own.
_C.DATA.TRAJECTORY = ""
# cycles (per field of view), normalised (to ±0.5), radians or per_metre. Empty: as the header shows, or else cycles.
_C.DATA.TRAJECTORY_UNITS = ""
# The [rows, columns] of their images. Empty: as the file states, or else as far as the trajectory reaches.
_C.DATA.MATRIX = []
# Cut each radial or spiral scan into frames of so many shots. 0: keep it whole.
_C.DATA.SHOTS_PER_FRAME = 0
# Find the gradient delays of radial scans from their data, and correct them.
_C.DATA.DELAY_CORRECTION = True
# Move the peak of each file's k-space to its centre.
_C.DATA.CENTRE_KSPACE = False
# Swap the halves of each file's rows, for an image whose origin is in its corner.
_C.DATA.SHIFT_ROWS = False
# The same for its columns.
_C.DATA.SHIFT_COLUMNS = False
# Set the spikes in each file's k-space to zero.
_C.DATA.REMOVE_SPIKES = False
# Coil maps: `calibration` estimates them, `file` reads them from each data file, and a folder holds them in files
# that are named like the volumes. Unless this is set, a test uses stored maps if its checkpoint was trained on them.
_C.DATA.MAPS = "calibration"
# Train on the centre [rows, columns] of each scan, cut before it is undersampled. Empty: the whole scan.
_C.DATA.TRAIN_CROP_SIZE = []
# Where a file stores no target, take the loss on the whole image, and not on the crop that the file asks for.
_C.DATA.TRAIN_WHOLE_IMAGE = False
# Train on one random strip of this many readout rows from each slice. 0: all rows. It needs a line mask.
_C.DATA.TRAIN_STRIP_ROWS = 0
# Train on so many consecutive frames of dynamic data. 0: all.
_C.DATA.TRAIN_FRAMES = 0
# The size of validation and test images: header, train (DATA.TRAIN_CROP_SIZE), none, or a size such as 320x320.
_C.DATA.OUTPUT_CROP = "header"
# How the views of a test combine where they overlap: sum (a weighted mean) or max.
_C.DATA.ENSEMBLE_METHOD = "sum"

_C.DATA.ARRAY = CfgNode()
# For plain arrays: the variable or dataset to read. Empty: the only one, or the one called kspace.
_C.DATA.ARRAY.VARIABLE = ""
# Their axes in order, from slice, coil, time, readout, phase and partition. Empty: only where the data shows them.
_C.DATA.ARRAY.AXES = ""
# kspace, images (of each coil), or auto, which takes k-space and refuses what does not look like it.
_C.DATA.ARRAY.CONTENT = "auto"

_C.SIMULATED = CfgNode()
# head, lesions (a head with findings to diagnose), cine (a beating heart), varied (many anatomies, coil arrays and
# flaws of real scans), or scanner (more of each, and undersampled already under the protocols of scanners and papers,
# so that MASK does not apply). The first three have labels.
_C.SIMULATED.KIND = "head"
# How many volumes `simulated` has for training, validation and test.
_C.SIMULATED.VOLUMES = [32, 4, 4]
# Slices in each volume.
_C.SIMULATED.SLICES = 4
# Sides of the square images. The volumes take them in turn.
_C.SIMULATED.SIZES = [96]
# The most readout rows of an image. 0: it is square. `varied` then shows a band of the body.
_C.SIMULATED.MAX_ROWS = 0
# Frames in one heartbeat of `cine`.
_C.SIMULATED.FRAMES = 8
# Numbers of coils. The volumes take them in turn.
_C.SIMULATED.COILS = [8]

_C.MASK = CfgNode()
# A name from docs/masks.md, a .npy file of masks or a folder of them, an import path, `file` for those that each
# data file stores, or `learned` for those of MODEL.SAMPLER.
_C.MASK.TYPE = "random"
# Training draws one for each sample; evaluation reports each as its own set. 1 is no undersampling.
_C.MASK.ACCELERATIONS = [4.0]
# The share of k-space at the centre: one for each acceleration, or one for all. A whole number from 2 on counts
# lines instead, or the points across a 2-D centre. Empty: 0.32 / acceleration.
_C.MASK.CENTER_FRACTIONS = []
# Draw anew for each frame of dynamic data. The k-t masks always differ between frames.
_C.MASK.PER_FRAME = False

_C.SSDU = CfgNode()
# Train on DATA.TRAIN without targets, by holding acquired samples out. Fully sampled files get one fixed mask. Unless
# it is set, it turns itself on to fine-tune starting weights on scans that are all undersampled.
_C.SSDU.ENABLE = False
# The share of the acquired samples to hold out. Each sample draws one.
_C.SSDU.RATIOS = [0.4]
# Held-out points follow a normal law whose standard deviation is the size over this. 0: uniform.
_C.SSDU.NARROWNESS = 4.0
# Under a line mask, hold out whole lines instead of points. The input then looks as it will in a test.
_C.SSDU.WHOLE_LINES = False
# As LOSS.NAMES, for these samples. Image terms compare the images of the held-out points.
_C.SSDU.LOSS_NAMES = ["ssdu"]
# One weight for each term. Empty: all 1.
_C.SSDU.LOSS_WEIGHTS = []

_C.AUG = CfgNode()
# Augment the supervised training samples. Only fully sampled ones can be warped.
_C.AUG.ENABLE = False
# The warps to draw from.
_C.AUG.TRANSFORMS = ["flip", "quarter_turn", "shift", "rotate", "shear", "zoom"]
# The chance of a shift, shear or zoom at the end of the schedule. The others have half of it.
_C.AUG.PROBABILITY = 0.55
# How the chance rises over the run: exponential, linear or constant.
_C.AUG.SCHEDULE = "exponential"
# The share of the run that passes before any warp.
_C.AUG.DELAY = 0.0
# Add noise to the input, with a standard deviation of up to this share of the image's brightness.
_C.AUG.NOISE = 0.0

# How a model's input is made. These keys travel with its checkpoint.
_C.INPUT = CfgNode()
# Decorrelate the coils by each file's noise scan. Images are then in units of the noise.
_C.INPUT.WHITEN = False
# Compress each slice to so many virtual coils, by its acquired samples. 0: keep all.
_C.INPUT.COMPRESS = 0
# svd, or geometric, which has a matrix for each readout row and needs a line mask.
_C.INPUT.COMPRESSION = "svd"
# Where no stored maps are used, estimate so many sets of ESPIRiT maps. 0: the model's own kind of maps.
_C.INPUT.ESPIRIT_SETS = 0
# The width of the Gaussian along the phase axis under which maps come from the calibration data. 0: none.
_C.INPUT.MAP_TAPER = 0.7
# centred, or unshifted: the networks then see an FFT without shifts, as in DIRECT's recipes for Calgary-Campinas.
_C.INPUT.FFT = "centred"
# What each slice is divided by: image (its zero-filled brightness), kspace (a quantile, as in DIRECT) or none.
_C.INPUT.SCALING = "image"
# The quantile of the moduli that `kspace` scaling takes.
_C.INPUT.SCALING_QUANTILE = 0.99
# The calibration region of data that is undersampled already: widest (as the file states it, else the widest fully
# sampled centre) or fastmri (as fastMRI's VarNet infers it). calgary takes the acquired points within a radius of 18,
# under any 2-D mask.
_C.INPUT.CALIBRATION = "widest"
# Drop the readout rows outside the output before the model runs. It needs a line mask.
_C.INPUT.REMOVE_OVERSAMPLING = False

_C.MODEL = CfgNode()
# A name from docs/models.md, or an import path such as my_lab.MyNet.
_C.MODEL.MODEL_NAME = "rim"
# The keyword arguments of the model's constructor. Naming another model drops them.
_C.MODEL.ARGS = CfgNode()
# Where a model predicts k-space, put the acquired samples back into its result. Pure self-supervision never teaches it
# those, and so turns this on, also for all who use its checkpoint.
_C.MODEL.KEEP_ACQUIRED = False
# Keep only the input of each cell or cascade, and compute the rest again in the backward pass.
_C.MODEL.LOW_MEMORY = False
# Run the real-valued networks through torch.compile.
_C.MODEL.COMPILE = False
# Exchange the gradients in half precision.
_C.MODEL.FP16_ALLREDUCE = False

_C.MODEL.MAP_NET = CfgNode()
# Refine the coil maps with a U-Net that is trained along with the model.
_C.MODEL.MAP_NET.ENABLE = False
# The width of its first level.
_C.MODEL.MAP_NET.CHANNELS = 8
# Its number of poolings.
_C.MODEL.MAP_NET.POOLS = 4

_C.MODEL.SAMPLER = CfgNode()
# What chooses the masks of MASK.TYPE learned, and is trained with the model: loupe, or an import path. Empty: nothing.
_C.MODEL.SAMPLER.NAME = ""
# The size of k-space: [columns] to learn lines, or [rows, columns] to learn points. Other sizes are interpolated.
_C.MODEL.SAMPLER.SIZE = []

_C.MODEL.SEGMENTATION = CfgNode()
# The names of the labels 0, 1 and so on, of which the first is the background. Empty: no segmentation.
_C.MODEL.SEGMENTATION.CLASSES = []
# The network that reads the result: unet, an import path, or `model` if the model gives the logits itself.
_C.MODEL.SEGMENTATION.HEAD = "unet"
# The width of its first level.
_C.MODEL.SEGMENTATION.CHANNELS = 16
# Its number of poolings.
_C.MODEL.SEGMENTATION.POOLS = 3

_C.MODEL.CLASSIFICATION = CfgNode()
# The names of the classes. A slice may have several, and has the first if it has no other. Empty: no classification.
_C.MODEL.CLASSIFICATION.CLASSES = []
# The network that reads the result: cnn, an import path, or `model` if the model gives the logits itself.
_C.MODEL.CLASSIFICATION.HEAD = "cnn"
# The width of its first level.
_C.MODEL.CLASSIFICATION.CHANNELS = 16
# Its number of poolings.
_C.MODEL.CLASSIFICATION.POOLS = 3

_C.LABELS = CfgNode()
# A folder of label volumes in NIfTI or HDF5, or `file` for those in each data file, or of the simulator.
_C.LABELS.SEGMENTATION = "file"
# The same, or a table with the columns file and label, and if you like slice and a box as in fastMRI+.
_C.LABELS.CLASSIFICATION = "file"
# A scan that the table does not name is `unknown` and left out, or is `normal` and has the first class.
_C.LABELS.UNLISTED = "unknown"
# How a volume's probabilities follow from its slices': max, for a finding in any of them, or mean.
_C.LABELS.POOLING = "max"
# The k of the top-k accuracy.
_C.LABELS.TOP_K = 2

_C.BN = CfgNode()
# For models with batch normalisation: batchnorm, sub_batchnorm (over parts of a batch) or sync_batchnorm (all ranks).
_C.BN.NORM_TYPE = "batchnorm"
# The number of parts for sub_batchnorm.
_C.BN.NUM_SPLITS = 2
# Measure the statistics anew before each validation and each epoch's checkpoint.
_C.BN.USE_PRECISE_STATS = False
# The most training batches to measure them on.
_C.BN.NUM_BATCHES_PRECISE = 200

_C.LOSS = CfgNode()
# The terms of the loss: names from docs/training.md, or import paths.
_C.LOSS.NAMES = ["l1", "ssim"]
# One weight for each term. Empty: all 1.
_C.LOSS.WEIGHTS = []
# The weights of the iterates: model (as in its paper), all (their mean), last, or ramp (rising from 0.1 to 1).
_C.LOSS.ITERATES = "model"
# One weight for each iterate, instead.
_C.LOSS.ITERATE_WEIGHTS = []
# Take the k-space terms at every iterate, not only at the last.
_C.LOSS.KSPACE_ITERATES = False
# Take the image terms on the centre [rows, columns] alone. Empty: on the whole target.
_C.LOSS.CROP = []

_C.SOLVER = CfgNode()
# The number of epochs. Raising it continues a finished run.
_C.SOLVER.MAX_EPOCH = 10
# The number of steps instead, if above 0. A multigrid step counts for as many as its batch is larger.
_C.SOLVER.MAX_STEPS = 0
# adam, adamw, radam, nadam, adamax, adagrad, rmsprop, sgd or muon.
_C.SOLVER.OPTIMIZING_METHOD = "adam"
# The learning rate after the warm-up, before any decay. Unless it is set, starting weights train at 1e-4.
_C.SOLVER.BASE_LR = 1e-3
# cosine, step, multistep or constant. The rate is set anew for every step.
_C.SOLVER.LR_POLICY = "cosine"
# The rate that the cosine policy ends at.
_C.SOLVER.COSINE_END_LR = 0.0
# The step policy multiplies the rate by GAMMA after every so many epochs.
_C.SOLVER.STEP_SIZE = 40.0
# The multistep policy multiplies the rate by GAMMA after each of these epochs.
_C.SOLVER.STEPS = []
# What STEP_SIZE and STEPS count: epochs or steps.
_C.SOLVER.STEP_UNIT = "epochs"
# The factor of each decay.
_C.SOLVER.GAMMA = 0.1
# Over these epochs the rate rises linearly from zero.
_C.SOLVER.WARMUP_EPOCHS = 0.0
# The same in steps, instead.
_C.SOLVER.WARMUP_STEPS = 0
# The same as a share of the run, instead.
_C.SOLVER.WARMUP_FRACTION = 0.0
# As the optimiser defines it.
_C.SOLVER.WEIGHT_DECAY = 0.0
# For sgd and muon. That of muon must be below 1.
_C.SOLVER.MOMENTUM = 0.9
# Scale the gradient down to this norm where it is larger. 0: never.
_C.SOLVER.CLIP_GRAD_L2NORM = 0.0
# Clip each entry of the gradient to this size first. 0: never.
_C.SOLVER.CLIP_GRAD_VAL = 0.0
# Validate, save and test a moving average of the weights, which keeps this share at each step. 0: none.
_C.SOLVER.EMA_DECAY = 0.0

_C.MULTIGRID = CfgNode()
# Go through stages of fewer rows and frames, with larger batches and rates to match.
_C.MULTIGRID.LONG_CYCLE = False
# The share of the readout rows in each stage.
_C.MULTIGRID.LONG_CYCLE_ROWS = [0.25, 0.5, 0.5, 1.0]
# The share of the frames in each stage, for dynamic data.
_C.MULTIGRID.LONG_CYCLE_FRAMES = [0.5, 0.5, 1.0, 1.0]
# How often the run goes through the stages.
_C.MULTIGRID.CYCLES = 1
# Also change the rows, and the batch size, from step to step.
_C.MULTIGRID.SHORT_CYCLE = False
# The shares of the rows in the steps that come before each full one.
_C.MULTIGRID.SHORT_CYCLE_FACTORS = [0.25, 0.5]
# The share of the run, at its end, that is at full size.
_C.MULTIGRID.FINAL_FRACTION = 0.1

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
# Starting weights: a checkpoint, a plain state dict, `pretrained` or `pretrained_v1`. Training still begins at epoch 0.
_C.TRAIN.CHECKPOINT_FILE_PATH = ""
# Who wrote them: recon, fastmri or direct. A peer's checkpoint also sets the architecture and the INPUT keys.
_C.TRAIN.CHECKPOINT_TYPE = "recon"
# Starting weights to leave out, as modules or shell patterns such as map_net or *.head.*. They are listed.
_C.TRAIN.CHECKPOINT_SKIP = []
# Text to remove from the names of the starting weights, such as `wrapped.`.
_C.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN = []
# Inflate 2-D starting weights into a temporal denoiser, which at first treats each frame as they did.
_C.TRAIN.CHECKPOINT_INFLATE = False
# Weights that do not train, as modules or shell patterns. Their batch statistics stay too.
_C.TRAIN.FREEZE = []

_C.VAL = CfgNode()
# Use the first so many volumes of each source. 0: all.
_C.VAL.MAX_VOLUMES = 0
# Use only so many central slices of each volume and echo. The set's name then ends in _partial. 0: all.
_C.VAL.CENTRAL_SLICES = 0
# Also validate fresh weights before training. Starting weights always are, and stay the best until they are beaten.
_C.VAL.BEFORE_TRAINING = False
# Also report the loss, which takes a second pass. Self-supervised runs always do.
_C.VAL.LOSS = False
# More pictures for TensorBoard: iterates, phase, kspace, or a name in the model's Estimate.extras.
_C.VAL.IMAGES = []
# What picks the best checkpoint: a metric as in TEST.METRICS, ssim, psnr, nmse, loss, a head's dice, iou, auc, top_1
# or top_k, those three after volume_, or auto. That is dice or auc with a head, else ssim, or loss without targets.
_C.VAL.BEST_METRIC = "auto"
# max, min, or auto for the metric's own direction.
_C.VAL.BEST_DIRECTION = "auto"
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
# The weights to test. Empty: the run's best, unless the test data chose it; else its last; else the starting weights.
_C.TEST.CHECKPOINT_FILE_PATH = ""
# Who wrote them: recon, fastmri or direct.
_C.TEST.CHECKPOINT_TYPE = "recon"
# More metrics, in validation too: nmae, hfen, gradient, ssim_3d, vif, or import paths.
_C.TEST.METRICS = []
# Also score within regions: `foreground`, a folder of label volumes, `file` for the labels in each data file, or a
# table of boxes like fastMRI+'s.
_C.TEST.REGIONS = []
# More to save with each reconstruction: phase, complex, mask, maps, target, zero_filled, iterates, a name in the
# model's Estimate.extras, or `extras` for all of those.
_C.TEST.SAVE = []
# Run the model on so many overlapping windows of time.
_C.TEST.NUM_ENSEMBLE_VIEWS = 1
# The frames that each window has beyond its own part, on either side.
_C.TEST.OVERLAP_FRAMES = 2
# Run the model on so many overlapping strips of readout rows. It needs a line mask.
_C.TEST.NUM_SPATIAL_CROPS = 1
# The rows that each strip has beyond its own part, on either side.
_C.TEST.OVERLAP_ROWS = 32
# Average over four flips and global phases, and save their spread as `uncertainty`.
_C.TEST.AUGMENT_TEST = False
# First fit the model to each volume's acquired samples by self-supervision, for at most so many steps. 0: not at all.
_C.TEST.ADAPT_STEPS = 0
# How pretrained and the methods without weights may spare work, where the image loses nothing; see docs/pipeline.md.
_C.TEST.SHORTCUTS = list(SHORTCUTS)
# Give `error` to a model that has none of its own, by reconstructing its result again under two other masks.
_C.TEST.ESTIMATE_ERROR = False
# Also save `error_bound`, which is `error` times this. 0: none.
_C.TEST.ERROR_FACTOR = 0.0
# Instead, find for each set the factor whose bound covers this share of the body's pixels in DATA.VAL. 0: do not.
_C.TEST.ERROR_COVERAGE = 0.0
_C.TEST.MASK = CfgNode()
# Empty: MASK.TYPE.
_C.TEST.MASK.TYPE = ""
# Empty: MASK.ACCELERATIONS.
_C.TEST.MASK.ACCELERATIONS = []
# Empty: what MASK gives each of these accelerations, else 0.32 / acceleration.
_C.TEST.MASK.CENTER_FRACTIONS = []

# Each value below adds a set of its own, for each source and acceleration.
_C.TEST.ROBUSTNESS = CfgNode()
# Further kinds of mask, as in MASK.TYPE.
_C.TEST.ROBUSTNESS.MASK_TYPES = []
# Move the lines outside the centre by so many.
_C.TEST.ROBUSTNESS.MASK_SHIFTS = []
# Add noise to each coil, with a standard deviation of this share of the middle slice's brightness.
_C.TEST.ROBUSTNESS.NOISE = []
# Move the body during the scan, by up to so many pixels and degrees.
_C.TEST.ROBUSTNESS.MOTION = []
# Keep only so many of the coils.
_C.TEST.ROBUSTNESS.COILS = []

_C.DATA_LOADER = CfgNode()
# Processes that read ahead, for each training process. 0: read in the training process itself.
_C.DATA_LOADER.NUM_WORKERS = 2

_C.TENSORBOARD = CfgNode()
# Write curves and pictures to OUTPUT_DIR/tensorboard.
_C.TENSORBOARD.ENABLE = True

_C.WANDB = CfgNode()
# Send the curves and the config, less its paths, to Weights & Biases. It needs the extra `wandb`.
_C.WANDB.ENABLE = False
# The project that the run belongs to.
_C.WANDB.PROJECT = "recon"
# online, or offline to keep the run in OUTPUT_DIR/wandb for `wandb sync`.
_C.WANDB.MODE = "online"

_C.DDP = CfgNode()
# The size of the buckets in which gradients are exchanged.
_C.DDP.BUCKET_MB = 25
# How long a rank waits for the others. They evaluate on their own, and meet only at the end of a set.
_C.DDP.TIMEOUT_MINUTES = 120.0

_C.CUDNN = CfgNode()
# Time the convolution algorithms for each new shape. It pays where the shapes are few.
_C.CUDNN.BENCHMARK = False
# Use only deterministic convolutions.
_C.CUDNN.DETERMINISTIC = False

DEFAULTS = _C

# What a default cannot show follows, by the full key.

# These name code that a checkpoint has weights for, besides its model.
PLUG_INS = ("MODEL.SAMPLER.NAME", "MODEL.SEGMENTATION.HEAD", "MODEL.CLASSIFICATION.HEAD")

# These keys take a class or a function, as well as its name or import path.
TAKE_CODE = (
    "MODEL.MODEL_NAME",
    *PLUG_INS,
    "MASK.TYPE",
    "VAL.MASK.TYPE",
    "TEST.MASK.TYPE",
    "TEST.ROBUSTNESS.MASK_TYPES",
    "TEST.METRICS",
    "VAL.BEST_METRIC",
    "LOSS.NAMES",
    "SSDU.LOSS_NAMES",
    "DATA.READER",
    "PATH_HANDLERS",
)

# A list of paths is never split at commas or spaces, for a path may hold them.
PATH_LISTS = ("DATA.TRAIN", "DATA.TRAIN_SUPERVISED", "DATA.VAL", "DATA.TEST", "TEST.REGIONS")

# The type of the items of each list whose default is empty.
ITEM_TYPES: dict[str, type] = {
    "PATH_HANDLERS": str,
    "DATA.TRAIN_SUPERVISED": str,
    "DATA.TRAIN_CROP_SIZE": int,
    "DATA.MATRIX": int,
    "MASK.CENTER_FRACTIONS": float,
    "SSDU.LOSS_WEIGHTS": float,
    "MODEL.SAMPLER.SIZE": int,
    "MODEL.SEGMENTATION.CLASSES": str,
    "MODEL.CLASSIFICATION.CLASSES": str,
    "LOSS.WEIGHTS": float,
    "LOSS.ITERATE_WEIGHTS": float,
    "LOSS.CROP": int,
    "SOLVER.STEPS": float,
    "TRAIN.CHECKPOINT_SKIP": str,
    "TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN": str,
    "TRAIN.FREEZE": str,
    "VAL.IMAGES": str,
    "VAL.MASK.ACCELERATIONS": float,
    "VAL.MASK.CENTER_FRACTIONS": float,
    "TEST.METRICS": str,
    "TEST.REGIONS": str,
    "TEST.SAVE": str,
    "TEST.ROBUSTNESS.MASK_TYPES": str,
    "TEST.ROBUSTNESS.MASK_SHIFTS": int,
    "TEST.ROBUSTNESS.NOISE": float,
    "TEST.ROBUSTNESS.MOTION": float,
    "TEST.ROBUSTNESS.COILS": int,
    "TEST.MASK.ACCELERATIONS": float,
    "TEST.MASK.CENTER_FRACTIONS": float,
}

CHOICES: dict[str, tuple[str, ...]] = {
    "DEVICE": options.DEVICES,
    "PRECISION": options.PRECISIONS,
    "DIST_BACKEND": ("auto", "nccl", "gloo"),
    "DATA.ENSEMBLE_METHOD": ("sum", "max"),
    "DATA.ARRAY.CONTENT": options.CONTENTS,
    "DATA.TRAJECTORY_UNITS": ("", *options.TRAJECTORY_UNITS),
    "SIMULATED.KIND": ("head", "lesions", "cine", "varied", "scanner"),
    "AUG.TRANSFORMS": tuple(TRANSFORMS),
    "AUG.SCHEDULE": ("exponential", "linear", "constant"),
    "INPUT.COMPRESSION": options.COMPRESSIONS,
    "INPUT.SCALING": ("image", "kspace", "none"),
    "INPUT.CALIBRATION": ("widest", "fastmri", "calgary"),
    "INPUT.FFT": ("centred", "unshifted"),
    "LABELS.UNLISTED": ("unknown", "normal"),
    "LABELS.POOLING": ("max", "mean"),
    "BN.NORM_TYPE": ("batchnorm", "sub_batchnorm", "sync_batchnorm"),
    "LOSS.ITERATES": ("model", "all", "last", "ramp"),
    "SOLVER.OPTIMIZING_METHOD": tuple(OPTIMIZERS),
    "SOLVER.LR_POLICY": ("cosine", "step", "multistep", "constant"),
    "SOLVER.STEP_UNIT": ("epochs", "steps"),
    "TRAIN.CHECKPOINT_TYPE": options.CHECKPOINT_TYPES,
    "VAL.BEST_METRIC": ("auto", *USUAL_METRICS, "loss", *EXTRA_METRICS, *TASK_METRICS),
    "VAL.BEST_DIRECTION": ("auto", "max", "min"),
    "TEST.CHECKPOINT_TYPE": options.CHECKPOINT_TYPES,
    "TEST.METRICS": (*USUAL_METRICS, *EXTRA_METRICS),
    "TEST.SHORTCUTS": SHORTCUTS,
    "WANDB.MODE": ("online", "offline"),
}

# The least and the greatest value of a number, or of each in a list. Any other number must not be negative.
_FROM_ONE = (1, math.inf)
_SHARE = (0, 1)
_SHARE_OR_COUNT = (0, 9999)
_SHARE_OF_SIZE = (0.01, 1)
_POSITIVE = (1e-6, 1e9)
RANGES: dict[str, tuple[float, float]] = {
    "RNG_SEED": (-1, 2**63 - 1),
    "LOG_PERIOD": _FROM_ONE,
    "DATA.TRAIN_CROP_SIZE": _FROM_ONE,
    "SIMULATED.VOLUMES": (1, 10**6),
    "SIMULATED.SLICES": (1, 2**14),
    "SIMULATED.SIZES": (8, 1024),
    "SIMULATED.FRAMES": (1, 256),
    "SIMULATED.COILS": (1, 128),
    "MASK.ACCELERATIONS": _FROM_ONE,
    "MASK.CENTER_FRACTIONS": _SHARE_OR_COUNT,
    "SSDU.RATIOS": (0.01, 0.95),
    "AUG.PROBABILITY": _SHARE,
    "AUG.DELAY": _SHARE,
    "INPUT.ESPIRIT_SETS": (0, 2),
    "INPUT.SCALING_QUANTILE": (0.5, 1),
    "MODEL.MAP_NET.CHANNELS": _FROM_ONE,
    "MODEL.MAP_NET.POOLS": _FROM_ONE,
    "MODEL.SAMPLER.SIZE": (2, 4096),
    "MODEL.SEGMENTATION.CHANNELS": _FROM_ONE,
    "MODEL.SEGMENTATION.POOLS": _FROM_ONE,
    "MODEL.CLASSIFICATION.CHANNELS": _FROM_ONE,
    "MODEL.CLASSIFICATION.POOLS": _FROM_ONE,
    "LABELS.TOP_K": _FROM_ONE,
    "BN.NUM_SPLITS": _FROM_ONE,
    "BN.NUM_BATCHES_PRECISE": _FROM_ONE,
    "LOSS.CROP": _FROM_ONE,
    "SOLVER.MAX_EPOCH": _FROM_ONE,
    "SOLVER.STEP_SIZE": _POSITIVE,
    "SOLVER.WARMUP_FRACTION": _SHARE,
    "SOLVER.EMA_DECAY": _SHARE,
    "MULTIGRID.LONG_CYCLE_ROWS": _SHARE_OF_SIZE,
    "MULTIGRID.LONG_CYCLE_FRAMES": _SHARE_OF_SIZE,
    "MULTIGRID.CYCLES": _FROM_ONE,
    "MULTIGRID.SHORT_CYCLE_FACTORS": _SHARE_OF_SIZE,
    "MULTIGRID.FINAL_FRACTION": _SHARE,
    "TRAIN.BATCH_SIZE": _FROM_ONE,
    "TRAIN.EVAL_PERIOD": _FROM_ONE,
    "TRAIN.CHECKPOINT_PERIOD": _FROM_ONE,
    "VAL.MASK.ACCELERATIONS": _FROM_ONE,
    "VAL.MASK.CENTER_FRACTIONS": _SHARE_OR_COUNT,
    "TEST.BATCH_SIZE": _FROM_ONE,
    "TEST.NUM_ENSEMBLE_VIEWS": _FROM_ONE,
    "TEST.NUM_SPATIAL_CROPS": _FROM_ONE,
    "TEST.ERROR_COVERAGE": (0, 0.999),
    "TEST.MASK.ACCELERATIONS": _FROM_ONE,
    "TEST.MASK.CENTER_FRACTIONS": _SHARE_OR_COUNT,
    "TEST.ROBUSTNESS.MASK_SHIFTS": (-9999, 9999),
    "TEST.ROBUSTNESS.NOISE": (0, 100),
    "TEST.ROBUSTNESS.MOTION": (0, 45),
    "TEST.ROBUSTNESS.COILS": _FROM_ONE,
    "DDP.BUCKET_MB": _FROM_ONE,
    "DDP.TIMEOUT_MINUTES": _POSITIVE,
}
