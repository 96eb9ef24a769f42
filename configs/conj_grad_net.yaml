_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: conj_grad_net
SOLVER:
  BASE_LR: 1e-3
