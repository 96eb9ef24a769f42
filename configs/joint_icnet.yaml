_BASE_: direct_recipe.yaml
MODEL:
  MODEL_NAME: joint_icnet
  ARGS: {steps: 2, denoiser: norm_unet, channels: 4, kspace_channels: 4, map_channels: 2}
  MAP_NET:
    ENABLE: False  # it refines the maps itself
