"""The tools besides training and testing. Each has its own parser, in its `main`."""

from recon.commands import check, prepare, reconstruct, report, score

TOOLS = {
    "reconstruct": reconstruct.main,
    "check": check.main,
    "score": score.main,
    "report": report.main,
    "prepare": prepare.main,
}
