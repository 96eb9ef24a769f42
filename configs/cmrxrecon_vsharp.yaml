_BASE_: [cmrxrecon.yaml, vsharp.yaml]
OUTPUT_DIR: output/cmrxrecon_vsharp
MODEL:
  ARGS: {steps: 16, data_steps: 14}
  MAP_NET:
    CHANNELS: 32
INPUT:
  SCALING_QUANTILE: 0.99
DATA:
  TRAIN_FRAMES: 1
  TRAIN_WHOLE_IMAGE: True
LOSS:
  NAMES: [l1, ssim, hfen_l1, kspace_nmae]
  WEIGHTS: [1, 1, 1, 3]
SOLVER: {BASE_LR: 5e-3, WARMUP_STEPS: 2000, STEP_SIZE: 75000, GAMMA: 0.8, MAX_STEPS: 600000}
