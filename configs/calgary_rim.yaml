_BASE_: [calgary.yaml, direct_recipe.yaml]
OUTPUT_DIR: output/calgary_rim
DATA:
  TRAIN_SKIP_SLICES: 50
MODEL:
  MODEL_NAME: rim
  ARGS: {steps: 16, hidden_channels: 128}
