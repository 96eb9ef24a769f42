_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: iter_dual_net
