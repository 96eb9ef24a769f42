_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: var_split_net
