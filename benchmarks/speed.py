"""Times recon and a peer in turn: the same input, weights, threads and environment, each in a process of its own."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import oracles
import torch

import recon
from recon.builders.components import build_solver
from recon.coils.maps import normalise
from recon.hardware.devices import peak_memory_mib
from recon.masks.masking import Masking
from recon.meters import count_flops
from recon.models.base import pipeline_of
from recon.models.blocks.execution import save_memory
from recon.simulation.phantom import Canvas, head
from recon.simulation.volumes import acquire
from recon.structures import Sample

# Each case takes (is_ours, device, a scratch file) and returns the work, which returns what the two must agree on.


def scan(coils, rows, columns, device, lines=True):
    """K-space [1, coil, H, W], its target, a 4x mask and the calibration region."""
    data = acquire(head(Canvas.whole(np.random.default_rng(0), (rows, columns), 0)), 0, 0, coils, noise=0.01)
    if lines:
        mask, centre = Masking("equispaced_fraction", ((4, 0.08),)).draw(0, (rows, columns))
    else:
        centre = np.pad(np.ones((32, 32), bool), [((n - 32) // 2,) * 2 for n in (rows, columns)])
        mask = centre | (np.random.default_rng(0).random((rows, columns)) < 0.22)
    return [torch.from_numpy(x).to(device) for x in (data.kspace[None, :, 0], data.target, mask, centre)]


def some_maps(kspace):
    return normalise(torch.randn(kspace.shape, dtype=kspace.dtype)[:, None, :, None])[:, 0, :, 0].to(kspace.device)


def gradient(is_ours, device, scratch):
    kspace, _, mask, _ = scan(15, 640, 368, device)
    maps, x = some_maps(kspace), some_maps(kspace)[:, :1]
    if is_ours:
        y = recon.Measurement((kspace * mask)[:, :, None], mask[None, None, None], maps=maps[:, None, :, None])
        return lambda: oracles.pairs(y.gradient(x[:, :, None])[:, :, 0])
    from fastmri.models import VarNetBlock

    block, mask = VarNetBlock(None), oracles.five_axes(mask)
    kspace, maps, x, zero = *map(oracles.pairs, (kspace, maps, x)), torch.zeros(1, device=device)
    return lambda: block.sens_reduce(torch.where(mask, block.sens_expand(x, maps) - kspace, zero), maps)


def imported(content, kind, scratch, device):
    torch.save(content, scratch)
    return recon.load_model(scratch, kind).to(device)


def rim_inference(is_ours, device, scratch, shape=(16, 320, 320), lines=True):
    rim, (kspace, _, mask, _) = oracles.direct_rim(), scan(*shape, device, lines)
    maps = some_maps(kspace)
    if is_ours:
        return partial(
            recon.reconstruct, kspace, imported({"model": rim.state_dict()}, "direct", scratch, device), mask, maps
        )
    rim.to(device).eval()

    @torch.no_grad()
    def work():
        iterates, scale = oracles.direct_reconstruct(rim, kspace, mask, maps=maps)
        return iterates[-1] * scale

    return work


def sample_of(kspace, target, mask, centre):
    masks = mask[None, None, None], centre[None, None, None]
    size = tuple(kspace.shape[-2:])
    return Sample(("",), kspace[:, :, None], *masks, grid=size, crop=size, fully_sampled=True, target=target[None])


def step(solver, sample):
    terms = {}
    solver.step([sample], 1, 2e-4, record=terms.update)
    solver.settle()
    return torch.tensor(sum(terms.values()))


def rim_training(is_ours, device, scratch, low_memory=False, shape=(16, 320, 320)):
    """Scale, maps, forward, L1 + SSIM on every iterate, backward and Adam. Returns the loss."""
    rim, (kspace, target, mask, centre) = oracles.direct_rim(), scan(*shape, device)
    if is_ours:
        model = imported({"model": rim.state_dict()}, "direct", scratch, device).train()
        if low_memory:
            save_memory(model)
        solver = build_solver(recon.get_cfg(), model, pipeline_of(model), device)
        return partial(step, solver, sample_of(kspace, target, mask, centre))
    optimizer = torch.optim.Adam(rim.to(device).parameters(), 2e-4)

    def work():
        iterates, scale = oracles.direct_reconstruct(rim, kspace, mask, centre)
        loss = oracles.direct_loss(iterates, target / scale)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return work


def varnet_inference(is_ours, device, scratch):
    from fastmri.models import VarNet

    varnet, (kspace, _, mask, _) = VarNet(), scan(15, 640, 368, device)
    if is_ours:
        return partial(recon.reconstruct, kspace, imported(varnet.state_dict(), "fastmri", scratch, device), mask)
    varnet.to(device).eval()
    return torch.no_grad()(lambda: varnet(oracles.pairs(kspace * mask), oracles.five_axes(mask)))


def directs_network(name, is_ours, device, scratch):
    """At the reference size, with given maps."""
    (network, *recipe), (kspace, _, mask, _) = oracles.direct_network(name), scan(8, 192, 160, device)
    maps = some_maps(kspace)
    if is_ours:
        network = oracles.copy_of(name, network, *recipe, scratch.parent)
    image = oracles.our_image if is_ours else oracles.direct_image
    return torch.no_grad()(partial(image, network.to(device).eval().requires_grad_(False), kspace, mask, maps))


CASES = {
    "gradient": ("data gradient, 15×640×368 (fastMRI)", gradient),
    "rim": ("RIM inference, 16×320×320 (DIRECT)", rim_inference),
    "rim_train": ("RIM training step (DIRECT)", rim_training),
    "rim_low_memory": ("the same in low-memory mode (DIRECT)", partial(rim_training, low_memory=True)),
    "varnet": ("VarNet inference, 15×640×368 (fastMRI)", varnet_inference),
    "rim_2d": (
        "RIM inference, 12×218×170, 2-D mask (DIRECT)",
        partial(rim_inference, shape=(12, 218, 170), lines=False),
    ),
    **{name: (f"`{name}` inference, 8×192×160 (DIRECT)", partial(directs_network, name)) for name in oracles.AS_DIRECT},
}


_side = {}  # in each side's own process


def start(case, is_ours, device, scratch):
    """Sets the work up, and runs it once as a warm-up."""
    torch.backends.cudnn.allow_tf32 = False  # true float32 on both sides, as in the matrix product
    torch.manual_seed(0)
    _side["work"] = CASES[case][1](is_ours, device, scratch)
    return _side["work"]().cpu().numpy()


def seconds(device, work=None):
    """The mean of as many runs as fit into half a second, and of one at least."""
    work, runs, began = work or _side["work"], 0, time.perf_counter()
    while time.perf_counter() - began < 0.5:
        work()
        torch.get_device_module(device).synchronize()
        runs += 1
    return (time.perf_counter() - began) / runs


def flops_of_work():
    return count_flops(_side["work"], has_backward=True)


def compare(case, device, rounds):
    """The sides and a plain matrix product take turns, so that a busy host slows all three alike."""
    matrix = torch.randn(2048, 2048, device=device)
    pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with pool() as ours, pool() as peer, tempfile.TemporaryDirectory() as folder:

        def both(function, *arguments):
            return [side.submit(function, *arguments).result() for side in (ours, peer)]

        a, b = (side.submit(start, case, side is ours, device, Path(folder, "w.pt")).result() for side in (ours, peer))
        times = [[*both(seconds, device), seconds(device, lambda: matrix @ matrix)] for _ in range(rounds)]
        our_memory, peer_memory = both(peak_memory_mib, device)
        flops = ours.submit(flops_of_work).result()
    our_time, peer_time, matrix_time = np.median(times, 0)
    ratios, rate = [peer / ours for ours, peer, _ in times], 2 * 2048**3 / matrix_time
    return [
        CASES[case][0],
        f"{our_time:.3g} / {peer_time:.3g}",
        f"{peer_time / our_time:.2f}× ({min(ratios):.1f} to {max(ratios):.1f})",
        f"{our_memory:.0f} / {peer_memory:.0f} = {our_memory / peer_memory:.2f}",
        f"{flops / our_time / rate:.0%} of {rate / 1e9:.0f} GFLOP/s" if flops else "–",
        f"{np.linalg.norm(a - b) / np.linalg.norm(b):.0e}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"{args.device}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Work (peer) | Seconds, recon / peer | Speed-up (range) | Peak MiB, recon / peer | Matmul rate | Error |")
    print("|---" * 6 + "|")
    for case in args.cases:
        print("|", " | ".join(compare(case, args.device, args.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
