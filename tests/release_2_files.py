"""What the second release stored and computed, as it lies in fixtures/release_2.

Calling this file under that release made the folder. It refuses to make it again.
"""

import shutil
import tempfile
from pathlib import Path

import helpers
import nibabel
import numpy as np
from raw_files import lines_of, write_twix
from release_runs import write_raw_scan
from scipy.spatial.transform import Rotation

import recon
from recon.cli import main

STORED = Path(__file__).parent / "fixtures/release_2"
METHODS = ("pretrained", "zero_filled", *helpers.CLASSICAL)
PREPARE_RAW = "prepare rewrite raw oblique --compress 3 --espirit 1"
PREPARE_NIFTI = "prepare simulate nifti labelled --coils 2 --oversampling 1 --labels-named T1 seg"
SHARED = [*helpers.TINY, "MASK.ACCELERATIONS=2", "SOLVER.OPTIMIZING_METHOD=sgd", "LOG_PERIOD=1"]
# As that release's docs did, it validates and tests on its training data.
RUN = [
    *SHARED,
    *helpers.RIM,
    "DATA.TRAIN=labelled",
    "DATA.VAL=labelled",
    "DATA.TEST=labelled",
    "INPUT.COMPRESS=2",
    "OUTPUT_DIR=run",
]
SWEEP = ["sweep", *SHARED, "SIMULATED.VOLUMES=2,1,1", "SIMULATED.SIZES=16", "SOLVER.MAX_EPOCH=1", "OUTPUT_DIR=sweep"]
SWEEP_AXES = ["--case", "rim", *helpers.RIM, "--case", "plain", "MODEL.MODEL_NAME=zero_filled", "--seeds", "0"]


def write_sources(folder):
    """Two oblique slices as a twix file, and two labelled NIfTI volumes."""
    for name in ("raw", "nifti"):
        (folder / name).mkdir()
    rotation = Rotation.from_euler("xyz", (20, 10, 30), degrees=True)
    lines = []
    for index, data in enumerate(helpers.kspace(2, 4, 32, 20)):
        lines += lines_of(
            data, slice=index, rotation=rotation, position=(5, -8, 3) + 4 * index * rotation.apply((0, 0, 1))
        )
    write_twix(folder / "raw/scan.dat", lines, (32, 20, 1), (16, 20, 1))
    for number in (1, 2):
        voxels = 1e4 * helpers.rss(helpers.kspace(2, 1, 16, 20, seed=2 * number)).T
        for ending, values in (("T1", voxels.astype(np.float32)), ("seg", np.uint8(voxels > 1))):
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / f"nifti/patient{number}_{ending}.nii")


def default_images(folder):
    """Each method at its defaults on a raw file, and the default model on other kinds of scan."""
    scan = write_raw_scan(folder / "scan.dat")
    images = {}
    for method in METHODS:
        main(["reconstruct", str(scan), "-o", str(folder / f"{method}.npy"), "-m", method, "--device=cpu"])
        images[method] = np.load(folder / f"{method}.npy")

    model = recon.load_model("pretrained")
    mask = helpers.line_mask(32, 3, 8)
    images["error"] = recon.reconstruct_images(helpers.kspace(1, 4), model, ["error"], mask)["error"]
    images["many_coils"] = recon.reconstruct(helpers.kspace(1, 20), model, mask)
    images["frames"] = recon.reconstruct(helpers.kspace(2, 4).swapaxes(0, 1)[None], model, mask, joint="none")
    angles = np.pi * np.arange(20) / 20
    points = np.linspace(-12, 12, 48, endpoint=False)[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1)[:, None]
    grid = np.arange(24) - 12
    waves = np.exp(-2j * np.pi * (points[..., :1, None] * grid[:, None] + points[..., 1:, None] * grid) / 24)
    spokes = np.einsum("scij,tkij->sctk", helpers.ifft(helpers.kspace(1, 4, 24, 24)), waves) / 24
    images["spokes"] = recon.reconstruct(spokes, model, trajectory=points, matrix=(24, 24))
    return images


def store():
    """Works in the current folder, which must be empty."""
    write_sources(Path())
    for words in (PREPARE_RAW.split(), PREPARE_NIFTI.split(), RUN, ["export", "run", "-o", "exported.pyth"]):
        main(words)
    main([*SWEEP, *SWEEP_AXES])
    with tempfile.TemporaryDirectory() as folder:
        np.savez("default_images.npz", **default_images(Path(folder)))
        main(["reconstruct", "oblique", "-o", f"{folder}/oblique.h5", "-m", "cg_sense"])
        shutil.copytree("run", f"{folder}/run")
        main([*RUN, f"OUTPUT_DIR={folder}/run", "SOLVER.MAX_EPOCH=3"])
        np.savez(
            "results.npz",
            oblique=helpers.read(f"{folder}/oblique.h5"),
            affine=recon.read("oblique/scan.h5").affine,
            exported=recon.reconstruct(helpers.kspace(1), recon.load_model("exported.pyth"), helpers.line_mask(32)),
            resumed_loss=[record["loss"] for record in helpers.records(Path(folder, "run"))],
        )

    for pattern in (
        "stdout.log",
        "comparison.png",
        "figure_*",
        "report.html",
    ):  # These are large, and nothing reads them.
        for path in Path().rglob(pattern):
            path.unlink()
    shutil.copytree(".", STORED)


if __name__ == "__main__":
    store()
