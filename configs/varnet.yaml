# The end-to-end VarNet and its solver (Sriram et al., 2020).
MODEL:
  MODEL_NAME: varnet
  ARGS:
    cascades: 12
    channels: 18
LOSS:
  NAMES: [ssim]
TRAIN:
  BATCH_SIZE: 32
  MICRO_BATCH_SIZE: 1
SOLVER:
  OPTIMIZING_METHOD: adam
  BASE_LR: 3e-4
  LR_POLICY: step
  STEP_SIZE: 40
  GAMMA: 0.1
  MAX_EPOCH: 50
