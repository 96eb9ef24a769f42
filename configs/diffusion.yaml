# A small diffusion prior. It learns from fully sampled images, and first meets a mask in validation; see docs/models.md.
OUTPUT_DIR: output/diffusion
LOG_PERIOD: 100
SIMULATED:
  VOLUMES: [1000, 12, 8]  # Fewer for validation would calibrate the error by chance.
  SLICES: 2
  SIZES: [64]
MASK:
  ACCELERATIONS: [1]
  CENTER_FRACTIONS: [8]  # The coil maps come from so many lines, as they will in a test.
VAL:
  MASK:
    TYPE: gaussian_1d
    ACCELERATIONS: [4]
    CENTER_FRACTIONS: [8]
TEST:
  MASK:
    TYPE: equispaced_fraction
    ACCELERATIONS: [4]
    CENTER_FRACTIONS: [8]
MODEL:
  MODEL_NAME: diffusion
  ARGS:
    channels: 16
    depth: 2
TRAIN:
  EVAL_PERIOD: 6  # Sampling takes long.
SOLVER:
  MAX_EPOCH: 6
  OPTIMIZING_METHOD: muon
  BASE_LR: 0.01
  WARMUP_FRACTION: 0.05
  CLIP_GRAD_L2NORM: 1.0
DATA_LOADER:
  NUM_WORKERS: 0
