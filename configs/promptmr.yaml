# The paper's setting for the knee, but for its batch of 2.
MODEL:
  MODEL_NAME: promptmr
  ARGS: {adjacent: 3, attention: False}
LOSS:
  NAMES: [ssim]
DATA:
  TRAIN_CROP_SIZE: [384, 384]
TRAIN:
  BATCH_SIZE: 8
  MICRO_BATCH_SIZE: 1
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 1e-4
  WEIGHT_DECAY: 0.01
  LR_POLICY: step
  STEP_SIZE: 35
  CLIP_GRAD_L2NORM: 0.01
  MAX_EPOCH: 45
