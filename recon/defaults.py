"""Every option, declared once. The comment above a key is its text in the reference and under `--help`.

A key has the type of its default. `Option` adds what a default cannot show: limits, roles, and any keyword and flag.
"""

import re
from functools import cache
from pathlib import Path

from recon.options import (
    APART,
    ARRAYS,
    AUTO,
    CARTESIAN,
    CHECKPOINT_TYPES,
    DEVICES,
    ECHOES,
    ISMRMRD,
    NON_CARTESIAN,
    REPETITIONS,
    SLICES,
    WITH_NAMES,
    WITH_SEQUENCES,
    WITH_SHOTS,
    Option,
    Role,
    Section,
    joined,
    size_or_word,
    split_at_commas,
)

TRANSFORMS = ("flip", "quarter_turn", "shift", "rotate", "shear", "zoom")
SHORTCUTS = ("remove_oversampling", "compress", "whiten")  # Each is named after the keyword that overrides it.


def _mend(keyword: str, flags: tuple[str, ...] = ()) -> Option:
    return Option(AUTO, is_switch=True, roles=Role.DESCRIBES_DATA, reads=keyword, scans=CARTESIAN, flags=flags)


_C = Section()

# The folder of the run. Starting again in the same folder resumes it.
_C.OUTPUT_DIR = Option("output", roles=Role.NO_RESULT | Role.PATH)
# Seeds the weights, the sample order and the training masks. -1 draws a seed and saves it with the run.
_C.RNG_SEED = Option(0, least=-1, most=2**63 - 1, roles=Role.FIXED)
# auto (a GPU if there is one), cpu, gpu, or cuda for a GPU of that kind alone.
_C.DEVICE = Option("auto", choices=DEVICES, roles=Role.NO_RESULT)
# fp32, bf16 or fp16, for the networks. The physics is always complex64.
_C.PRECISION = Option("fp32", choices=("fp32", "bf16", "fp16"), keyword="precision")
# Steps between lines in the log.
_C.LOG_PERIOD = Option(10, least=1, roles=Role.NO_RESULT)
# Log a table of the parameters, and the count of FLOPs, at the start of training.
_C.LOG_MODEL_INFO = Option(True, roles=Role.NO_RESULT)
# Take one step, validate and test one volume of each source, and save, all in OUTPUT_DIR/dry_run.
_C.DRY_RUN = False
# Give each rank a log of its own, with the slices of every step and the traceback of any error.
_C.DEBUG = Option(False, roles=Role.NO_RESULT)
# Write a profiler trace of N steps for each rank, after two to warm up.
_C.PROFILE_STEPS = Option(0, roles=Role.NO_RESULT)
# auto (nccl on CUDA, else gloo), nccl or gloo. Under torchrun, a single process uses one only if it is named.
_C.DIST_BACKEND = Option("auto", choices=("auto", "nccl", "gloo"), roles=Role.NO_RESULT)
# Let a GPU round the inputs of the networks' convolutions and matrix products to 10 bits (TF32), which is faster.
_C.TF32 = Option(True, roles=Role.TEST)
# Import paths of iopath handlers, for data, checkpoints and an OUTPUT_DIR on other file systems. s3:// needs none.
_C.PATH_HANDLERS = Option([], of=str, roles=Role.NO_RESULT | Role.CODE)

_C.DATA = Section()
# The sources to train on. A source is a file, a folder, a text list of files, or `simulated`.
_C.DATA.TRAIN = Option(["simulated"], roles=Role.TRAINING | Role.INPUT)
# More sources to train on, which keep their targets even under SSDU.ENABLE. That mixture is JSSL.
_C.DATA.TRAIN_SUPERVISED = Option([], of=str, roles=Role.TRAINING | Role.INPUT)
# The sources to validate on. Empty: no validation, and no best checkpoint. The default holds only if the training data
# is simulated too, and is otherwise empty.
_C.DATA.VAL = Option(["simulated"], roles=Role.TRAINING | Role.INPUT)
# The sources to test on. They may be undersampled already, and need no target. The default holds as that of DATA.VAL.
_C.DATA.TEST = Option(["simulated"], roles=Role.TEST | Role.INPUT)
# Let validation or test data be training data too, or be of its people. Every score file, table and card then says so.
_C.DATA.ALLOW_OVERLAP = Option(False, roles=Role.NO_RESULT)
# Leave out files that fail the check at the start, instead of stopping. They are listed and counted.
_C.DATA.SKIP_BAD_FILES = Option(False, roles=Role.NO_RESULT)
# Read all of each file at the start, and count it as bad if it gets any warning.
_C.DATA.STRICT = Option(False, roles=Role.NO_RESULT)
# A regular expression that finds the person in a file's name, such as patient\d+. Empty: the person by which
# `prepare split` made the list, or else the one that the file states.
_C.DATA.PERSON_PATTERN = Option("", roles=Role.NO_RESULT | Role.PATH)
# The import path of a function that reads a format of your own.
_C.DATA.READER = Option("", roles=Role.CODE, reads="reader")
# The .seq file of Pulseq scans, or a folder of them. Empty: each is looked for beside its scan.
_C.DATA.SEQ = Option("", roles=Role.INPUT, reads="seq", formats=WITH_SEQUENCES)
# Which measurement of a raw file to read, counted from 1. 0: the last.
_C.DATA.MEASUREMENT = Option(0, reads="measurement", formats=WITH_SEQUENCES)
# What to do with raw lines whose counters are the same: average them, keep them apart as stacks, or keep the first or
# the last. auto averages them where they agree, and else keeps them apart or refuses.
_C.DATA.REPEATS = Option(
    AUTO, choices=(AUTO, "average", "apart", "first", "last"), reads="repeats", formats=WITH_SEQUENCES
)
# For radial and spiral arrays: the file of their one trajectory. Empty: each file holds its own.
_C.DATA.TRAJECTORY = Option("", roles=Role.INPUT, reads="trajectory", formats=ARRAYS, scans=NON_CARTESIAN)
# The variable that holds it. Empty: the one called trajectory, traj or ktraj, or the only one of its own file.
_C.DATA.TRAJECTORY_VARIABLE = Option("", reads="trajectory_variable", formats=ARRAYS, scans=NON_CARTESIAN)
# cycles (per field of view), normalised (to ±0.5), radians or per_metre. Empty: as the header shows, or else cycles.
_C.DATA.TRAJECTORY_UNITS = Option(
    "",
    choices=("", "cycles", "normalised", "radians", "per_metre"),
    reads="trajectory_units",
    formats=ARRAYS + ISMRMRD,
    scans=NON_CARTESIAN,
)
# The [rows, columns] of their images, or the three sides of a volume. Empty: as the file states, or else as far as the
# trajectory reaches.
_C.DATA.MATRIX = Option([], of=int, least=2, lengths=(0, 2, 3), reads="matrix", formats=ARRAYS, scans=NON_CARTESIAN)
# Cut each radial or spiral scan into frames of N shots. 0: keep it whole.
_C.DATA.SHOTS_PER_FRAME = Option(0, reads="shots_per_frame", formats=WITH_SHOTS, scans=NON_CARTESIAN)
# Find the gradient delays of radial scans from their data, and correct them.
_C.DATA.DELAY_CORRECTION = Option(True, reads="delay_correction", formats=WITH_SHOTS, scans=NON_CARTESIAN)
# Set the spikes in each file's k-space to zero. Here and in the next four, auto does it where the data calls for it.
_C.DATA.REMOVE_SPIKES = _mend("remove_spikes")
# Move the peak of each file's k-space to its centre.
_C.DATA.CENTRE_KSPACE = _mend("centre_kspace", flags=("--centre-kspace", "--center-kspace"))
# Swap the halves of each file's rows, for an image whose origin is in its corner.
_C.DATA.SHIFT_ROWS = _mend("shift_rows")
# Swap the halves of its columns.
_C.DATA.SHIFT_COLUMNS = _mend("shift_columns")
# Swap the halves of the slices of a 3-D scan.
_C.DATA.SHIFT_SLICES = _mend("shift_slices")
# The millimetres between slices, rows and columns, where a file states them wrongly. Empty: as it states.
_C.DATA.VOXEL_SIZE = Option([], of=float, least=1e-6, lengths=(0, 3), reads="voxel_size", mends="voxels.resized")
# Coil maps: `calibration` estimates them, `file` reads them from each data file, and a folder holds them in files
# that are named like the volumes. Unless this is set, a test uses stored maps if its checkpoint was trained on them.
_C.DATA.MAPS = Option("calibration", roles=Role.PATH, keyword="maps")
# Train on the centre [rows, columns] of each scan, cut before it is undersampled. Empty: the whole scan.
_C.DATA.TRAIN_CROP_SIZE = Option([], of=int, least=1, lengths=(0, 1, 2), roles=Role.TRAINING | Role.TRAVELS)
# Where a file stores no target, take the loss on the whole image, and not on the crop that the file asks for.
_C.DATA.TRAIN_WHOLE_IMAGE = Option(False, roles=Role.TRAINING)
# Train on one random strip of this many readout rows from each slice. 0: all rows. It needs a line mask.
_C.DATA.TRAIN_STRIP_ROWS = Option(0, roles=Role.TRAINING)
# Leave N slices at each end of every volume out of training, as DIRECT does with 50 for Calgary-Campinas.
_C.DATA.TRAIN_SKIP_SLICES = Option(0, roles=Role.TRAINING | Role.FIXED)
# Train on N consecutive frames of dynamic data. 0: all.
_C.DATA.TRAIN_FRAMES = Option(0, roles=Role.TRAINING)
# The size of validation and test images: header, train (DATA.TRAIN_CROP_SIZE), none, or a size such as 320x320.
_C.DATA.OUTPUT_CROP = Option("header", spelling=size_or_word)
# How the views of a test combine where they overlap: sum (a weighted mean) or max.
_C.DATA.ENSEMBLE_METHOD = Option("sum", choices=("sum", "max"), roles=Role.TEST, keyword="blend")

_C.DATA.ARRAY = Section()
# For plain arrays: the variable or dataset to read. Empty: the only one, or the one called kspace.
_C.DATA.ARRAY.VARIABLE = Option("", reads="variable", formats=(*WITH_NAMES, "ismrmrd"))
# Their axes in order, from slice, coil, time, readout, phase, partition and complex. Empty: where the data shows them.
_C.DATA.ARRAY.AXES = Option("", spelling=joined, reads="axes", formats=ARRAYS)
# kspace, images (of each coil), or auto, which takes k-space and refuses what does not look like it.
_C.DATA.ARRAY.CONTENT = Option("auto", choices=("auto", "kspace", "images"), reads="content", formats=ARRAYS)

_C.SIMULATED = Section(Role.DESCRIBES_DATA)
# head, lesions (a head with findings to diagnose), cine (a beating heart), volume (a 3-D scan of a head), varied (many
# anatomies, coil arrays and flaws of real scans), scanner (more of each, and undersampled already under the protocols
# of scanners and papers, so that MASK does not apply), or series (likewise, of hearts, breathing, contrast agents and
# echoes). The first four have labels.
_C.SIMULATED.KIND = Option("head", choices=("head", "lesions", "cine", "volume", "varied", "scanner", "series"))
# How many volumes `simulated` has for training, validation and test.
_C.SIMULATED.VOLUMES = Option([32, 4, 4], least=1, most=10**6, lengths=(3,), roles=Role.NO_RESULT)
# Slices in each volume.
_C.SIMULATED.SLICES = Option(4, least=1, most=2**14)
# Sides of the square images. The volumes take them in turn.
_C.SIMULATED.SIZES = Option([96], least=8, most=1024)
# The most readout rows of an image. 0: it is square. `varied` then shows a band of the body.
_C.SIMULATED.MAX_ROWS = 0
# Frames in one heartbeat of `cine`, and the most frames of `series`.
_C.SIMULATED.FRAMES = Option(8, least=1, most=256)
# Numbers of coils. The volumes take them in turn.
_C.SIMULATED.COILS = Option([8], least=1, most=128)

_C.MASK = Section()
# A name from docs/masks.md, a .npy file of masks or a folder of them, an import path, `file` for those that each
# data file stores, or `learned` for those of MODEL.SAMPLER.
_C.MASK.TYPE = Option("random", roles=Role.MASK)
# Training draws one for each sample; evaluation reports each as its own set. 1 is no undersampling.
_C.MASK.ACCELERATIONS = Option([4.0], least=1)
# The share of k-space at the centre: one for each acceleration, or one for all. A whole number from 2 on counts
# lines instead, or the points across a 2-D centre. Empty: 0.32 / acceleration.
_C.MASK.CENTER_FRACTIONS = Option([], of=float, most=9999)
# Draw anew for each frame of dynamic data. The k-t masks always differ between frames.
_C.MASK.PER_FRAME = False

_C.SSDU = Section(Role.TRAINING)
# Train on DATA.TRAIN without targets, by holding acquired samples out. Fully sampled files get one fixed mask. Unless
# it is set, it turns itself on to fine-tune starting weights on scans that are all undersampled.
_C.SSDU.ENABLE = False
# The share of the acquired samples to hold out. Each sample draws one.
_C.SSDU.RATIOS = Option([0.4], least=0.01, most=0.95)
# Held-out points follow a normal law whose standard deviation is the size over this. 0: uniform.
_C.SSDU.NARROWNESS = 4.0
# Under a line mask, hold out whole lines instead of points. The input then looks as it will in a test.
_C.SSDU.WHOLE_LINES = False
# As LOSS.NAMES, for these samples. Image terms compare the images of the held-out points.
_C.SSDU.LOSS_NAMES = Option(["ssdu"], roles=Role.CODE)
# One weight for each term. Empty: all 1.
_C.SSDU.LOSS_WEIGHTS = Option([], of=float)

_C.AUG = Section(Role.TRAINING)
# Augment the supervised training samples. Only fully sampled ones can be warped.
_C.AUG.ENABLE = False
# The warps to draw from.
_C.AUG.TRANSFORMS = Option(list(TRANSFORMS), choices=TRANSFORMS)
# The chance of a shift, shear or zoom at the end of the schedule. The others have half of it.
_C.AUG.PROBABILITY = Option(0.55, most=1)
# How the chance rises over the run: exponential, linear or constant.
_C.AUG.SCHEDULE = Option("exponential", choices=("exponential", "linear", "constant"))
# The share of the run that passes before any warp.
_C.AUG.DELAY = Option(0.0, most=1)
# Add noise to the input, with a standard deviation of up to this share of the image's brightness.
_C.AUG.NOISE = 0.0

# How a model's input is made. These keys travel with its checkpoint.
_C.INPUT = Section(Role.TIED)
# Decorrelate the coils by each file's noise scan. Images are then in units of the noise.
_C.INPUT.WHITEN = Option(False, keyword="whiten")
# Compress each slice to N virtual coils, by its acquired samples. 0: keep all.
_C.INPUT.COMPRESS = Option(0, keyword="compress")
# svd, or geometric, which has a matrix for each readout row and needs a line mask.
_C.INPUT.COMPRESSION = Option("svd", choices=("svd", "geometric"), keyword="compression")
# Where no stored maps are used, estimate N sets of ESPIRiT maps. 0: the model's own kind of maps.
_C.INPUT.ESPIRIT_SETS = Option(0, most=2, keyword="espirit")
# The width of the Gaussian along the phase axis under which maps come from the calibration data. 0: none.
_C.INPUT.MAP_TAPER = Option(0.7, keyword="map_taper")
# centred, or unshifted: the networks then see an FFT without shifts, as in DIRECT's recipes for Calgary-Campinas.
_C.INPUT.FFT = Option("centred", choices=("centred", "unshifted"))
# What each slice is divided by: image (its zero-filled brightness), kspace (a quantile, as in DIRECT) or none.
_C.INPUT.SCALING = Option("image", choices=("image", "kspace", "none"), keyword="scaling")
# The quantile of the moduli that `kspace` scaling takes.
_C.INPUT.SCALING_QUANTILE = Option(0.99, least=0.5, most=1, keyword="scaling_quantile")
# The calibration region of data that is undersampled already: widest (as the file states it, else the widest fully
# sampled centre) or fastmri (as fastMRI's VarNet infers it). calgary takes the acquired points within a radius of 18,
# under any 2-D mask.
_C.INPUT.CALIBRATION = Option("widest", choices=("widest", "fastmri", "calgary"), keyword="calibration")
# Drop the readout rows outside the output before the model runs. It needs a line mask.
_C.INPUT.REMOVE_OVERSAMPLING = Option(False, keyword="remove_oversampling", off_flag="--keep-oversampling")
# What a model sees together as its frames: echoes, repetitions, or a slab of neighbouring slices. auto gives the echoes
# to a method for series, and slabs to a 3-D one. With none, it gets even the frames of a cine one by one, outside
# training.
_C.INPUT.JOINT = Option(AUTO, choices=(AUTO, ECHOES, REPETITIONS, SLICES, APART), keyword="joint")
# The planes of a slab. 0: 16, but when pretrained, l1_wavelet or tv reconstruct, 64 MiB of samples or 24 planes.
_C.INPUT.SLAB_PLANES = Option(0, keyword="slab_planes")

_C.MODEL = Section()
# A name from docs/models.md, or an import path such as my_lab.MyNet.
_C.MODEL.MODEL_NAME = Option("rim", is_name=True, roles=Role.TIED | Role.CODE)
# The keyword arguments of the model's constructor. Naming another model drops them.
_C.MODEL.ARGS = Section(Role.TIED)
# Where a model predicts k-space, put the acquired samples back into its result. Pure self-supervision never teaches it
# those, and so turns this on, also for all who use its checkpoint.
_C.MODEL.KEEP_ACQUIRED = False
# Keep only the input of each cell or cascade, and compute the rest again in the backward pass.
_C.MODEL.LOW_MEMORY = Option(False, roles=Role.NO_RESULT)
# Run the model with its physics and the loss through torch.compile.
_C.MODEL.COMPILE = Option(False, roles=Role.NO_RESULT)
# Exchange the gradients in half precision.
_C.MODEL.FP16_ALLREDUCE = Option(False, roles=Role.NO_RESULT)

_C.MODEL.MAP_NET = Section(Role.TIED)
# Refine the coil maps with a U-Net that is trained along with the model.
_C.MODEL.MAP_NET.ENABLE = False
# The width of its first level.
_C.MODEL.MAP_NET.CHANNELS = Option(8, least=1)
# Its number of poolings.
_C.MODEL.MAP_NET.POOLS = Option(4, least=1)

_C.MODEL.SAMPLER = Section(Role.TIED)
# What chooses the masks of MASK.TYPE learned, and is trained with the model: loupe, or an import path. Empty: nothing.
_C.MODEL.SAMPLER.NAME = Option("", roles=Role.PLUG_IN)
# The size of k-space: [columns] to learn lines, or [rows, columns] to learn points. Other sizes are interpolated.
_C.MODEL.SAMPLER.SIZE = Option([], of=int, least=2, most=4096, lengths=(0, 1, 2))

_C.MODEL.SEGMENTATION = Section(Role.TIED)
# The names of the labels 0, 1 and so on, of which the first is the background. Empty: no segmentation.
_C.MODEL.SEGMENTATION.CLASSES = Option([], of=str)
# The network that reads the result: unet, an import path, or `model` if the model gives the logits itself.
_C.MODEL.SEGMENTATION.HEAD = Option("unet", roles=Role.PLUG_IN)
# The width of its first level.
_C.MODEL.SEGMENTATION.CHANNELS = Option(16, least=1, most=1024)
# Its number of poolings.
_C.MODEL.SEGMENTATION.POOLS = Option(3, least=1, most=10)

_C.MODEL.CLASSIFICATION = Section(Role.TIED)
# The names of the classes. A slice may have several, and has the first if it has no other. Empty: no classification.
_C.MODEL.CLASSIFICATION.CLASSES = Option([], of=str)
# The network that reads the result: cnn, an import path, or `model` if the model gives the logits itself.
_C.MODEL.CLASSIFICATION.HEAD = Option("cnn", roles=Role.PLUG_IN)
# The width of its first level.
_C.MODEL.CLASSIFICATION.CHANNELS = Option(16, least=1, most=1024)
# Its number of poolings.
_C.MODEL.CLASSIFICATION.POOLS = Option(3, least=1, most=10)

_C.LABELS = Section()
# A folder of label volumes in NIfTI or HDF5, or `file` for those in each data file, or of the simulator.
_C.LABELS.SEGMENTATION = Option("file", roles=Role.INPUT)
# The same, or a table with the columns file and label, and if you like slice and a box as in fastMRI+.
_C.LABELS.CLASSIFICATION = Option("file", roles=Role.INPUT)
# A scan that the table does not name is `unknown` and left out, or is `normal` and has the first class.
_C.LABELS.UNLISTED = Option("unknown", choices=("unknown", "normal"))
# How a volume's probabilities follow from its slices': max, for a finding in any of them, or mean.
_C.LABELS.POOLING = Option("max", choices=("max", "mean"))
# The k of the top-k accuracy.
_C.LABELS.TOP_K = Option(2, least=1)

_C.BN = Section(Role.TRAINING)
# For models with batch normalisation: batchnorm, sub_batchnorm (over parts of a batch) or sync_batchnorm (all ranks).
_C.BN.NORM_TYPE = Option("batchnorm", choices=("batchnorm", "sub_batchnorm", "sync_batchnorm"))
# The number of parts for sub_batchnorm.
_C.BN.NUM_SPLITS = Option(2, least=1)
# Measure the statistics anew before each validation and each epoch's checkpoint.
_C.BN.USE_PRECISE_STATS = False
# The most training batches to measure them on.
_C.BN.NUM_BATCHES_PRECISE = Option(200, least=1)

_C.LOSS = Section(Role.TRAINING)
# The terms of the loss: names from docs/training.md, or import paths.
_C.LOSS.NAMES = Option(["l1", "ssim"], roles=Role.CODE)
# One weight for each term. Empty: all 1.
_C.LOSS.WEIGHTS = Option([], of=float)
# The weights of the iterates: model (as in its paper), all (their mean), last, or ramp (rising from 0.1 to 1).
_C.LOSS.ITERATES = Option("model", choices=("model", "all", "last", "ramp"))
# One weight for each iterate, instead.
_C.LOSS.ITERATE_WEIGHTS = Option([], of=float)
# Take the k-space terms at every iterate, not only at the last.
_C.LOSS.KSPACE_ITERATES = False
# Take the image terms on the centre [rows, columns] alone. Empty: on the whole target.
_C.LOSS.CROP = Option([], of=int, least=1, lengths=(0, 1, 2))

_C.SOLVER = Section(Role.TRAINING)
# The number of epochs. Raising it continues a finished run.
_C.SOLVER.MAX_EPOCH = Option(10, least=1)
# The number of steps instead, if above 0. A multigrid step counts for as many as its batch is larger.
_C.SOLVER.MAX_STEPS = 0
# adam, adamw, radam, nadam, adamax, adagrad, rmsprop, sgd or muon.
_C.SOLVER.OPTIMIZING_METHOD = Option(
    "adam", choices=("adam", "adamw", "radam", "nadam", "adamax", "adagrad", "rmsprop", "sgd", "muon"), roles=Role.FIXED
)
# The learning rate after the warm-up, before any decay. Unless it is set, starting weights train at 1e-4.
_C.SOLVER.BASE_LR = 1e-3
# cosine, step, multistep or constant. The rate is set anew for every step.
_C.SOLVER.LR_POLICY = Option("cosine", choices=("cosine", "step", "multistep", "constant"))
# The rate that the cosine policy ends at.
_C.SOLVER.COSINE_END_LR = 0.0
# The step policy multiplies the rate by GAMMA after every N epochs.
_C.SOLVER.STEP_SIZE = Option(40.0, least=1e-6)
# The multistep policy multiplies the rate by GAMMA after each of these epochs.
_C.SOLVER.STEPS = Option([], of=float)
# What STEP_SIZE and STEPS count: epochs or steps.
_C.SOLVER.STEP_UNIT = Option("epochs", choices=("epochs", "steps"))
# The factor of each decay.
_C.SOLVER.GAMMA = 0.1
# Over these epochs the rate rises linearly from zero.
_C.SOLVER.WARMUP_EPOCHS = 0.0
# The same in steps, instead.
_C.SOLVER.WARMUP_STEPS = 0
# The same as a share of the run, instead.
_C.SOLVER.WARMUP_FRACTION = Option(0.0, most=1)
# As the optimiser defines it.
_C.SOLVER.WEIGHT_DECAY = 0.0
# For sgd and muon. That of muon must be below 1.
_C.SOLVER.MOMENTUM = 0.9
# Scale the gradient down to this norm where it is larger. 0: never.
_C.SOLVER.CLIP_GRAD_L2NORM = 0.0
# Clip each entry of the gradient to this size first. 0: never.
_C.SOLVER.CLIP_GRAD_VAL = 0.0
# Validate, save and test a moving average of the weights, which keeps this share at each step. 0: none.
_C.SOLVER.EMA_DECAY = Option(0.0, most=1)

_C.MULTIGRID = Section(Role.TRAINING)
# Go through stages of fewer rows and frames, with larger batches and rates to match.
_C.MULTIGRID.LONG_CYCLE = False
# The share of the readout rows in each stage.
_C.MULTIGRID.LONG_CYCLE_ROWS = Option([0.25, 0.5, 0.5, 1.0], least=0.01, most=1)
# The share of the frames in each stage, for dynamic data.
_C.MULTIGRID.LONG_CYCLE_FRAMES = Option([0.5, 0.5, 1.0, 1.0], least=0.01, most=1)
# How often the run goes through the stages.
_C.MULTIGRID.CYCLES = Option(1, least=1)
# Also change the rows, and the batch size, from step to step.
_C.MULTIGRID.SHORT_CYCLE = False
# The shares of the rows in the steps that come before each full one.
_C.MULTIGRID.SHORT_CYCLE_FACTORS = Option([0.25, 0.5], least=0.01, most=1)
# The share of the run, at its end, that is at full size.
_C.MULTIGRID.FINAL_FRACTION = Option(0.1, most=1)

_C.TRAIN = Section(Role.TRAINING)
# Train. A model without parameters skips this.
_C.TRAIN.ENABLE = Option(True, roles=Role.NO_RESULT)
# Slices in an optimiser step, over all processes together.
_C.TRAIN.BATCH_SIZE = Option(8, least=1, roles=Role.FIXED)
# The most slices that a process runs at once; it accumulates gradients over the rest of its share. 0: no limit.
_C.TRAIN.MICRO_BATCH_SIZE = Option(0, roles=Role.NO_RESULT)
# Use the first N volumes of each source. 0: all.
_C.TRAIN.MAX_VOLUMES = 0
# Epochs between validations. The last epoch is always validated.
_C.TRAIN.EVAL_PERIOD = Option(1, least=1)
# Epochs between checkpoints. The last epoch is always saved.
_C.TRAIN.CHECKPOINT_PERIOD = Option(1, least=1, roles=Role.NO_RESULT)
# Also save, mid-epoch, when this many minutes have passed since the last save. 0: never.
_C.TRAIN.CHECKPOINT_MINUTES = Option(15.0, roles=Role.NO_RESULT)
# Keep this many of the newest epoch checkpoints. 0: all. The best, and the two newest of any kind, always stay.
_C.TRAIN.CHECKPOINT_KEEP = Option(0, roles=Role.NO_RESULT)
# Continue from the newest checkpoint in OUTPUT_DIR. False moves an earlier run aside and starts afresh.
_C.TRAIN.AUTO_RESUME = Option(True, roles=Role.NO_RESULT)
# Starting weights: a checkpoint, a plain state dict, or the name of one that ships. Training still begins at epoch 0.
_C.TRAIN.CHECKPOINT_FILE_PATH = Option("", roles=Role.INPUT)
# Who wrote them: recon, fastmri or direct. A peer's checkpoint also sets the architecture and the INPUT keys.
_C.TRAIN.CHECKPOINT_TYPE = Option("recon", choices=CHECKPOINT_TYPES)
# Starting weights to leave out, as modules or shell patterns such as map_net or *.head.*. They are listed.
_C.TRAIN.CHECKPOINT_SKIP = Option([], of=str)
# Text to remove from the names of the starting weights, such as `wrapped.`.
_C.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN = Option([], of=str)
# Inflate 2-D starting weights into a temporal denoiser, which at first treats each frame as they did.
_C.TRAIN.CHECKPOINT_INFLATE = False
# Weights that do not train, as modules or shell patterns. Their batch statistics stay too.
_C.TRAIN.FREEZE = Option([], of=str, roles=Role.FIXED)

_C.VAL = Section(Role.TRAINING)
# Use the first N volumes of each source. 0: all.
_C.VAL.MAX_VOLUMES = 0
# Use only N central slices of each volume and echo. The set's name then ends in _partial. 0: all.
_C.VAL.CENTRAL_SLICES = 0
# Also validate fresh weights before training. Starting weights always are, and stay the best until they are beaten.
_C.VAL.BEFORE_TRAINING = Option(False, roles=Role.NO_RESULT)
# Also report the loss, which takes a second pass. Self-supervised runs always do.
_C.VAL.LOSS = Option(False, roles=Role.NO_RESULT)
# More pictures for TensorBoard: iterates, phase, kspace, or a name in the model's Estimate.extras.
_C.VAL.IMAGES = Option([], of=str, roles=Role.NO_RESULT)
# What picks the best checkpoint: ssim, psnr, nmse, loss, a metric as in TEST.METRICS, or a head's dice, iou, auc,
# top_1, top_k, volume_auc, volume_top_1 or volume_top_k. auto is dice or auc with a head, else ssim, and loss where
# there are no targets.
_C.VAL.BEST_METRIC = Option("auto", is_name=True, roles=Role.CODE)
# max, min, or auto for the metric's own direction.
_C.VAL.BEST_DIRECTION = Option("auto", choices=("auto", "max", "min"))
_C.VAL.MASK = Section()
# Empty: MASK.TYPE.
_C.VAL.MASK.TYPE = Option("", roles=Role.MASK)
# Empty: MASK.ACCELERATIONS.
_C.VAL.MASK.ACCELERATIONS = Option([], of=float, least=1)
# Empty: what MASK gives each of these accelerations, else 0.32 / acceleration.
_C.VAL.MASK.CENTER_FRACTIONS = Option([], of=float, most=9999)

_C.TEST = Section(Role.TEST)
# Test, after any training.
_C.TEST.ENABLE = Option(True, roles=Role.NO_RESULT)
# The most slices that a process runs at once, in validation too. It does not change the scores.
_C.TEST.BATCH_SIZE = Option(1, least=1, roles=Role.NO_RESULT)
# Use the first N volumes of each source. 0: all.
_C.TEST.MAX_VOLUMES = Option(0, roles=Role.NO_RESULT)
# The weights to test. Empty: the run's best, unless the test data chose it; else its last; else the starting weights.
_C.TEST.CHECKPOINT_FILE_PATH = Option("", roles=Role.INPUT)
# Who wrote them: recon, fastmri or direct.
_C.TEST.CHECKPOINT_TYPE = Option("recon", choices=CHECKPOINT_TYPES)
# More metrics, in validation too: nmae, hfen, gradient, ssim_3d, vif, or import paths.
_C.TEST.METRICS = Option([], of=str, is_name=True, roles=Role.CODE)
# Also score within regions: `foreground`, a folder of label volumes, `file` for the labels in each data file, or a
# table of boxes like fastMRI+'s.
_C.TEST.REGIONS = Option([], of=str, spelling=split_at_commas, roles=Role.PATH)
# More to save with each reconstruction: phase, complex, mask, maps, target, zero_filled, iterates, contrast_kept,
# noise, a name in the model's Estimate.extras, or `extras` for all of those.
_C.TEST.SAVE = Option([], of=str)
# Run the model on N overlapping windows of time.
_C.TEST.NUM_ENSEMBLE_VIEWS = Option(1, least=1, keyword="windows")
# The frames that each window has beyond its own part, on either side.
_C.TEST.OVERLAP_FRAMES = Option(2, keyword="overlap_frames")
# Run the model on N overlapping strips of readout rows. It needs a line mask.
_C.TEST.NUM_SPATIAL_CROPS = Option(1, least=1, keyword="strips")
# The rows that each strip has beyond its own part, on either side.
_C.TEST.OVERLAP_ROWS = Option(32, keyword="overlap_rows")
# Average over four flips and global phases, and save their spread as `uncertainty`.
_C.TEST.AUGMENT_TEST = Option(False, keyword="augment")
# First fit the model to each volume's acquired samples by self-supervision, for at most N steps. 0: not at all.
_C.TEST.ADAPT_STEPS = Option(0, roles=Role.OF_ONE_TEST, keyword="adapt_steps")
# How pretrained and the methods without weights may drop coils and rows to save time; see docs/pipeline.md.
_C.TEST.SHORTCUTS = Option(list(SHORTCUTS), choices=SHORTCUTS, roles=Role.OF_ONE_TEST, keyword="shortcuts")
# Give `error` to a model that has no calibrated one, by reconstructing its result again under two other masks.
_C.TEST.ESTIMATE_ERROR = Option(False, roles=Role.OF_ONE_TEST, keyword="estimate_error", flags=("--error",))
# Also save `error_bound`, which is `error` times this. 0: none.
_C.TEST.ERROR_FACTOR = Option(0.0, roles=Role.OF_ONE_TEST, keyword="error_factor")
# Instead, find for each set the factor whose bound covers this share of the body's pixels in DATA.VAL. 0: do not.
_C.TEST.ERROR_COVERAGE = Option(0.0, most=0.999)
# Also map and score `contrast_kept`: the share of its contrast that a lesion 5 pixels across would keep. It takes five
# more reconstructions.
_C.TEST.CONTRAST_KEPT = Option(False, roles=Role.OF_ONE_TEST, keyword="contrast_kept")
# The same for lesions of these diameters in pixels, as `contrast_kept_N`.
_C.TEST.LESION_SIZES = Option([], of=int, least=1, most=64, roles=Role.OF_ONE_TEST, keyword="lesion_sizes")
# Also map each pixel's `noise`, `g_factor` and `snr`, by pseudo-replicas.
_C.TEST.NOISE_MAPS = Option(False, roles=Role.OF_ONE_TEST, keyword="noise")
# How many replicas those take. Each is one more reconstruction.
_C.TEST.REPLICAS = Option(16, least=2, most=9999, roles=Role.OF_ONE_TEST, keyword="replicas")
_C.TEST.MASK = Section()
# Empty: MASK.TYPE.
_C.TEST.MASK.TYPE = Option("", roles=Role.MASK)
# Empty: MASK.ACCELERATIONS.
_C.TEST.MASK.ACCELERATIONS = Option([], of=float, least=1)
# Empty: what MASK gives each of these accelerations, else 0.32 / acceleration.
_C.TEST.MASK.CENTER_FRACTIONS = Option([], of=float, most=9999)

# Each value below adds a set of its own, for each source and acceleration.
_C.TEST.ROBUSTNESS = Section()
# Further kinds of mask, as in MASK.TYPE.
_C.TEST.ROBUSTNESS.MASK_TYPES = Option([], of=str, roles=Role.MASK)
# Move the lines outside the centre by N.
_C.TEST.ROBUSTNESS.MASK_SHIFTS = Option([], of=int, least=-9999, most=9999)
# Add noise to each coil, with a standard deviation of this share of the middle slice's brightness.
_C.TEST.ROBUSTNESS.NOISE = Option([], of=float, most=100)
# Move the body during the scan, by up to N pixels and degrees.
_C.TEST.ROBUSTNESS.MOTION = Option([], of=float, most=45)
# Keep only N of the coils.
_C.TEST.ROBUSTNESS.COILS = Option([], of=int, least=1)

_C.DATA_LOADER = Section(Role.NO_RESULT)
# Processes that read ahead, for each training process. 0: read in the training process itself.
_C.DATA_LOADER.NUM_WORKERS = 2

_C.TENSORBOARD = Section(Role.NO_RESULT)
# Write curves and pictures to OUTPUT_DIR/tensorboard.
_C.TENSORBOARD.ENABLE = True

_C.WANDB = Section(Role.NO_RESULT)
# Send the curves and the config, less its paths, to Weights & Biases. It needs the extra `wandb`.
_C.WANDB.ENABLE = False
# The project that the run belongs to.
_C.WANDB.PROJECT = "recon"
# online, or offline to keep the run in OUTPUT_DIR/wandb for `wandb sync`.
_C.WANDB.MODE = Option("online", choices=("online", "offline"))

_C.DDP = Section(Role.NO_RESULT)
# The size of the buckets in which gradients are exchanged.
_C.DDP.BUCKET_MB = Option(25, least=1)
# How long a rank waits for the others. They evaluate on their own, and meet only at the end of a set.
_C.DDP.TIMEOUT_MINUTES = Option(120.0, least=1e-6)

_C.CUDNN = Section(Role.NO_RESULT)
# Time the convolution algorithms for each new shape. It pays where the shapes are few.
_C.CUDNN.BENCHMARK = False
# Use only deterministic convolutions.
_C.CUDNN.DETERMINISTIC = False

OPTIONS = _C.options()
DEFAULTS = _C.defaults()
READ_OPTIONS = {option.reads: option for option in OPTIONS.values() if option.reads}
PIPELINE_OPTIONS = {option.keyword: option for option in OPTIONS.values() if option.keyword}


@cache
def has_role(key: str, role: Role) -> bool:
    """A key that is not declared, as a model's own option is not, has the roles of its section."""
    return bool(_C.roles_of(key) & role)


def keys_with(role: Role) -> list[str]:
    return [key for key in OPTIONS if has_role(key, role)]


@cache
def text_of(key: str) -> str:
    """The comment above a key or a section."""
    found = re.search(rf"((?:^# .*\n)*)^_C\.{re.escape(key)} = ", Path(__file__).read_text("utf-8"), re.MULTILINE)
    return " ".join(line[2:] for line in found[1].splitlines()) if found else ""
