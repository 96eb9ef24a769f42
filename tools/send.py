#!/usr/bin/env python3
"""Send a raw file to an MRD server: python tools/send.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["send", *sys.argv[1:]])
