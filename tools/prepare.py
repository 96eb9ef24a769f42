#!/usr/bin/env python3
"""Simulate or rewrite a data set: python tools/prepare.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["prepare", *sys.argv[1:]])
