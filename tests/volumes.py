"""Small 3-D scans with a known truth."""

import numpy as np
import torch

import recon
from recon.physics import fftc, nufft

SHAPE = (16, 20, 18)
SPACE = (-3, -2, -1)


def body(shape=SHAPE):
    """An ellipsoid with a dark ball, and a bright one off its centre along every axis."""
    z, u, v = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")

    def ball(radius, *centre):
        distance = np.sqrt((z - centre[0]) ** 2 + (u - centre[1]) ** 2 + (v - centre[2]) ** 2)
        return np.clip(6 * (radius - distance) + 0.5, 0, 1)

    return ball(0.8, 0, 0, 0) + ball(0.22, 0.3, -0.35, 0.2) - 0.5 * ball(0.3, -0.2, 0.2, -0.2)


def coil_images(image, coils=4):
    """Under coils that vary along all axes, and whose RSS is 1."""
    z, u, v = np.meshgrid(*(np.linspace(-1, 1, size) for size in image.shape), indexing="ij")
    numbers = np.arange(coils)[:, None, None, None]
    offset = u + 1j * v - 1.6 * np.exp(2j * np.pi * numbers / coils)
    maps = offset * np.exp(0.4j * z * numbers) / (abs(offset) ** 2 + (z - (-1) ** numbers) ** 2) ** 1.2
    return (maps / np.linalg.norm(maps, axis=0) * image).astype(np.complex64)


def spokes(shape=SHAPE, acceleration=1.5):
    return recon.masks.draw_trajectory("spokes_3d", shape, acceleration)


def sampled(images, trajectory):
    return nufft(torch.from_numpy(images), torch.from_numpy(trajectory.astype(np.float32))).numpy()


def write_cartesian(path, image, mask=True, noise=0.0, coils=4):
    """As a .npy file, which is read with AXES."""
    kspace = fftc(coil_images(image, coils), SPACE)
    kspace = kspace + noise * np.random.default_rng(0).standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    np.save(path, (kspace * mask).astype(np.complex64))
    return path


AXES = "coil,readout,phase,partition"
