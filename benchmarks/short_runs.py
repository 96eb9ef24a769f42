"""Runs of a few minutes on simulated data, through tools/run_net.py."""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def run(folder, *words):
    """The test's scores.json, and the training records of metrics.jsonl. A finished run is not made again."""
    if not list(folder.glob("test/*/scores.json")):
        command = [sys.executable, HERE.parent / "tools/run_net.py", "--cfg", HERE / "short_runs.yaml"]
        subprocess.run([*command, f"OUTPUT_DIR={folder}", *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    lines = (folder / "metrics.jsonl").read_text().splitlines() if (folder / "metrics.jsonl").exists() else []
    records = [record for record in map(json.loads, lines) if record["split"] == "train"]
    return json.loads(next(folder.glob("test/*/scores.json")).read_text()), records


def seconds(records):
    """Of reading and stepping."""
    steps = [0, *(record["step"] for record in records)]
    return sum((b - a) * (r["data_time"] + r["step_time"]) for a, b, r in zip(steps, steps[1:], records, strict=False))


def model(name, **options):
    return [f"MODEL.MODEL_NAME={name}", *(f"MODEL.ARGS.{key}={value}" for key, value in options.items())]


def cells(scores):
    return f"{scores['mean']['psnr']:.2f} | {scores['mean']['ssim']:.3f}"
