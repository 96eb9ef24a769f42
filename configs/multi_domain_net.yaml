_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: multi_domain_net
  ARGS:
    dropout: 0.05
  MAP_NET:
    CHANNELS: 16
