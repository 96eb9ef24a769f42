# A small RIM on simulated data, sized for two CPU cores. It needs no download.
OUTPUT_DIR: output/demo
LOG_PERIOD: 25
DATA:
  TRAIN: simulated
  TRAIN_STRIP_ROWS: 12
SIMULATED:
  VOLUMES: [400, 4, 4]
  SLICES: 2
  SIZES: [96]
  COILS: [8]
MASK:
  TYPE: equispaced_fraction
  ACCELERATIONS: [4]
MODEL:
  MODEL_NAME: rim
  ARGS:  # in so short a run, more steps pay better than a deeper cell
    steps: 10
    hidden_channels: 16
    layers: 1
TRAIN:
  BATCH_SIZE: 8
SOLVER:
  MAX_EPOCH: 4
  BASE_LR: 0.01
  WARMUP_EPOCHS: 0.5
  CLIP_GRAD_L2NORM: 1.0
DATA_LOADER:
  NUM_WORKERS: 0  # both cores are training
