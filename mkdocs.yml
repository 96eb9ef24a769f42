site_name: recon
site_description: Deep reconstruction of accelerated multi-coil MRI, in PyTorch
copyright: For research, not for clinical use.
site_dir: output/site
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/site.py]
extra_css: [site.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  absolute_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
nav:
  - Start:
      - Overview: index.md
      - INSTALL.md
      - own-data.md
      - choosing.md
      - tutorial.md
      - Examples:
          - examples/README.md
          - examples/scanner_file.md
          - examples/training.md
          - examples/without_targets.md
          - examples/own_network.md
          - examples/cine.md
          - examples/t2star.md
          - examples/volume.md
          - examples/trust.md
          - examples/common.md
  - How to:
      - trust.md
      - non-cartesian.md
      - series.md
      - maps.md
      - volumes.md
      - training.md
      - evaluation.md
      - paper.md
      - published.md
      - tasks.md
      - extending.md
      - serving.md
  - Reference:
      - glossary.md
      - models.md
      - pretrained.md
      - masks.md
      - data.md
      - formats.md
      - outputs.md
      - warnings.md
      - pipeline.md
      - config.md
      - config-reference.md
      - api.md
      - CHANGELOG.md
  - Why:
      - provenance.md
      - guarantees.md
      - benchmarks.md
      - architecture.md
      - DEVELOPERS.md
