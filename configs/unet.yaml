# fastMRI's image U-Net baseline and its solver (Zbontar et al., 2018).
MODEL:
  MODEL_NAME: unet
  ARGS:
    channels: 32  # the released weights have 256
    pools: 4
LOSS:
  NAMES: [l1]
TRAIN:
  BATCH_SIZE: 32
SOLVER:
  OPTIMIZING_METHOD: rmsprop
  BASE_LR: 1e-3
  LR_POLICY: step
  STEP_SIZE: 40
  GAMMA: 0.1
  MAX_EPOCH: 50
