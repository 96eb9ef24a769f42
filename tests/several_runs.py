"""Makes the runs of a JSON list in one launch, which spares each the start of its processes."""

import json
import sys

from recon import cli, distributed
from recon.hardware import devices

if __name__ == "__main__":
    lines = json.loads(sys.argv[1])
    with distributed.process_group(devices.pick(cli.load_config(lines[0]).DEVICE)):
        for words in lines:
            cli.main(words)
