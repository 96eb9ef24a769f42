# The paper's setting for the prostate. Its batch is 2, so its counts of steps are quartered.
_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: vsharp
  MAP_NET:
    CHANNELS: 16
INPUT:
  SCALING_QUANTILE: 0.995
LOSS:
  NAMES: [l1, ssim, hfen_l1, hfen_l2, kspace_nmae, kspace_nmse]
SOLVER:
  BASE_LR: 2e-3
  WARMUP_STEPS: 250
  STEP_SIZE: 7500
  MAX_STEPS: 30000
