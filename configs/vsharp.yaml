# The paper's setting for the prostate. Its batch of 2 is for each GPU, of which 4 are assumed.
_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: vsharp
  MAP_NET:
    CHANNELS: 16
INPUT:
  SCALING_QUANTILE: 0.995
LOSS:
  NAMES: [l1, ssim, hfen_l1, hfen_l2, kspace_nmae, kspace_nmse]
AUG: {ENABLE: True, TRANSFORMS: [flip], PROBABILITY: 1, SCHEDULE: constant}
TRAIN:
  BATCH_SIZE: 8
SOLVER:
  BASE_LR: 2e-3
  WARMUP_STEPS: 1000
  STEP_SIZE: 30000
  MAX_STEPS: 120000
