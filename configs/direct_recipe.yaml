# What DIRECT's recipes share. Its batch of 4 is doubled here, and its counts of steps are halved.
MODEL:
  MAP_NET:
    ENABLE: True
INPUT:
  SCALING: kspace
LOSS:
  NAMES: [l1, ssim]
TRAIN:
  BATCH_SIZE: 8
  MICRO_BATCH_SIZE: 1
SOLVER:
  OPTIMIZING_METHOD: adam
  BASE_LR: 5e-4
  WARMUP_STEPS: 500
  LR_POLICY: step
  STEP_UNIT: steps
  STEP_SIZE: 25000
  GAMMA: 0.2
  MAX_STEPS: 100000
