"""Counts the kernels, the waits and the bytes of one training step, on the second device, beside the peers'.

None of the counts but the bytes depends on the size of the slice, so by default it is small.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import oracles
import speed
import torch

import recon
from recon.builders.components import build_model, build_solver
from recon.config.node import config_from, resolve_model
from recon.models.base import pipeline_of

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import second_device  # noqa: E402
from second_device.counting import counting  # noqa: E402


def of_config(words, shape, device):
    cfg = resolve_model(config_from([], words))
    model = build_model(cfg).to(device)
    solver = build_solver(cfg, model, pipeline_of(model).for_training(), device)
    return partial(speed.step, solver, speed.sample_of(*speed.scan(*shape, device)))


def fastmris_varnet(shape, device):
    from fastmri import SSIMLoss
    from fastmri.models import VarNet

    varnet, loss_of, (kspace, target, mask, _) = VarNet().to(device), SSIMLoss().to(device), speed.scan(*shape, device)
    optimizer = torch.optim.Adam(varnet.parameters())

    def work():
        image = varnet(oracles.pairs(kspace * mask), oracles.five_axes(mask))
        loss = loss_of(image[:, None], target[:, None], target.max()[None])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return work


def rim(is_ours, shape, device):
    with tempfile.TemporaryDirectory() as folder:
        return speed.rim_training(is_ours, device, Path(folder, "weights.pt"), shape=shape)


CASES = {
    "RIM": partial(rim, True),
    "DIRECT's RIM": partial(rim, False),
    "VarNet": partial(of_config, ["MODEL.MODEL_NAME", "varnet", "LOSS.NAMES", "ssim"]),
    "fastMRI's VarNet": fastmris_varnet,
    "`pretrained`": partial(of_config, ["MODEL.MODEL_NAME", "pretrained"]),
}


def costs_of(case, shape):
    """Those of the second step, for the first one sets the optimiser up."""
    second_device.install()
    work = CASES[case](shape, torch.device("gpu", 0))
    work()
    with counting() as costs:
        work()
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(15, 96, 96), metavar=("COILS", "ROWS", "COLUMNS"))
    parser.add_argument("--details", action="store_true", help="name the kernels, and the line of each wait")
    args = parser.parse_args()
    print(f"recon {recon.__version__}, torch {torch.__version__}, a slice of {args.shape}\n")
    print("| One training step | Kernels | Waits | GB moved | Convolutions that convert their input |")
    print("|---" * 5 + "|")
    for case in CASES:
        costs = costs_of(case, args.shape)
        counts = f"{costs.kernels.total():,} | {costs.waits.total()} | {costs.bytes / 1e9:.1f} | {costs.conversions}"
        print(f"| {case} | {counts} |", flush=True)
        if args.details:
            print(dict(costs.kernels.most_common()), dict(costs.waits), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
