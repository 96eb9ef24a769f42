# The paper's setting for the heart, but for its batch of 2.
_BASE_: promptmr.yaml
MODEL:
  ARGS: {adjacent: 5, attention: True}
DATA:
  TRAIN_CROP_SIZE: []
SOLVER: {BASE_LR: 2e-4, STEP_SIZE: 11, MAX_EPOCH: 12}
