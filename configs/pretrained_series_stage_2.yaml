# The second stage of `pretrained_series`. It trains the expected error alone, on whole images, for what was learnt on
# bands of a few rows is too cautious there.
OUTPUT_DIR: output/pretrained_series_stage_2
RNG_SEED: 1
LOG_PERIOD: 50
LOG_MODEL_INFO: False
SIMULATED:
  KIND: series
  VOLUMES: [500, 12, 12]
  SLICES: 1
  FRAMES: 12
  SIZES: [64, 96, 80, 72]
  COILS: [6, 4, 8, 5, 6, 8, 4, 2, 6, 10, 5, 8, 1]
MODEL:
  MODEL_NAME: series_net
TRAIN:
  BATCH_SIZE: 1
  CHECKPOINT_FILE_PATH: pretrained_series
  FREEZE: [proposer, hints, neighbours, links, blend]
  CHECKPOINT_MINUTES: 5
SOLVER:
  OPTIMIZING_METHOD: muon
  MAX_EPOCH: 1
  BASE_LR: 0.001
  WARMUP_STEPS: 20
  CLIP_GRAD_L2NORM: 1.0
  EMA_DECAY: 0.99
DATA_LOADER:
  NUM_WORKERS: 0
