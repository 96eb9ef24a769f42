"""What `recon report` makes of finished runs.

`runs` reads their folders and groups their seeds. `comparison` summarises and tests their scores, with `statistics`.
`tables` words the results, and `markup` writes them as Markdown, LaTeX and HTML. `images` reads the slices that
`figure` draws, `curves` draws the training, and `page` puts all of it together.
"""
