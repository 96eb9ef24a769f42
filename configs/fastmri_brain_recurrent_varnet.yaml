_BASE_: [fastmri_brain.yaml, recurrent_varnet.yaml]
OUTPUT_DIR: output/fastmri_brain_recurrent_varnet
MODEL:
  ARGS: {hidden_channels: 96, layers: 3}
