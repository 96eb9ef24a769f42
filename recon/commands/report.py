"""The `report` tool: one self-contained HTML page that compares runs. The first run is the baseline."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from recon.commands.options import Parser
from recon.errors import ReconError
from recon.files.local import read_text, write_text
from recon.files.sources import output_stems, source_names
from recon.metrics.quality import Scores
from recon.writers import METRICS

MAX_MIB = 256
DIGITS = {"ssim": 4, "psnr": 2, "nmse": 4}
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>recon report</title><style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; max-width: 1080px; margin: 2em auto; padding: 0 1em; }}
h2 {{ border-top: 1px solid #ccc; padding-top: 1em; }} h2, h3, td, figcaption {{ overflow-wrap: anywhere; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .3em 1.4em .3em 0; text-align: right; border-bottom: 1px solid #ddd; }}
th:first-child, td:first-child {{ text-align: left; }} figure {{ margin: 1em 0; }} img {{ width: 100%; }}
p {{ color: #555; }}
</style></head><body><h1>recon report</h1>
<p>Means over volumes, ± the half-width of a 95% confidence interval (Student's t).
For research, not for clinical use.</p>
{}</body></html>
"""


@dataclass(frozen=True)
class Results:
    name: str
    folder: Path
    sets: dict[str, dict[str, Any]]  # each set's scores.json
    records: list[dict[str, Any]]


def _load(name: str, folder: Path) -> Results:
    path, sets, records = folder, {}, []
    try:
        for path in sorted(folder.glob("test/*/scores.json")):
            content = sets[path.parent.name] = json.loads(read_text(path, MAX_MIB))
            for volumes in (content["volumes"], content["zero_filled"]["volumes"]):
                np.array([[scores[metric] for metric in DIGITS] for scores in volumes.values()], float)
        if (path := folder / METRICS).exists():  # a live run's last line may be unfinished
            records = [dict(json.loads(line)) for line in read_text(path, MAX_MIB).split("\n")[:-1] if line.strip()]
    except ReconError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ReconError(f"{path}: damaged, or not written by recon") from None
    if not sets and not records:
        raise ReconError(f"{folder}: not the OUTPUT_DIR of a run; it has neither {METRICS} nor test/*/scores.json")
    return Results(name, folder, sets, records)


def interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% confidence interval where there can be one."""
    from scipy import stats  # slow to import

    if len(values) < 2 or not np.isfinite(values).all():
        return sum(values) / len(values), None
    return float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def _cells(volumes: Iterable[Scores], sign: str = "") -> list[str]:
    volumes = list(volumes)
    cells = [str(len(volumes))]
    for metric, digits in DIGITS.items():
        mean, half = interval([float(scores[metric]) for scores in volumes])
        cells.append(f"{mean:{sign}.{digits}f}" + ("" if half is None else f" ± {half:.{digits}f}"))
    return cells


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [("th", head), *(("td", row) for row in rows)]
    return (
        "<table>" + "".join(f"<tr>{''.join(_tag(tag, cell) for cell in row)}</tr>" for tag, row in lines) + "</table>"
    )


def _figure(png: bytes, caption: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<figure>{_tag("figcaption", caption)}<img alt="{escape(caption)}" src="{source}"></figure>'


def _curves(runs: Sequence[Results]) -> str:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((11, 3.4), layout="constrained")
    panels = {"loss": "training loss", "ssim": "validation SSIM", "psnr": "validation PSNR (dB)"}
    for axes, (key, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.set(title=title, xlabel="epoch")
        lines, labels = [], []
        for number, run in enumerate(runs):
            for style, name in enumerate(dict.fromkeys(r.get("set", "") for r in run.records if key in r)):
                points = [(r["epoch"], r[key]) for r in run.records if key in r and r.get("set", "") == name]
                look = {
                    "color": f"C{number}",
                    "linestyle": ("-", "--", ":", "-.")[style % 4],
                    "marker": "." if name else "",
                }
                lines += axes.plot(*zip(*points, strict=True), **look)
                labels.append(f"{run.name} {name}"[:50])
        for text in axes.legend(lines, labels, fontsize=8).get_texts() if lines else []:
            text.set_parse_math(False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=140)
    return _tag("h2", "Training") + _figure(png.getvalue(), "Each run's loss has its own terms and scale.")


def _section(name: str, runs: Sequence[Results]) -> list[str]:
    scored = [run for run in runs if run.sets.get(name, {}).get("volumes")]
    if not scored:
        return [_tag("h2", name), _tag("p", "This set has no targets, so it has no scores.")]
    first, head = scored[0], ["volumes", "SSIM", "PSNR (dB)", "NMSE"]
    baseline = first.sets[name]["volumes"]
    rows = [[run.name, *_cells(run.sets[name]["volumes"].values())] for run in scored]
    if zero_filled := first.sets[name]["zero_filled"]["volumes"]:
        rows.append(["zero-filled", *_cells(zero_filled.values())])
    parts = [_tag("h2", name), _table(["run", *head], rows)]

    rows = []
    for run in scored[1:]:
        volumes, inputs = run.sets[name]["volumes"], run.sets[name]["zero_filled"]["volumes"]
        shared = [volume for volume in volumes if volume in baseline]
        if differences := [{m: float(volumes[v][m]) - float(baseline[v][m]) for m in DIGITS} for v in shared]:
            rows.append([run.name, *_cells(differences, "+"), str(sum(d["ssim"] > 0 for d in differences))])
        both = [v for v in shared if v in inputs and v in zero_filled]
        if len(shared) < max(len(volumes), len(baseline)):
            parts.append(_tag("p", f"Warning: {run.name} and {first.name} were not tested on the same volumes."))
        elif not all(np.isclose(inputs[v]["ssim"], zero_filled[v]["ssim"], atol=1e-4) for v in both):
            parts.append(_tag("p", f"Warning: {run.name} had other masks, crops or data than {first.name}."))
    if rows:
        parts += [_tag("h3", f"Paired differences from {first.name}"), _table(["run", *head, "higher SSIM in"], rows)]

    ranked = sorted(baseline, key=lambda volume: baseline[volume]["ssim"])
    for label, volume in (("Median", ranked[len(ranked) // 2]), ("Worst", ranked[0])):
        parts.append(_tag("h3", f"{label} volume of {first.name}, by SSIM: {volume}"))
        parts.append(_tag("p", "The centre slice: zero-filled, output, target, and the error times 5."))
        for run in scored:
            if scores := run.sets[name]["volumes"].get(volume):
                stem = output_stems([*run.sets[name]["volumes"], *run.sets[name].get("unscored", [])])[volume]
                # Looked up among the files that are there, so that no name can lead out of the run's folder.
                previews = run.folder / "test" / name / "previews"
                if (path := previews / f"{stem}.png") in set(previews.rglob("*.png")):
                    parts.append(
                        _figure(path.read_bytes(), f"{run.name}: {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.4f}")
                    )
    return parts


def write_report(folders: Sequence[str], output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise ReconError(f"{output}: the report is a web page, so its name must end in .html")
    runs = [_load(name, Path(folder).expanduser()) for name, folder in zip(source_names(folders), folders, strict=True)]
    parts = [part for name in sorted({name for run in runs for name in run.sets}) for part in _section(name, runs)]
    if any(run.records for run in runs):
        parts.append(_curves(runs))
    write_text(output, PAGE.format("\n".join(parts)))
    print(output)


def main(words: Sequence[str]) -> None:
    parser = Parser("recon report", description="Compare runs in one web page. The first is the baseline.")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's OUTPUT_DIR")
    parser.add_argument("-o", "--output", type=Path, default="report.html", help="default: %(default)s")
    args = parser.parse_intermixed_args(words)
    write_report(args.runs, args.output)
