"""What a default cannot show: the type of a list's items, the choices and the range. All go by a key's last part."""

from recon.augment import TRANSFORMS
from recon.metrics import EXTRA_METRICS

ITEM_TYPES = {
    "TRAIN_CROP_SIZE": int,
    "ACCELERATIONS": float,
    "CENTER_FRACTIONS": float,
    "WEIGHTS": float,
    "LOSS_WEIGHTS": float,
    "STEPS": float,
    "ITERATE_WEIGHTS": float,
    "CROP": int,
    **dict.fromkeys(("PATH_HANDLERS", "TRAIN_SUPERVISED", "FREEZE", "IMAGES", "METRICS"), str),
    **dict.fromkeys(("CHECKPOINT_SKIP", "CHECKPOINT_CLEAR_NAME_PATTERN"), str),
}
CHOICES = {
    "DEVICE": ("auto", "cpu", "cuda"),
    "PRECISION": ("fp32", "bf16", "fp16"),
    "CONTENT": ("auto", "kspace", "images"),
    "KIND": ("head", "cine", "varied"),
    "SCALING": ("image", "kspace", "none"),
    "CALIBRATION": ("widest", "fastmri"),
    "ITERATES": ("model", "all", "last", "ramp"),
    "DIST_BACKEND": ("auto", "nccl", "gloo"),
    "NORM_TYPE": ("batchnorm", "sub_batchnorm", "sync_batchnorm"),
    "TRANSFORMS": tuple(TRANSFORMS),
    "SCHEDULE": ("exponential", "linear", "constant"),
    "METRICS": tuple(EXTRA_METRICS),
    "BEST_METRIC": ("auto", "ssim", "psnr", "nmse", "loss", *EXTRA_METRICS),
    "BEST_DIRECTION": ("auto", "max", "min"),
    "ENSEMBLE_METHOD": ("sum", "max"),
    "STEP_UNIT": ("epochs", "steps"),
    "MODE": ("online", "offline"),
    "OPTIMIZING_METHOD": ("adam", "adamw", "radam", "nadam", "adamax", "adagrad", "rmsprop", "sgd", "muon"),
    "LR_POLICY": ("cosine", "step", "multistep", "constant"),
    "CHECKPOINT_TYPE": ("recon", "fastmri", "direct"),
}
_COUNTS = "LOG_PERIOD BATCH_SIZE EVAL_PERIOD CHECKPOINT_PERIOD MAX_EPOCH TRAIN_CROP_SIZE CHANNELS POOLS ACCELERATIONS"
_COUNTS += " CROP NUM_SPLITS NUM_BATCHES_PRECISE CYCLES NUM_ENSEMBLE_VIEWS NUM_SPATIAL_CROPS BUCKET_MB"
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_COUNTS.split(), (1, float("inf"))),
    "RNG_SEED": (-1, 2**63 - 1),
    "VOLUMES": (1, 10**6),
    "SLICES": (1, 2**14),
    "FRAMES": (1, 256),
    "SIZES": (8, 1024),
    "COILS": (1, 128),
    "CENTER_FRACTIONS": (0, 1),
    "SCALING_QUANTILE": (0.5, 1),
    **dict.fromkeys(("STEP_SIZE", "TIMEOUT_MINUTES"), (1e-6, 1e9)),
    **dict.fromkeys(("PROBABILITY", "DELAY", "WARMUP_FRACTION", "FINAL_FRACTION", "EMA_DECAY"), (0, 1)),
    **dict.fromkeys(("LONG_CYCLE_ROWS", "LONG_CYCLE_FRAMES", "SHORT_CYCLE_FACTORS"), (0.01, 1)),
    "RATIOS": (0.01, 0.95),
}
