# What DIRECT's recipes share. Its batch of 4 is for each GPU, and the one recipe that counts them has 4 GPUs.
MODEL:
  MAP_NET:
    ENABLE: True
INPUT:
  SCALING: kspace
LOSS:
  NAMES: [l1, ssim]
TRAIN:
  BATCH_SIZE: 16
  MICRO_BATCH_SIZE: 1
SOLVER:
  OPTIMIZING_METHOD: adam
  BASE_LR: 5e-4
  WARMUP_STEPS: 1000
  LR_POLICY: step
  STEP_UNIT: steps
  STEP_SIZE: 50000
  GAMMA: 0.2
  MAX_STEPS: 200000
