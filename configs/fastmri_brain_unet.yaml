_BASE_: [fastmri_brain.yaml, unet.yaml]
OUTPUT_DIR: output/fastmri_brain_unet
