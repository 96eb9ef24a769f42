"""Times a training step three ways: as it is, with the channels first, and compiled. Each has a process of its own."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import speed
import torch
from torch import nn

from recon.builders.components import build_model, build_solver
from recon.config.node import config_from, resolve_model
from recon.models.base import pipeline_of

# The compiler's time grows with the cascades, which are all alike. So VarNet has a third of its twelve.
MODELS = {
    "RIM": ["MODEL.MODEL_NAME", "rim"],
    "VarNet of 4 cascades": ["MODEL.MODEL_NAME", "varnet", "MODEL.ARGS.cascades", "4"],
}
WAYS = ("as it is", "channels first", "compiled")

_way = {}  # in each way's own process


def put_channels_first(model):
    model.to(memory_format=torch.contiguous_format)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


def start(name, way, shape, device):
    """Sets the step up and takes it twice. Returns the first loss, and the seconds of both steps."""
    torch.manual_seed(0)
    cfg = resolve_model(config_from([], [*MODELS[name], "MODEL.COMPILE", str(way == "compiled")]))
    model = build_model(cfg).to(device)
    if way == "channels first":
        put_channels_first(model)
    solver = build_solver(cfg, model, pipeline_of(model).for_training(), device)
    _way["step"] = partial(speed.step, solver, speed.sample_of(*speed.scan(*shape, device)))
    began = time.perf_counter()
    first_loss = _way["step"]().item()
    _way["step"]()
    return first_loss, time.perf_counter() - began


def seconds(device):
    return speed.seconds(device, _way["step"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shape", type=int, nargs=3, default=(16, 320, 320), metavar=("COILS", "ROWS", "COLUMNS"))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    device = torch.device(args.device)
    print(f"{device}, torch {torch.__version__}, a slice of {args.shape}\n")
    print("| Training step | Seconds | Speed-up | Seconds of the first two steps | Error of the first loss |")
    print("|---" * 5 + "|")
    with ExitStack() as stack:
        pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
        pools = {(name, way): stack.enter_context(pool()) for name in MODELS for way in WAYS}
        starting = {case: pools[case].submit(start, *case, args.shape, device) for case in pools}
        starts = {case: future.result() for case, future in starting.items()}
        rounds = [{case: pools[case].submit(seconds, device).result() for case in pools} for _ in range(args.rounds)]
    best = {case: min(times[case] for times in rounds) for case in pools}
    for (name, way), (loss, warm_up) in starts.items():
        plain = name, WAYS[0]
        speed_up, error = best[plain] / best[name, way], abs(loss / starts[plain][0] - 1)
        print(f"| {name}, {way} | {best[name, way]:.3g} | {speed_up:.2f}× | {warm_up:.0f} | {error:.0e} |")


if __name__ == "__main__":
    main()
