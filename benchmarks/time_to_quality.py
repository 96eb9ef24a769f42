"""How long recon takes to reach the validation PSNR that DIRECT's RIM has after a fixed time, at its best rate.

The peer's finished runs are kept in the work folder, so only ours is repeated.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import short_runs
import soak

from recon import cli

HERE = Path(__file__).parent
# Most of our steps are taken on narrow strips, and the last on the wider ones of the config.
NARROW = "DATA.TRAIN_STRIP_ROWS=8 SOLVER.MAX_EPOCH=8 SOLVER.BASE_LR=0.004 SOLVER.LR_POLICY=constant"


def train_ours(work, seed, overrides):
    """Trains both stages and prints the result. The clock counts the rewrite of the data too."""
    out = work / "recon"
    shutil.rmtree(out, ignore_errors=True)
    began = time.perf_counter()
    cli.main(["prepare", "rewrite", str(work / "train.txt"), str(out / "short")])
    seconds = time.perf_counter() - began
    steps = 0

    command = [sys.executable, "-m", "recon", "--cfg", HERE / "time_to_quality.yaml", f"RNG_SEED={seed}"]
    first = [*NARROW.split(), "DATA.VAL=[]"]
    second = [
        f"TRAIN.CHECKPOINT_FILE_PATH={out}/0/checkpoints/checkpoint_epoch_00008.pyth",
        f"DATA.VAL={work}/val.txt",
    ]
    for stage, settings in enumerate((first, second)):
        words = [*settings, f"DATA.TRAIN={out}/short", f"OUTPUT_DIR={out}/{stage}", *overrides]
        subprocess.run([*command, *words], check=True, stdout=subprocess.DEVNULL)
        records = soak.records(out / str(stage))
        training = [record for record in records if record["split"] == "train"]
        seconds += short_runs.seconds(training)
        steps += training[-1]["step"]

    in_all = time.perf_counter() - began
    print(f"recon, seed {seed}: {steps} steps, PSNR {records[-1]['psnr']:.2f}, {seconds:.0f} s ({in_all:.0f} s in all)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anatomy", help="a folder of NIfTI volumes, named PERSON_...; the last person validates")
    parser.add_argument("work", type=Path)
    parser.add_argument("overrides", nargs="*", help="KEY VALUE, for our side")
    parser.add_argument("--seconds", type=int, default=1200, help="the peer's budget")
    parser.add_argument("--rates", type=float, nargs="*", default=[0.001, 0.003, 0.01], help="the peer's")
    parser.add_argument("--seeds", type=int, nargs="*", default=range(5), help="ours")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    cli.main(["prepare", "simulate", str(args.anatomy), str(args.work), "--size", "128", "128"])
    names = sorted(path.name for path in args.work.glob("*.h5"))
    held_out = [name for name in names if name.split("_")[0] == names[-1].split("_")[0]]
    (args.work / "val.txt").write_text("\n".join(held_out))
    (args.work / "train.txt").write_text("\n".join(name for name in names if name not in held_out))

    for rate in args.rates:
        path = args.work / f"direct_{args.device}_{args.seconds}_{rate}.jsonl"
        if not path.exists():
            options = [f"--lr={rate}", f"--seconds={args.seconds}", f"--device={args.device}"]
            path.write_bytes(subprocess.check_output([sys.executable, HERE / "train_direct.py", args.work, *options]))
        curve = [json.loads(line) for line in path.read_text().splitlines()]
        print(f"DIRECT at {rate}: {curve[-1]['step']} steps, PSNR", *(f"{point['psnr']:.2f}" for point in curve))

    for seed in args.seeds:
        train_ours(args.work, seed, [f"DEVICE={args.device}", *args.overrides])
    print(f"The peer had {args.seconds} s. Start-up and validation are off both clocks, but within our 'in all'.")


if __name__ == "__main__":
    main()
