# The recipe of `pretrained_series`. It goes on from the result of pretrained_stage_2.yaml, which ships as
# `pretrained_v2`. It needs no data, and fits one CPU core.
OUTPUT_DIR: output/pretrained_series
LOG_PERIOD: 50
LOG_MODEL_INFO: False
SIMULATED:
  KIND: series
  VOLUMES: [2300, 12, 12]
  SLICES: 1
  FRAMES: 18
  SIZES: [64, 96, 128, 80, 112]
  MAX_ROWS: 12
  COILS: [6, 4, 8, 5, 6, 8, 4, 2, 6, 10, 5, 8, 1]
MODEL:
  MODEL_NAME: series_net
LOSS:
  NAMES: [log_l2, ssim]
  WEIGHTS: [1, 0.5]
TRAIN:
  BATCH_SIZE: 1
  CHECKPOINT_FILE_PATH: pretrained_v2
  CHECKPOINT_SKIP: [neighbours, links, blend, finish, absorbed]
  CHECKPOINT_MINUTES: 5
SOLVER:
  OPTIMIZING_METHOD: muon
  MAX_EPOCH: 1
  BASE_LR: 0.002
  WARMUP_STEPS: 30
  CLIP_GRAD_L2NORM: 1.0
  EMA_DECAY: 0.99
DATA_LOADER:
  NUM_WORKERS: 0
