_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: conj_grad_net
TRAIN:
  BATCH_SIZE: 8  # 2 for each GPU
SOLVER:
  BASE_LR: 1e-3
