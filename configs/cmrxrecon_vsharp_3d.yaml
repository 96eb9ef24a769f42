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
# Its batch on 4 GPUs is 4. Here that is doubled, and its counts of steps are halved.
SOLVER: {BASE_LR: 3e-3, WARMUP_STEPS: 1000, STEP_SIZE: 25000, GAMMA: 0.9, MAX_STEPS: 300000}
