_BASE_: [fastmri_brain.yaml, rim.yaml]
OUTPUT_DIR: output/fastmri_brain_rim
