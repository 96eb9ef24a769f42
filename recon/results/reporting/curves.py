"""The curves of training and validation."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from recon.results.reporting.drawing import new_figure, styled
from recon.results.reporting.markup import one_line
from recon.results.reporting.runs import Method

CURVES = {"loss": "training loss", "ssim": "validation SSIM", "psnr": "validation PSNR (dB)"}
LINE_STYLES = ("-", "--", ":", "-.")
MAX_LABEL = 50


def draw_curves(methods: Sequence[Method]) -> Any:
    """A colour for each method with all its seeds, and a style of line for each validation set."""
    from matplotlib.lines import Line2D  # It is slow to import.

    trained = [method for method in methods if any(run.records for run in method.runs)]
    set_names = dict.fromkeys(str(r["set"]) for m in trained for run in m.runs for r in run.records if "set" in r)
    styles = dict(zip(set_names, itertools.cycle(LINE_STYLES)))
    with styled():
        figure = new_figure((11, 3.2), layout="constrained")
        for axes, (key, title) in zip(figure.subplots(1, len(CURVES)), CURVES.items(), strict=True):
            axes.set(title=title, xlabel="epoch")
            for number, method in enumerate(trained):
                for run in method.runs:
                    _plot(axes, run.records, key, colour=f"C{number}", styles=styles)
        keys = [(Line2D([], [], color=f"C{number}"), method.name) for number, method in enumerate(trained)]
        keys += [(Line2D([], [], color="grey", linestyle=style), name) for name, style in styles.items()]  # type: ignore[arg-type]
        # matplotlib would leave out a label that starts with an underscore.
        labels = [f" {one_line(name)[:MAX_LABEL]}" for _, name in keys]
        figure.legend([line for line, _ in keys], labels, loc="outside right upper", frameon=False)
    return figure


def _plot(axes: Any, records: list[dict[str, Any]], key: str, colour: str, styles: dict[str, str]) -> None:
    by_set = defaultdict(list)
    for record in records:
        if key in record and "epoch" in record:
            by_set[str(record.get("set", ""))].append(record)
    for name, of_set in by_set.items():
        epochs = [record["epoch"] for record in of_set]
        values = [record[key] for record in of_set]
        axes.plot(epochs, values, color=colour, linestyle=styles.get(name, "-"), marker="." if name else "", lw=1)
