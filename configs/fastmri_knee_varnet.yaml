_BASE_: [fastmri_knee.yaml, varnet.yaml]
OUTPUT_DIR: output/fastmri_knee_varnet
