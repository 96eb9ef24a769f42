_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: kikinet
