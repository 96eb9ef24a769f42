"""What a job runs on: `devices` is the CPU or an accelerator, and `network` the way to the other nodes."""
