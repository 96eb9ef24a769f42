#!/usr/bin/env python3
"""Serve a model over MRD: python tools/serve.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
