"""A user's own code, which the tests reach by import path."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from iopath.common.file_io import PathHandler
from torch import nn

from recon import Estimate
from recon.models import Needs


class MyNet(nn.Module):
    def __init__(self, width=2, gain=1.0):
        super().__init__()
        self.gain = gain
        self.net = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, y):
        x = y.adjoint(y.kspace).abs()
        return Estimate((self.gain * x + self.net(x.flatten(0, 2)[:, None]).reshape(x.shape),))


class Eventful(MyNet):
    """Has dropout and batch norm, and calls `event` with its mode before each pass."""

    event = None

    def __init__(self):
        super().__init__()
        self.net.insert(1, nn.Sequential(nn.BatchNorm2d(2), nn.Dropout(0.3)))

    def forward(self, y):
        if Eventful.event:
            Eventful.event(self.training)
        return super().forward(y)


def at_call(number, training, action=lambda: signal.raise_signal(signal.SIGTERM)):
    """An event for `Eventful` that acts on one call of that mode."""
    calls = []

    def event(mode):
        calls.append(mode)
        if mode == training and calls.count(mode) == number:
            action()

    return event


class BreaksOnRankOne(MyNet):
    """Meanwhile rank 0 is stuck, as it would be in an NCCL collective."""

    def forward(self, y):
        if os.environ["RANK"] == "1":
            raise ZeroDivisionError("a bug on rank one")
        time.sleep(1000)


class Hungry(MyNet):
    def forward(self, y):
        return torch.empty(2**60, dtype=torch.uint8)


class NanGradient(MyNet):
    def forward(self, y):
        return Estimate((super().forward(y).iterates[0] + (0 * self.net[0].bias.sum()).sqrt(),))


class NanOutput(MyNet):
    def forward(self, y):
        return Estimate((super().forward(y).iterates[0] * torch.nan,))


def checkerboard(rng, shape, acceleration, fraction):
    rows, columns = np.indices(shape)
    centre = (abs(rows - shape[0] // 2) < 3) & (abs(columns - shape[1] // 2) < 3)
    return (rows + columns) % int(acceleration) == 0, centre


def cubic(images, target, data_range):
    return (images - target).abs().pow(3).mean((-3, -2, -1))


_loss_calls = itertools.count(1)


def l2_that_may_stop(images, target, data_range):
    """The process gets a SIGTERM at the call whose number is in STOP_AT_CALL."""
    if str(next(_loss_calls)) == os.environ.get("STOP_AT_CALL"):
        signal.raise_signal(signal.SIGTERM)
    return (images - target).square().mean((-3, -2, -1))


class Bucket(PathHandler):
    """bucket://, kept in the folder `root`. Like an object store, it hands out copies."""

    root = None

    def _file(self, path):
        return self.root / path.removeprefix("bucket://")

    def _get_supported_prefixes(self):
        return ["bucket://"]

    def _get_local_path(self, path, **options):
        copy = self.root.parent / "cache" / path.replace("/", "_")
        copy.parent.mkdir(exist_ok=True)
        return str(copy if copy.exists() else shutil.copy(self._file(path), copy))

    def _open(self, path, mode="r", **options):
        return self._file(path).open(mode)

    def _isdir(self, path, **options):
        return self._file(path).is_dir()

    def _ls(self, path, **options):
        return os.listdir(self._file(path))

    def _mkdirs(self, path, **options):
        self._file(path).mkdir(parents=True, exist_ok=True)

    def _rm(self, path, **options):
        self._file(path).unlink()


class Pausing(MyNet):
    """While the folder EVENTS holds a file `pause`, each step is slow."""

    def forward(self, y):
        events = Path(os.environ["EVENTS"])
        if (events / "pause").exists():
            (events / "paused").touch()
            time.sleep(5)
        return super().forward(y)


class Noisy(MyNet):
    """Draws from every global generator, in tests too."""

    def forward(self, y):
        (image,) = super().forward(y).iterates
        return Estimate((image + 0.1 * torch.randn_like(image) * np.random.random() * random.random(),))


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.full((1,), 0.5 + 0.5j))
        self.register_buffer("passes", torch.tensor(0))

    def forward(self, y):
        self.passes += self.training
        return Estimate((self.gain * y.adjoint(y.kspace),))


class Loud(MyNet):
    """Its features are too large for fp16."""

    def forward(self, y):
        x = y.adjoint(y.kspace).abs()
        return Estimate((x + 1e-6 * self.net(1e6 * x.flatten(0, 2)[:, None]).float().reshape(x.shape),))


class Failing(MyNet):
    """Raises `error`, as a backend would in the middle of a step."""

    error = None

    def forward(self, y):
        raise Failing.error


def eventful_lines(rng, shape, acceleration, fraction):
    """A mask that misbehaves wherever a slice is read, as the files in the folder EVENTS tell it to.

    It removes a file `die_once`, and dies. With `die` it always does. With `stall` it counts its draws there, and
    from the number in that file on, stalls.
    """
    events = Path(os.environ["EVENTS"])
    if shape[1] == 32:  # A config is checked with another width.
        if multiprocessing.parent_process():
            with suppress(FileNotFoundError):
                (events / "die_once").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            if (events / "die").exists():
                os.kill(os.getpid(), signal.SIGKILL)
        if (events / "stall").exists() and os.environ.get("RANK", "1") == "1":
            with (events / "draws").open("a") as draws:
                draws.write(".")
            if (events / "draws").stat().st_size >= int((events / "stall").read_text()):
                (events / "stalled").touch()
                time.sleep(1000)
    columns = np.arange(shape[1])[None]
    return columns % int(acceleration) == rng.randint(acceleration), abs(columns - shape[1] // 2) < 3


class Hopeful(nn.Module):
    """The zero-filled image, which expects an error of this share of itself."""

    needs = Needs(input="kspace")

    def __init__(self, share=0.05):
        super().__init__()
        self.share = share

    def forward(self, y):
        image = y.coil_images.abs().square().sum(1).sqrt()
        return Estimate((image[:, None],), extras={"error": self.share * image})


class HopefulLearner(Hopeful):
    """It has a weight, and so can be trained."""

    def __init__(self):
        super().__init__(share=0.01)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, y):
        estimate = super().forward(y)
        return Estimate((self.gain * estimate.iterates[0],), extras=estimate.extras)


def largest_error(image, target):
    assert image.dtype == torch.float32
    assert image.shape[1] == 1
    assert image.ndim == 4
    return (image - target).abs().max().item()


class Features(nn.Module):
    """Like LPIPS, it has weights and gives a value for each image."""

    higher_is_better = False

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout())

    def forward(self, image, target):
        return (self.net(image) - self.net(target)).square().mean((1, 2, 3), keepdim=True)


class FeatureLoss(Features):
    def forward(self, images, target, data_range):
        stacks = (x.reshape(-1, 1, *x.shape[-2:]) for x in torch.broadcast_tensors(images, target))
        return super().forward(*stacks).reshape(*images.shape[:2], -1).mean(-1)


def error_map(image, target):
    return image - target


def mean_of_the_batch(images, target, data_range):
    return (images - target).abs().mean()


def mean_of_each_iterate(images, target, data_range):
    return (images - target).abs().flatten(1).mean(1)


class WithExtras(MyNet):
    def forward(self, y):
        (x,) = super().forward(y).iterates
        return Estimate((x,), extras={"attention": torch.ones_like(x[:, 0]), "other": x[:, 0]})


class Linear(torch.nn.Conv2d):
    def __init__(self, inputs, outputs, channels, depth):
        super().__init__(inputs, outputs, 3, padding=1)


class PixelHead(torch.nn.Conv2d):
    def __init__(self, classes, channels, pools):
        super().__init__(1, classes, 1)


class FirstFree(torch.nn.Module):
    def __init__(self, size):
        super().__init__()

    def forward(self, free, budget, chances):
        return (free.flatten(1).cumsum(1) <= budget[:, None]).reshape(free.shape)
