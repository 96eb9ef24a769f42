"""Makes the runs of a JSON list in one launch, which spares each the start of its processes."""

import json
import sys

import torch.distributed

from recon import cli

if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    for words in json.loads(sys.argv[1]):
        cli.main(words)
    torch.distributed.destroy_process_group()
