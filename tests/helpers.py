"""Test data and reference results, made with NumPy and scikit-image alone."""

import json
import resource
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import scipy.signal
import soak
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import recon

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
TINY = [
    *("DEVICE=cpu", "SIMULATED.VOLUMES=[3,2,2]", "SIMULATED.SLICES=2", "SIMULATED.SIZES=[32]", "SIMULATED.COILS=[2]"),
    *("SOLVER.MAX_EPOCH=2", "TRAIN.BATCH_SIZE=2", "DATA_LOADER.NUM_WORKERS=0", "LOG_PERIOD=2"),
    *("TENSORBOARD.ENABLE=False", "LOG_MODEL_INFO=False"),
]
RIM = ["MODEL.ARGS.steps=2", "MODEL.ARGS.hidden_channels=8"]
OVERLAP = "DATA.ALLOW_OVERLAP=True"  # for the tests whose few scans serve every split
ZERO_FILLED = ["MODEL.MODEL_NAME=zero_filled", "TRAIN.ENABLE=False"]
CLASSICAL = ("cg_sense", "l1_wavelet", "tv", "grappa")
FOR_SERIES = ("temporal_tv", "low_rank", "series_net", "pretrained_series")
TUNED_BART = {"brain_16ch.h5": (30.59, 0.8231), "brain_7ch.h5": (34.22, 0.8673), "prescan_16ch.h5": (22.19, 0.7177)}
_NET = {"channels": 4, "depth": 1}
_BOTH = {**_NET, "kspace_channels": 2, "kspace_depth": 1}
SMALL = {
    "rim": {"steps": 2, "hidden_channels": 8},
    "unet": {"channels": 2, "pools": 2},
    "varnet": {"cascades": 2, "channels": 2, "depth": 2, "map_channels": 2, "map_pools": 1},
    "cirim": {"cascades": 2, "steps": 2, "hidden_channels": 8},
    "recurrent_varnet": {"steps": 2, "hidden_channels": 8, "layers": 2},
    "vsharp": {"steps": 2, "data_steps": 2, **_NET},
    "xpdnet": {"steps": 2, "primal": 2, "channels": 8, "depth": 2},
    "lpdnet": {"steps": 2, "primal": 2, "dual": 2, **_BOTH},
    "kikinet": _BOTH,
    "joint_icnet": {"steps": 2, **_NET, "kspace_channels": 2, "map_channels": 2},
    "iter_dual_net": {"steps": 2, **_BOTH},
    "var_split_net": {"steps": 2, "data_steps": 2, **_BOTH},
    "conj_grad_net": {"steps": 1, "cg_steps": 2, **_NET},
    "modl": {"steps": 2, "cg_steps": 2, "channels": 4, "depth": 2},
    "multi_domain_net": {"channels": 4, "pools": 1},
    "promptmr": {"cascades": 1, "adjacent": 3, "channels": 4, "map_channels": 2, "attention": False},
    "espirit_net": {"stages": 2, "channels": 8, "cg_steps": 1},
    "espirit_net_2": {"stages": 2, "channels": 8, "cg_steps": 1},
}


def named(name, **options):
    """The words that choose a small model."""
    return [f"MODEL.MODEL_NAME={name}", *(f"MODEL.ARGS.{k}={v}" for k, v in {**SMALL[name], **options}.items())]


def fft(x):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x, (-2, -1)), norm="ortho"), (-2, -1))


def ifft(x):
    return np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(x, (-2, -1)), norm="ortho"), (-2, -1))


def rss(kspace):
    return np.linalg.norm(ifft(kspace), axis=1)


def crop(x, rows, columns):
    top, left = (x.shape[-2] - rows) // 2, (x.shape[-1] - columns) // 2
    return x[..., top : top + rows, left : left + columns]


def noise(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(np.complex64)


def kspace(slices=2, coils=3, rows=24, columns=32, seed=0, scale=1e-4):
    """Of a textured disc, under smooth coils."""
    u, v = np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, columns)
    disc = (u**2 + v**2 < 0.6) * (1 + 0.2 * noise(slices, 1, rows, columns, seed=seed).real)
    maps = np.stack([np.exp((np.cos(c) + 1j) * u + (np.sin(c) - 0.5j * c) * v) for c in range(coils)])
    return (scale * fft(disc * maps + 0.02 * noise(slices, coils, rows, columns, seed=seed + 1))).astype(np.complex64)


def line_mask(columns, step=3, centre=6):
    mask = np.arange(columns) % step == 0
    mask[(columns - centre + 1) // 2 :][:centre] = True
    return mask


def header(encoded, recon, centre=None, maximum=None, extra=""):
    centre, maximum = encoded[1] // 2 if centre is None else centre, maximum or encoded[1] - 1
    return (
        f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{extra}<encoding>'
        f"<encodedSpace><matrixSize><x>{encoded[0]}</x><y>{encoded[1]}</y><z>1</z></matrixSize></encodedSpace>"
        f"<reconSpace><matrixSize><x>{recon[0]}</x><y>{recon[1]}</y><z>1</z></matrixSize></reconSpace>"
        f"<encodingLimits><kspace_encoding_step_1><minimum>0</minimum><maximum>{maximum}</maximum>"
        f"<center>{centre}</center></kspace_encoding_step_1></encodingLimits></encoding></ismrmrdHeader>"
    )


def write(path, attrs=None, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file[name] = value
        file.attrs.update(attrs or {})
    return path


def write_scan(path, data=None, size=None, **shape):
    """A training file in fastMRI's layout."""
    data = kspace(**shape) if data is None else data
    size = size or data.shape[-2:]
    target = crop(rss(np.nan_to_num(data)), *size).astype(np.float32)
    xml = header(data.shape[-2:], size)
    return write(path, {"max": target.max()}, kspace=data, reconstruction_rss=target, ismrmrd_header=xml)


def write_mat73(path, **arrays):
    """The arrays are given in MATLAB's order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = (
                np.rec.fromarrays([array.T.real, array.T.imag], names="real,imag")
                if np.iscomplexobj(array)
                else array.T
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def visible(folder):
    """Its entries, without recon's hidden notes."""
    return sorted(folder.glob("[!.]*"))


def with_weights(name, **options):
    """A model with random weights, as if a checkpoint had held them."""
    return recon.load_model(recon.load_model(name, **options).state_dict(), model_name=name, **options)


def read(path, name="reconstruction"):
    with h5py.File(path) as file:
        return file[name][()]


def reference_scores(image, target):
    image, target = image.astype(float), target.astype(float)
    ssim = [structural_similarity(t, x, data_range=target.max()) for t, x in zip(target, image, strict=True)]
    psnr = peak_signal_noise_ratio(target, image, data_range=target.max())
    return {"ssim": np.mean(ssim), "psnr": psnr, "nmse": ((image - target) ** 2).sum() / (target**2).sum()}


def scores(folder, name="*"):
    (path,) = folder.glob(f"test/{name}/scores.json")
    return json.loads(path.read_text())


def records(folder, split="train"):
    return [record for record in soak.records(folder) if record["split"] == split]


def reconstruction(folder, name):
    (path,) = folder.glob(f"test/*/reconstructions/{name}")
    return read(path)


def stored(folder, name=None):
    """A run's checkpoint; by default the newest."""
    path = folder / "checkpoints" / name if name else max((folder / "checkpoints").glob("checkpoint_*.pyth"))
    return torch.load(path, weights_only=True)


def relative_error(x, reference):
    """It is never NaN, which would pass any test that is written as a negation."""
    x, reference = (a.numpy(force=True) if isinstance(a, torch.Tensor) else np.asarray(a) for a in (x, reference))
    assert x.shape == reference.shape
    assert np.isfinite(x).all()
    assert np.isfinite(reference).all()
    assert reference.any()
    return np.linalg.norm((x - reference).astype(complex)) / np.linalg.norm(reference.astype(complex))


def oracle(program, *words, cwd):
    """Runs one of Debian's programs, or skips the test. Returns what it prints."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed; .ci/run installs it")
    done = subprocess.run([program, *map(str, words)], cwd=cwd, check=True, capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def write_cfl(path, array):
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))} \n# Creator\ntests\n")
    array.astype(np.complex64).T.tofile(path.with_suffix(".cfl"))
    return path.with_suffix(".cfl")


def read_cfl(path):
    shape = [int(size) for size in path.with_suffix(".hdr").read_text().splitlines()[1].split()]
    return np.fromfile(path.with_suffix(".cfl"), np.complex64).reshape(shape, order="F").squeeze()


def shape_error(x, reference):
    """The relative error once the scales are matched."""
    x, reference = x.astype(float), reference.astype(float)
    return relative_error(x * (x * reference).sum() / (x * x).sum(), reference)


def torchrun_command(processes, *words, launcher=("--standalone",)):
    start = [sys.executable, "-m", "torch.distributed.run", *launcher, f"--nproc_per_node={processes}"]
    return [*start, str(ROOT / "tools/run_net.py"), *TINY, *map(str, words)]


def torchrun(processes, *words, check=True):
    result = subprocess.run(torchrun_command(processes, *words), capture_output=True, text=True, timeout=400)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def skip_unless_mounting_works(folder):
    probe = [*soak.with_a_small_disk(folder, 64), "true"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system in a namespace of its own")


def on_a_small_disk(folder, kib, *words, script="tools/run_net.py"):
    """Runs a tiny job in a folder that, for this job alone, is a file system of that size."""
    skip_unless_mounting_works(folder)
    command = [*soak.with_a_small_disk(folder, kib), sys.executable, ROOT / script, *TINY, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400)


@contextmanager
def limited(kind, soft):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def little_memory():
    return limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 300 * 2**20)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def reference_vif(image, target):
    """The recipe of the Calgary-Campinas challenge, a rule at a time."""
    kept = available = 0
    for size in (17, 9, 5, 3):
        window = np.outer(*[scipy.signal.windows.gaussian(size, size / 5)] * 2)

        def blur(x, window=window):
            return scipy.signal.convolve2d(x, window / window.sum(), "valid")

        if size < 17:
            image, target = blur(image)[::2, ::2], blur(target)[::2, ::2]
        own, reference = (np.maximum(blur(x * x) - blur(x) ** 2, 0) for x in (image, target))
        shared = blur(image * target) - blur(image) * blur(target)
        gain = shared / (reference + 1e-10)
        noise = own - gain * shared
        flat = reference < 1e-10
        gain[flat], noise[flat], reference[flat] = 0, own[flat], 0
        gain[own < 1e-10] = noise[own < 1e-10] = 0
        noise[gain < 0] = own[gain < 0]
        kept += np.log10(1 + np.maximum(gain, 0) ** 2 * reference / (np.maximum(noise, 1e-10) + 0.4)).sum()
        available += np.log10(1 + reference / 0.4).sum()
    return kept / available
