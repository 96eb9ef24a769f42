_BASE_: [cmrxrecon_vsharp.yaml]
OUTPUT_DIR: output/cmrxrecon_vsharp_3d
MODEL:
  ARGS: {steps: 10, data_steps: 8, denoiser: unet_3d}
  LOW_MEMORY: True
DATA:
  TRAIN_FRAMES: 0
LOSS:
  NAMES: [l1, ssim, ssim_3d, hfen_l1, kspace_nmae]
  WEIGHTS: [1, 1, 1, 1, 3]
SOLVER: {BASE_LR: 3e-3, WARMUP_STEPS: 250, STEP_SIZE: 6250, GAMMA: 0.9, MAX_STEPS: 75000}
