"""The examples and the commands of the docs, on small stand-ins for the files that they name."""

import re
import runpy
import shlex
import shutil
from contextlib import ExitStack
from glob import glob

import helpers
import mrd
import nibabel
import numpy as np
import pytest
import torch
import volumes
from helpers import ROOT, kspace, line_mask, write, write_cfl, write_scan
from PIL import Image
from raw_files import lines_of, write_ismrmrd, write_twix

import recon
from recon import cli
from recon.interop import to_bart
from recon.models.base import MODELS

EXAMPLES = sorted(path for path in (ROOT / "docs/examples").glob("*.py") if path.stem != "common")
# These have tests of their own, which also look at their results.
TESTED_ELSEWHERE = ("extending.md", "tutorial.md", "paper.md")
OTHER_PROGRAMS = ("make demo", "make test", "pip install -e .", "python docs/examples/")
SIZE = 32
BRIEFLY = [*helpers.TINY, "SOLVER.MAX_STEPS=1", "SIMULATED.VOLUMES=[2,1,1]", "TRAIN.BATCH_SIZE=1"]
BY_CONFIG = {
    "loupe.yaml": ["SIMULATED.SIZES=[64]"],
    "cg_sense": ["SIMULATED.SIZES=[64]"],
    "vsharp": helpers.named("vsharp")[1:],
    "pretrained.yaml": ["SIMULATED.COILS=[4]"],
}


def blocks():
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]):
        for number, block in enumerate(re.findall("```sh\n(.*?)```", page.read_text(), re.DOTALL)):
            lines = block.replace("\\\n", "").strip().splitlines()
            is_ours = not all(line.startswith(OTHER_PROGRAMS) for line in lines)
            if is_ours and page.name not in TESTED_ELSEWHERE and not block.startswith("# This needs"):
                yield pytest.param(lines, id=f"{page.name}-{number}")


def write_raw(path, data, columns=None, echoes=1):
    noise = [(1e-6 * helpers.noise(6, SIZE, seed=seed), {"flag": "NOISE_MEASUREMENT"}) for seed in range(4)]
    lines = [line for echo in range(echoes) for line in lines_of(data * 0.7**echo, columns, contrast=echo)]
    times = {f"alTE[{echo}]": 5000 * (1 + echo) for echo in range(echoes)}
    write_twix(path, noise + lines, (SIZE, SIZE, 1), (SIZE, SIZE, 1), fields=times)


def write_non_cartesian(folder):
    images = torch.tensor(helpers.ifft(kspace(1, 4, 64, 64)[0]), dtype=torch.complex64)
    trajectory = recon.masks.draw_trajectory("golden_angle", (64, 64), 64 / 42)
    samples = recon.physics.nufft(images, torch.from_numpy(trajectory)).numpy()
    np.savez(folder / "spokes.npz", kspace=samples, trajectory=trajectory)
    write_cfl(folder / "kspace.cfl", to_bart(samples, "coil,shot,sample"))
    write_cfl(folder / "traj.cfl", to_bart(trajectory, "shot,sample,component"))
    lines = [(samples[:, n], {"y": n, "trajectory": each / 64}) for n, each in enumerate(trajectory)]
    write_ismrmrd(folder / "golden.h5", lines, (128, len(lines), 1), (64, 64, 1), trajectory="radial")
    spokes = volumes.spokes(acceleration=3)
    write_cfl(
        folder / "lung.cfl", to_bart(volumes.sampled(volumes.coil_images(volumes.body()), spokes), "coil,shot,sample")
    )
    write_cfl(folder / "spokes_3d.cfl", to_bart(spokes, "shot,sample,component"))


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    scans = (kspace(1, 6, SIZE, SIZE, seed) for seed in range(0, 99, 2))
    grid, columns = (SIZE, SIZE, 1), np.flatnonzero(line_mask(SIZE, 2, 12))
    for name in ("train", "val", "test", "undersampled/train", "undersampled/val", "scans", "exams", "echoes", "cines"):
        (folder / name).mkdir(parents=True)
    for name in ("train", "val", "test"):
        write_scan(folder / name / "a.h5", next(scans))
    for name in ("train", "val"):
        write(folder / f"undersampled/{name}/a.h5", kspace=next(scans) * line_mask(SIZE, 2, 12))
    for name in ("scans/patient1", "scans/patient2", "scans/patient3", "exams/a"):
        write_raw(folder / f"{name}.dat", next(scans)[0])
    write_raw(folder / "scan.dat", next(scans)[0], columns)
    write_raw(folder / "echoes.dat", next(scans)[0], columns, echoes=4)
    write_raw(folder / "echoes/a.dat", next(scans)[0], echoes=4)
    write_ismrmrd(folder / "scan.h5", lines_of(next(scans)[0], columns), grid, grid)
    np.save(folder / "scan.npy", next(scans)[0])
    helpers.write_mat73(folder / "scan.mat", raw=next(scans).transpose(2, 3, 1, 0))
    for name, own in (("cine.h5", columns), ("cines/a.h5", None)):
        frames = [line for frame in range(4) for line in lines_of(next(scans)[0], own, phase=frame)]
        write_ismrmrd(folder / name, frames, grid, grid)
    space = recon.physics.fftc(volumes.coil_images(volumes.body()), volumes.SPACE)
    lines = [line for z in range(volumes.SHAPE[2]) for line in lines_of(space[..., z], z=z)]
    write_twix(folder / "mprage.dat", lines, volumes.SHAPE, volumes.SHAPE)
    write_non_cartesian(folder)

    (folder / "nifti").mkdir()
    nibabel.save(nibabel.Nifti1Image(helpers.rss(kspace(16)).T, np.eye(4)), folder / "nifti/a.nii.gz")
    for number, time in enumerate((0.1, 0.4, 1.0, 3.0)):
        image = helpers.rss(kspace(1)).T * abs(1 - 2 * np.exp(-time / 0.9))
        nibabel.save(nibabel.Nifti1Image(image, np.eye(4)), folder / f"sub-01_inv-{number}_IRT1.nii.gz")
        (folder / f"sub-01_inv-{number}_IRT1.json").write_text(f'{{"InversionTime": {time}}}')
    cli.main(["--cfg", "demo.yaml", *BRIEFLY, "MODEL.ARGS.steps=2", f"OUTPUT_DIR={folder / 'output/demo'}"])
    return folder


def words_of(line):
    """Those for `recon`. One process stands in for torchrun, and a run takes one small step."""
    line = re.sub(r"^(torchrun --nproc_per_node=\d+|python) (tools/run_net\.py|-m recon)", "recon", line)
    program, *words = shlex.split(line.replace("configs/", ""), comments=True)
    assert program == "recon"
    words = [path for word in words for path in (sorted(glob(word)) if "*" in word else [word])]
    if words[0] in cli.TOOLS:
        return words
    smaller = [*BRIEFLY, *(key for word in words for key in BY_CONFIG.get(word, ()))]
    return [
        *words,
        *(key for key in {key.split("=")[0]: key for key in smaller}.values() if key.split("=")[0] not in words),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("lines", list(blocks()))
def test_the_commands(lines, stand_ins, tool, tmp_path):
    shutil.copytree(
        stand_ins,
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("demo") if "demo.yaml" in str(lines) else None,
    )
    before = set(tmp_path.rglob("*"))
    printed, address = "", []
    with ExitStack() as stack:
        for words in map(words_of, lines):
            if words[0] == "serve":
                address = ["--port", stack.enter_context(mrd.server(*words[1:-1])).port]
            else:
                printed += tool(*words, *address)
    assert printed or set(tmp_path.rglob("*")) > before


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_draws_its_picture(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(script.parent)
    runpy.run_path(str(script))
    with Image.open(f"{script.stem}.png") as drawn, Image.open(script.with_suffix(".png")) as shown:
        assert drawn.size == shown.size
        assert np.abs(np.float32(drawn) - np.float32(shown)).mean() < 8
    assert f"]({script.name})" in (script.parent / "README.md").read_text()


def test_each_method_has_its_row():
    page = (ROOT / "docs/models.md").read_text()
    assert [name for name in MODELS.names if f"`{name}`" not in page] == []
