# A small MoDL with a 3-D U-Net, on slabs of simulated 3-D scans. It needs no data, and suits two CPU processes.
OUTPUT_DIR: output/volume_modl
SIMULATED:
  KIND: volume
  VOLUMES: [32, 2, 4]
  SLICES: 24
  SIZES: [32]
  COILS: [4]
MASK:
  TYPE: poisson
  ACCELERATIONS: [6]
  CENTER_FRACTIONS: [0.06]
INPUT:
  JOINT: slices  # A 3-D denoiser gets slabs unasked. With this, a 2-D one gets the same, to compare the two.
  SLAB_PLANES: 8
MODEL:
  MODEL_NAME: modl
  ARGS: {steps: 3, cg_steps: 3, denoiser: temporal_norm_unet, channels: 8, depth: 2}
TRAIN:
  BATCH_SIZE: 8
  EVAL_PERIOD: 5
SOLVER:
  MAX_EPOCH: 5
  BASE_LR: 0.005
DATA_LOADER:
  NUM_WORKERS: 0
