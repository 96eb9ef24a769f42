"""Heads, learned masks and the diffusion prior, from their shipped configs. Finished runs are not made again.

python benchmarks/beyond.py segmentation|classification|lesions|loupe|diffusion FOLDER [KEY VALUE ...]

Any keys go to every run, and need a folder of their own, as in `segmentation work/2 RNG_SEED 2`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

NO_RECONSTRUCTION = ["MODEL.MODEL_NAME", "zero_filled"]
NO_HEADS = ["MODEL.SEGMENTATION.CLASSES", "[]", "MODEL.CLASSIFICATION.CLASSES", "[]"]


def recon(*words):
    subprocess.run([sys.executable, "-m", "recon", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def run(folder, config, *words):
    """Its scores.json, by the name of the set."""
    if not list(folder.glob("test/*/scores.json")):
        recon("--cfg", config, "OUTPUT_DIR", folder, *words)
    return {path.parent.name: json.loads(path.read_text()) for path in sorted(folder.glob("test/*/scores.json"))}


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heads(folder, task, *words):
    """The frozen model has had as many steps as the joint one, and its head then as many again."""
    config = f"{task}.yaml"
    reconstruction = folder / "reconstruction"
    frozen = ["TRAIN.CHECKPOINT_FILE_PATH", reconstruction / "weights.pyth", "TRAIN.FREEZE", "wrapped"]
    metrics = ("dice", "iou") if task == "segmentation" else ("auc", "top_1", "top_k", "volume_auc", "volume_top_1")
    row("Head on", "PSNR", *metrics)
    for name, own in {"zero-filled": NO_RECONSTRUCTION, "joint": [], "frozen": frozen}.items():
        if own is frozen:
            run(reconstruction, config, *words, *NO_HEADS)
            recon("export", reconstruction, "-o", reconstruction / "weights.pyth", "--overwrite")
        (scores,) = run(folder / name, config, *words, *own).values()
        block = scores["tasks"][task]
        cells = (f"{block['mean'][metric]:.3f} ({block['fully_sampled']['mean'][metric]:.3f})" for metric in metrics)
        row(name, f"{scores['mean']['psnr']:.2f}", *cells)


def lesions(folder, *words):
    """Two people train, and the third is tested. Nobody is left to validate on, so the last weights count."""
    source = Path(os.environ["RECON_TEST_DATA"]) / "lesions"
    scans = folder / "lesion_scans"
    size = ["--size", 96, 80, "--oversampling", 1]
    recon("prepare", "simulate", source, scans, *size, "--noise", 0.01, "--labels-named", "FLAIR", "lesions")
    sets = ["DATA.TRAIN", scans / "patient[01]?_FLAIR.h5", "DATA.TEST", scans / "patient26_FLAIR.h5", "DATA.VAL", "[]"]
    training = ["MODEL.SEGMENTATION.CLASSES", "background,lesion", "SOLVER.MAX_EPOCH", 30, "AUG.ENABLE", True]
    heads(folder / "lesions", "segmentation", *sets, *training, *words)


def loupe(folder, *words):
    fixed = ["MODEL.SAMPLER.NAME", "", "MODEL.SAMPLER.SIZE", "[]", "MASK.TYPE"]
    points = ["MODEL.SAMPLER.SIZE", "64,64"]
    unlearned = ["TRAIN.FREEZE", "sampler"]
    masks = {
        "learned lines": [],
        "lines at equal odds": unlearned,
        "equispaced_fraction": [*fixed, "equispaced_fraction"],
        "random": [*fixed, "random"],
        "gaussian_1d": [*fixed, "gaussian_1d"],
        "learned points": points,
        "points at equal odds": [*points, *unlearned],
        "poisson": [*fixed, "poisson"],
    }
    row("Mask", "Achieved", "PSNR", "SSIM")
    for name, own in masks.items():
        (scores,) = run(folder / "loupe" / name.replace(" ", "_"), "loupe.yaml", *words, *own).values()
        row(
            name,
            f"{scores['acceleration']['mean']:.2f}",
            f"{scores['mean']['psnr']:.2f}",
            f"{scores['mean']['ssim']:.3f}",
        )


def diffusion(folder, *words):
    folder = folder / "diffusion"
    masks = ["TEST.ROBUSTNESS.MASK_TYPES", "random,poisson,golden_angle"]
    trained = ["TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", folder / "sampling/checkpoints/best.pyth"]
    methods = {
        "sampling": [],
        "again": trained,
        "plug_and_play": [*trained, "MODEL.ARGS.method", "plug_and_play"],
        "cg_sense": ["MODEL.MODEL_NAME", "cg_sense"],
        "l1_wavelet": ["MODEL.MODEL_NAME", "l1_wavelet"],
    }
    results = {name: run(folder / name, "diffusion.yaml", *masks, *words, *own) for name, own in methods.items()}
    print("The scores repeat exactly:", results.pop("again") == results["sampling"])
    row("Method", *results["sampling"])
    for name, sets in results.items():
        row(name, *(f"{each['mean']['psnr']:.2f} / {each['mean']['ssim']:.3f}" for each in sets.values()))
    errors = [each["error"]["mean"] for each in results["sampling"].values()]
    row(
        "expected PSNR / rank correlation", *(f"{e['expected_psnr']:.2f} / {e['rank_correlation']:.2f}" for e in errors)
    )


if __name__ == "__main__":
    parts = {"lesions": lesions, "loupe": loupe, "diffusion": diffusion}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["segmentation", "classification", *parts])
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", metavar="KEY VALUE")
    args = parser.parse_args()
    if args.part in parts:
        parts[args.part](args.folder, *args.words)
    else:
        heads(args.folder / args.part, args.part, *args.words)
