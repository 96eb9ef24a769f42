# vSHARP on undersampled DATA.TRAIN, helped by fully sampled DATA.TRAIN_SUPERVISED (Yiasemis et al., 2023).
_BASE_: vsharp.yaml
DATA:
  TRAIN_SUPERVISED: [data/fastmri/brain/multicoil_train, data/fastmri/knee/multicoil_train]
MASK:
  ACCELERATIONS: [4, 8, 16]
  CENTER_FRACTIONS: [0.08, 0.04, 0.02]
LOSS:
  NAMES: &terms [l1, ssim, hfen_l1, hfen_l2, kspace_nmae, kspace_nmse]
  WEIGHTS: &weights [2, 2, 1, 1, 2, 2]
  KSPACE_ITERATES: True
SSDU:
  ENABLE: True
  RATIOS: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
  NARROWNESS: 3.5
  LOSS_NAMES: *terms
  LOSS_WEIGHTS: *weights
SOLVER: {BASE_LR: 3e-3, WARMUP_STEPS: 3000, STEP_SIZE: 150000, GAMMA: 0.8, MAX_STEPS: 600000}
