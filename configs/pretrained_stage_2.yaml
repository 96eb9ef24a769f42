# The recipe of `pretrained_v2`. It goes on from the result of pretrained.yaml, which ships as
# `pretrained_v1`. It needs no data, and fits one CPU core.
OUTPUT_DIR: output/pretrained_stage_2
LOG_PERIOD: 50
PRECISION: bf16
SIMULATED:
  KIND: scanner
  VOLUMES: [11200, 100, 100]
  SLICES: 1
  SIZES: [64, 96, 128, 160, 216, 81, 112, 128, 256]
  MAX_ROWS: 40
  COILS: [8, 6, 12, 4, 8, 1, 10, 7, 5, 16, 8, 2, 6, 8, 12, 4, 8, 1, 14]
MODEL:
  MODEL_NAME: espirit_net_2
LOSS:
  NAMES: [log_l2, ssim]
  WEIGHTS: [0.5, 1]
TRAIN:
  BATCH_SIZE: 4
  CHECKPOINT_FILE_PATH: pretrained_v1
  CHECKPOINT_SKIP: [proposer.bottom, hints, absorbed, error]
  CHECKPOINT_MINUTES: 10
SOLVER:
  OPTIMIZING_METHOD: muon
  MAX_EPOCH: 1
  BASE_LR: 0.003
  WARMUP_STEPS: 60
  CLIP_GRAD_L2NORM: 1.0
  EMA_DECAY: 0.99
DATA_LOADER:
  NUM_WORKERS: 0
