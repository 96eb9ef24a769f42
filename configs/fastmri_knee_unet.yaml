_BASE_: [fastmri_knee.yaml, unet.yaml]
OUTPUT_DIR: output/fastmri_knee_unet
