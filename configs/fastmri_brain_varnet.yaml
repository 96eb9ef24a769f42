_BASE_: [fastmri_brain.yaml, varnet.yaml]
OUTPUT_DIR: output/fastmri_brain_varnet
