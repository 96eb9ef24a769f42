# The RIM at the size that DIRECT uses for fastMRI, with learned coil maps and without readout oversampling.
MODEL:
  MODEL_NAME: rim
  ARGS:
    steps: 8
    hidden_channels: 64
  MAP_NET:
    ENABLE: True
INPUT:
  REMOVE_OVERSAMPLING: True
LOSS:
  NAMES: [l1, ssim]
TRAIN:
  BATCH_SIZE: 8
  MICRO_BATCH_SIZE: 1
SOLVER:
  OPTIMIZING_METHOD: adam
  BASE_LR: 5e-4
  WARMUP_EPOCHS: 0.25
  LR_POLICY: multistep
  STEPS: [12, 24]
  GAMMA: 0.2
  MAX_EPOCH: 30
