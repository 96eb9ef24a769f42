"""Runs all that concerns a GPU within a time limit, and writes one table. `make gpu-check` calls it.

The comparisons with the CPU are the tests of tests/devices/test_on_device.py, which record their figures.
"""

import argparse
import importlib.util
import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from defusedxml import ElementTree

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
import second_device  # noqa: E402

COMPARISONS = "tests/devices/test_on_device.py"
TIMED_CASES = ("gradient", "rim", "rim_train", "varnet")
SMALL_SLICE = ("--shape", "4", "64", "64")  # Without a GPU the times mean nothing, and the check is of the steps.
MAX_TEST_PROCESSES = 8  # Each holds a CUDA context.
GRACE_SECONDS = 15  # An interrupted program gets so long to write what it has.
PASSED, SKIPPED, FAILED, LATE = "passed", "skipped", "FAILED", "OUT OF TIME"


class Row(NamedTuple):
    check: str
    result: str
    figures: str = ""


class Checker:
    def __init__(self, device, folder, minutes):
        self.device = device
        self.folder = folder
        self.deadline = time.monotonic() + 60 * minutes - GRACE_SECONDS

    def python(self, name, *words):
        """Runs Python with its output in NAME.log. Returns its status, or None if the time ran out."""
        seconds = self.deadline - time.monotonic()
        paths = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
        print(f"Running {name}; its log is {self.folder / name}.log", flush=True)
        with (self.folder / f"{name}.log").open("w") as log:
            if seconds <= 0:
                return None
            environment = {**os.environ, "PYTHONPATH": paths}
            process = psutil.Popen([sys.executable, *words], cwd=ROOT, env=environment, stdout=log, stderr=log)
            try:
                return process.wait(min(seconds, 1e6))
            except psutil.TimeoutExpired:
                interrupt(process)
                return None

    def pytest(self, name, *words):
        """A row for each test, and one more if pytest did not get through them."""
        report = self.folder / f"{name}.xml"
        report.unlink(missing_ok=True)
        processes = min(len(os.sched_getaffinity(0)), MAX_TEST_PROCESSES)
        options = [f"--device={self.device}", f"-n={processes}", "--dist=worksteal", "--tb=short"]
        status = self.python(name, "-m", "pytest", *words, *options, f"--junitxml={report}", "-ojunit_family=legacy")
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        rows = sorted(row_of(case) for case in cases if case.get("name"))
        if status is None:
            rows.append(Row(f"the rest of {name}", LATE))
        elif status != 0 and not any(row.result == FAILED for row in rows):
            rows.append(Row(name, FAILED, f"pytest ended with status {status}"))
        return rows

    def comparisons(self):
        """PromptMR alone would take most of the time to compile."""
        return self.pytest("comparisons", COMPARISONS, "-k", "not (compiled_gradients and promptmr)")

    def other_tests(self):
        """Only those that fail get a row of their own."""
        rows = self.pytest("device_tests", "-m", "device and not slow", f"--ignore={COMPARISONS}")
        failures = [row for row in rows if row.result in (FAILED, LATE)]
        counts = ", ".join(f"{count} {result.lower()}" for result, count in Counter(r.result for r in rows).items())
        return [*failures, Row("all other tests that use the device", FAILED if failures else PASSED, counts)]

    def timings(self):
        sys.path.append(str(ROOT / ".peers"))
        if not all(map(importlib.util.find_spec, ("direct", "fastmri"))):
            return [Row("speed beside the peers", SKIPPED, "`make peers` installs them")]
        status = self.python("timings", "benchmarks/speed.py", *TIMED_CASES, f"--device={self.device}", "--rounds=1")
        rows = []
        for work, seconds, speed_up, memory, _, error in self.printed_table("timings"):
            figures = f"{seconds} s = {speed_up.split()[0]}; MiB {memory}; error {error}"
            rows.append(Row(f"speed, recon / peer: {work}", verdict_on(error), figures))
        return rows + unless_finished("timings", status)

    def ways(self):
        shape = () if self.device == "cuda" else SMALL_SLICE
        status = self.python("ways", "benchmarks/ways.py", f"--device={self.device}", *shape)
        rows = []
        for step, seconds, speed_up, warm_up, error in self.printed_table("ways"):
            figures = f"{seconds} s = {speed_up}; {warm_up} s to start; error {error}"
            rows.append(Row(f"training step: {step}", verdict_on(error), figures))
        return rows + unless_finished("ways", status)

    def printed_table(self, name):
        lines = [line for line in (self.folder / f"{name}.log").read_text().splitlines() if line.startswith("| ")]
        return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[1:]]


def verdict_on(error):
    return PASSED if float(error) < 1e-2 else FAILED


def unless_finished(name, status):
    return [] if status == 0 else [Row(f"the rest of {name}", LATE if status is None else FAILED)]


def interrupt(process):
    family = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGINT)
    _, alive = psutil.wait_procs(family, GRACE_SECONDS - 1)
    for member in alive:
        member.kill()


def row_of(case):
    check = case.get("name").removeprefix("test_").replace("[", ": ").rstrip("]")
    title, colon, variant = check.partition(": ")
    figures = [f"{each.get('name')} {each.get('value')}" for each in case.iter("property")]
    result = PASSED
    for tag, verdict in {"skipped": SKIPPED, "failure": FAILED, "error": FAILED}.items():
        for remark in case.iter(tag):
            result = verdict
            figures.append(remark.get("message", "").partition("\n")[0][:120])
    return Row(title.replace("_", " ") + colon + variant, result, "; ".join(figures))


def table(heading, rows):
    lines = [heading, "", "| Check | Result | Relative errors, and other figures |", "|---|---|---|"]
    lines += ["| " + " | ".join(cell.replace("|", "/") for cell in row) + " |" for row in rows]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "gpu", "cpu"), default="cuda", help="gpu is tests/second_device")
    parser.add_argument("--minutes", type=float, help="default: 8 on a GPU, and no limit elsewhere")
    parser.add_argument("--out", type=Path, default=ROOT / "output/gpu_check", help="a folder for the table and logs")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"error: torch {torch.__version__} sees no GPU; `make gpu-check DEVICE=gpu` needs none")
    minutes = args.minutes or (8 if args.device == "cuda" else float("inf"))
    if args.device == "gpu":
        second_device.install()
    hardware = "the CPU" if args.device == "cpu" else torch.get_device_module(args.device).get_device_name()
    args.out.mkdir(parents=True, exist_ok=True)

    began = time.monotonic()
    checker = Checker(args.device, args.out.resolve(), minutes)
    rows = []
    for part in (checker.comparisons, checker.other_tests, checker.timings, checker.ways):
        rows += part()
        heading = f"On {hardware}, with torch {torch.__version__}, in {time.monotonic() - began:.0f} s."
        (args.out / "table.md").write_text(table(heading, rows), encoding="utf-8")
    print(f"\n{table(heading, rows)}\nThe table is in {args.out / 'table.md'}")
    sys.exit(any(row.result in (FAILED, LATE) for row in rows))


if __name__ == "__main__":
    main()
