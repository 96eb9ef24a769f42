"""Trains a small version of every learned model for the same time, and prints a table of their scores."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from short_runs import HERE, cells, model, run, seconds

import recon
from recon.builders import components, sets, sources
from recon.config.node import resolve, resolve_model
from recon.models.base import needs_of

UNET = {"channels": 8, "depth": 2}
BOTH = {**UNET, "kspace_channels": 8, "kspace_depth": 1}
SMALL = {
    "unet": {"channels": 16, "pools": 3},
    "varnet": {"cascades": 4, **UNET, "map_channels": 4, "map_pools": 2},
    "rim": {"steps": 6, "hidden_channels": 16},
    "cirim": {"cascades": 2, "steps": 3, "hidden_channels": 16},
    "recurrent_varnet": {"steps": 5, "hidden_channels": 16, "layers": 2, "state_scales": 0},
    "vsharp": {"steps": 4, "data_steps": 4, **UNET},
    "var_split_net": {"steps": 3, "data_steps": 6, **UNET},
    "conj_grad_net": {"steps": 3, "cg_steps": 4, **UNET},
    "modl": {"steps": 4, "cg_steps": 5, "channels": 16},
    "xpdnet": {"steps": 3, "primal": 2, "denoiser": "norm_unet", **UNET},
    "lpdnet": {"steps": 2, "primal": 2, "dual": 2, "shared": False, **BOTH},
    "kikinet": {"steps": 2, **BOTH, "channels": 16},
    "joint_icnet": {"steps": 2, **UNET, "kspace_channels": 4, "map_channels": 4},
    "iter_dual_net": {"steps": 3, "per_coil": False, **BOTH},
    "multi_domain_net": {"channels": 16, "pools": 1},
    "promptmr": {"cascades": 2, "adjacent": 1, "channels": 8, "map_channels": 2, "attention": False},
    "espirit_net": {"stages": 3, "channels": 16, "cg_steps": 3},
}


def measure(words):
    """The seconds of one training step, and the number of parameters."""
    cfg = recon.get_cfg()
    cfg.merge_from_file(HERE / "short_runs.yaml")
    cfg.merge_from_list(words)
    cfg, device = resolve_model(resolve(cfg)), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    net = components.build_model(cfg).to(device)
    pipeline, needs = components.pipeline_of_config(cfg), needs_of(net)
    data = sets.training_set(cfg, sources.index_sources(cfg, ["TRAIN", "TRAIN_SUPERVISED"], pipeline, needs), needs)
    solver, times = components.build_solver(cfg, net, pipeline, device), []
    for volume in data.volumes[:24]:
        times.append(time.perf_counter())
        solver.step([data.training_sample(volume, index, 0) for index in range(2)], 2, 1e-4)
    return (times[-1] - times[3]) / 20, sum(parameter.numel() for parameter in net.parameters())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    parser.add_argument("models", nargs="*", default=list(SMALL))
    parser.add_argument("--seconds", type=float, default=120, help="of training for each model")
    args = parser.parse_intermixed_args()
    print("| Model | Parameters | Steps | Seconds | MiB | PSNR | SSIM | Gain, dB |\n" + "|---" * 8 + "|")
    for name in args.models:
        words = model(name, **SMALL[name])
        with ProcessPoolExecutor(1) as pool:  # or each run would inherit this one's peak memory
            step_time, parameters = pool.submit(measure, words).result()
        scores, records = run(args.work / name, *words, f"SOLVER.MAX_STEPS={round(args.seconds / step_time)}")
        cost = f"{parameters:,} | {records[-1]['step']} | {seconds(records):.0f} | {records[-1]['memory_mib']:.0f}"
        gain = scores["mean"]["psnr"] - scores["zero_filled"]["mean"]["psnr"]
        print(f"| `{name}` | {cost} | {cells(scores)} | {gain:+.1f} |", flush=True)
    print(f"| `zero_filled` | | | | | {cells(scores['zero_filled'])} | |")
