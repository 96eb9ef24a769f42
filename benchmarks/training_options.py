"""What self-supervision, a temporal network, multigrid and augmented testing each do, in short runs."""

import argparse
import json
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage, stats
from short_runs import cells, model, run, seconds

from recon.simulation.volumes import simulated_volumes

MODL = model("modl", steps=4, cg_steps=5, denoiser="stack", channels=16, depth=5)
VARNET = model("varnet", cascades=4, channels=8, depth=2, map_channels=8, map_pools=2)


def ssdu(work, network=MODL):
    words = [*network, "SOLVER.MAX_STEPS=900"]
    splits = {"supervised": [], "points": ["SSDU.ENABLE=True"], "lines": ["--cfg=ssdu.yaml"]}
    for title, data in {"random": ["MASK.TYPE=random", "SIMULATED.COILS=8"], "equispaced": []}.items():
        results = [run(work / f"{title}_{name}", *split, *words, *data)[0] for name, split in splits.items()]
        print(f"| {title} |", " | ".join(map(cells, [results[0]["zero_filled"], *results])), "|", flush=True)


def ssdu_varnet(work):
    """With a model that learns its coil maps."""
    ssdu(work / "varnet", VARNET)


def cine(work):
    words = ["SIMULATED.KIND=cine", "SIMULATED.FRAMES=6", "MASK.TYPE=kt_uniform", "MASK.ACCELERATIONS=5"]
    words += ["SOLVER.MAX_STEPS=250", "TRAIN.BATCH_SIZE=1", "DATA.TRAIN_STRIP_ROWS=32"]
    for denoiser in ("unet", "temporal_unet"):
        scores, _ = run(
            work / denoiser, *words, *model("vsharp", steps=3, data_steps=4, denoiser=denoiser, channels=8, depth=2)
        )
        print(f"| {denoiser} | {cells(scores)} |", flush=True)
    print(f"| zero-filled | {cells(scores['zero_filled'])} |")


def multigrid(work):
    """Each run has its own whole schedule, so the PSNR at equal time can be read between the rows."""
    cycles = {"plain": [], "long": ["MULTIGRID.LONG_CYCLE=True"], "short": ["MULTIGRID.SHORT_CYCLE=True"]}
    for name, length in (("plain", 200), ("plain", 400), ("long", 400), ("short", 400)):
        scores, records = run(work / f"{name}_{length}", *MODL, *cycles[name], f"SOLVER.MAX_STEPS={length}")
        print(
            f"| {name} | {2 * length} | {records[-1]['step']} | {seconds(records):.0f} | {cells(scores)} |", flush=True
        )


def augmented_test(work):
    trained = work / "plain_400"
    plain, _ = run(trained, *MODL, "SOLVER.MAX_STEPS=400")
    weights = max((trained / "checkpoints").glob("checkpoint_*.pyth"))
    views, _ = run(
        work / "views", "TRAIN.ENABLE=False", "TEST.AUGMENT_TEST=True", f"TEST.CHECKPOINT_FILE_PATH={weights}"
    )
    errors, spreads, inside = [], [], []
    for volume in simulated_volumes("test", 12, 2, [64], [4]):
        target = np.concatenate([volume.read(index).target for index in range(volume.slices)])
        with h5py.File(next(work.glob(f"views/test/*/reconstructions/{volume.name}"))) as file:
            errors.append(abs(file["reconstruction"][()] - target) / target.max())
            spreads.append(file["uncertainty"][()] / target.max())
        inside.append(target > 0.15 * target.max())
    error, spread, body = map(np.concatenate, (errors, spreads, inside))
    local = [ndimage.uniform_filter(x, (1, 5, 5))[body] for x in (error, spread)]
    found = {
        "rank correlation in the body": stats.spearmanr(error[body], spread[body]).statistic,
        "the same for 5x5 means": stats.spearmanr(*local).statistic,
        "mean spread over mean error": float(spread[body].mean() / error[body].mean()),
    }
    print(f"plain {cells(plain)}; augmented {cells(views)}; {json.dumps(found)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ssdu, ssdu_varnet, cine, multigrid, augmented_test)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    parser.add_argument("parts", nargs="*", default=list(parts))
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.work)
