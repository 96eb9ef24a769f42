"""Trains DIRECT's RIM on whole slices for a fixed time, and prints its validation PSNR as JSON lines.

This is the peer's side of time_to_quality.py. Validation is off the clock.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import oracles
import torch

from recon.files.sources import find_files
from recon.formats.opening import open_volume
from recon.masks.masking import Masking, evaluation_seed
from recon.metrics.quality import score_volume
from recon.physics.cropping import centre, cut

MASKING = Masking("equispaced_fraction", ((4, 0.08),))
STEPS, HIDDEN_CHANNELS = 8, 16
VALIDATE_AT = (0.25, 0.5, 0.8, 0.9, 1.0)
WARMUP_STEPS, DECAY_AT, DECAY = 100, 0.8, 0.2  # DIRECT's recipe, with its one decay moved inside the budget


def run(rim, volume, index, seed, device):
    data = volume.read(index)
    kspace, target = torch.from_numpy(data.kspace)[None, :, 0].to(device), torch.from_numpy(data.target).to(device)
    mask, calibration = (torch.from_numpy(m).to(device) for m in MASKING.draw(seed, volume.shape[-2:]))
    iterates, scale = oracles.direct_reconstruct(rim, kspace, mask, calibration)
    return [cut(x, centre(volume.shape, volume.crop)) for x in iterates], scale, target


@torch.no_grad()
def validate(rim, volumes, device):
    rim.eval()
    scores = []
    for volume in volumes:
        results = [run(rim, volume, index, evaluation_seed(volume.name), device) for index in range(volume.slices)]
        image = torch.cat([iterates[-1] * scale for iterates, scale, _ in results])
        scores.append(score_volume(image, torch.cat([target for *_, target in results]))["psnr"])
    rim.train()
    return float(np.mean(scores))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.txt and val.txt")
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    train, val = (
        [open_volume(path, name) for name, path in find_files(str(args.data / split), (".h5",)).items()]
        for split in ("train.txt", "val.txt")
    )
    slices = [(volume, index) for volume in train for index in range(volume.slices)]
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    rim = oracles.direct_rim(STEPS, HIDDEN_CHANNELS).to(args.device)
    optimizer = torch.optim.Adam(rim.parameters())
    step, clock, order = 0, 0.0, []
    for share in VALIDATE_AT:
        while clock < share * args.seconds:
            start = time.perf_counter()
            order = order or list(rng.permutation(len(slices)))
            step += 1
            decay = DECAY if clock > DECAY_AT * args.seconds else 1
            optimizer.param_groups[0]["lr"] = args.lr * min(step / WARMUP_STEPS, 1) * decay
            iterates, scale, target = run(rim, *slices[order.pop()], step, args.device)
            optimizer.zero_grad()
            loss = oracles.direct_loss(iterates, target / scale)
            loss.backward()
            optimizer.step()
            loss.item()  # waits for the device
            clock += time.perf_counter() - start
        print(json.dumps({"seconds": clock, "step": step, "psnr": validate(rim, val, args.device)}), flush=True)


if __name__ == "__main__":
    main()
