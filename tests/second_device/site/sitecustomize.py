"""Python imports this at its start, where the folder is in PYTHONPATH."""

import second_device

second_device.install()
