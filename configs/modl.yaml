# The paper first trains with MODEL.ARGS.steps 1, and starts from those weights with TRAIN.CHECKPOINT_FILE_PATH.
MODEL:
  MODEL_NAME: modl
LOSS:
  NAMES: [l2]
TRAIN:
  BATCH_SIZE: 8
SOLVER:
  BASE_LR: 1e-3
  LR_POLICY: constant
  CLIP_GRAD_VAL: 1.0
  MAX_EPOCH: 50
