_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: recurrent_varnet
SOLVER:
  STEP_SIZE: 20000
