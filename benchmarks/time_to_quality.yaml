# Our side of time_to_quality.py: the RIM, masks, scaling and loss of train_direct.py, trained on strips.
DATA:
  TRAIN_STRIP_ROWS: 40
MASK:
  TYPE: equispaced_fraction
  ACCELERATIONS: [4]
MODEL:
  ARGS: {steps: 8, hidden_channels: 16}
INPUT:
  REMOVE_OVERSAMPLING: True
  SCALING: kspace
LOSS:
  WEIGHTS: [1, 1]
TRAIN:
  BATCH_SIZE: 1
  EVAL_PERIOD: 1000
SOLVER:
  MAX_EPOCH: 2
  BASE_LR: 0.0025
  WARMUP_EPOCHS: 0.1
  CLIP_GRAD_L2NORM: 1.0
TEST:
  ENABLE: False
LOG_PERIOD: 100
DATA_LOADER:
  NUM_WORKERS: 0
