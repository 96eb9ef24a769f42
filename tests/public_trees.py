"""Tiny copies of the public data sets' folders, after their owners' descriptions. Every axis has another size."""

import json

import h5py
import helpers
import numpy as np
from helpers import crop, ifft, kspace, line_mask, write, write_mat73, write_scan
from raw_files import lines_of, write_ismrmrd


def calgary_kspace(slices=3, coils=3, rows=46, columns=50, seed=0):
    """(slices, ny, nz, coils), whose image is upright under NumPy's plain ifft2. The last 15% are not acquired."""
    images = ifft(kspace(slices, coils, rows, columns, seed, scale=3e4))
    data = np.fft.fftshift(np.fft.fft2(images), (-2, -1)).transpose(0, 2, 3, 1)
    data[:, :, int(np.ceil(0.85 * columns)) :] = 0
    return np.ascontiguousarray(data, np.complex64)


def write_calgary(path, data):
    return write(path, kspace=np.ascontiguousarray(data, np.complex64).view(np.float32))


def radii(rows, columns):
    return np.hypot(np.arange(rows)[:, None] - rows // 2, np.arange(columns) - columns // 2)


def calgary_mask(rows=46, columns=50):
    """Full to a radius of 16, as the challenge's are."""
    mask = (radii(rows, columns) <= 16) | (np.random.default_rng(0).random((rows, columns)) < 0.15)
    return mask & (np.arange(columns) < np.ceil(0.85 * columns))


def cine(slices=3, frames=4, coils=2, nx=44, ny=54, seed=0):
    """(nx, ny, coils, slices, frames), as MATLAB shows it."""
    return kspace(slices * frames, coils, nx, ny, seed).reshape(slices, frames, coils, nx, ny).transpose(3, 4, 2, 0, 1)


def uniform_mask(nx, ny, rate, lines):
    mask = np.zeros((nx, ny))
    mask[:, ::rate] = mask[:, ny // 2 - lines // 2 : ny // 2 + lines // 2] = 1
    return mask


def fastmri(root):
    for first, split in ((0, "train"), (4, "val")):
        for seed, width in enumerate((66, 70), first):
            write_scan(root / f"multicoil_{split}/file{seed}.h5", kspace(2, 3, 48, width, seed), (24, 24))
    data, mask = kspace(2, 3, 48, 34), line_mask(34, 4)
    header = helpers.header((48, 34), (24, 24))
    write(root / "multicoil_test/file9.h5", {"acceleration": 4}, kspace=data * mask, mask=mask, ismrmrd_header=header)


def m4raw(root):
    for seed, split in enumerate(("train", "val", "test")):
        data = kspace(2, 4, 64, 96, seed)
        data[..., :11] = data[..., 85:] = 0
        header = helpers.header((64, 96), (64, 96), centre=37, maximum=73)
        target = helpers.rss(data).astype("f4")
        write(
            root / f"multicoil_{split}/2022061203_T101.h5",
            kspace=data,
            reconstruction_rss=target,
            ismrmrd_header=header,
        )


def write_prostate(path, data, **changes):
    """Of fully sampled (slices, coils, readout, phase) data. Its target is made as its authors make it."""
    odd = np.arange(data.shape[-1]) % 2
    rows, columns = data.shape[-2:]
    spare = rows - columns
    padded = np.pad(data, ((0, 0), (0, 0), (0, 0), (spare // 2, spare - spare // 2)))
    datasets = {
        "kspace": np.stack([data * odd, data * (1 - odd), data * odd]).astype(np.complex64),
        "calibration_data": data[..., columns // 2 - 6 : columns // 2 + 6],
        "reconstruction_rss": crop(helpers.rss(padded)[:, ::-1], 24, 24),
        "ismrmrd_header": helpers.header((rows, columns), (24, 24)),
    }
    return write(path, {"acquisition": "AXT2", "patient_id": f"SECRET {path.stem}"}, **datasets | changes)


def prostate(root):
    for number, folder in enumerate(("training_T2_1", "training_T2_2", "validation_T2")):
        write_prostate(root / folder / f"file_prostate_AXT2_00{number}.h5", kspace(2, 3, 64, 45, number))


def calgary(root):
    for seed, split in enumerate(("Train", "Val")):
        write_calgary(root / split / "e14089s3_P53248.7.h5", calgary_kspace(3, 2, 120, 110, seed))
    mask = calgary_mask(120, 110)[..., None]
    write_calgary(root / "Test/test_12_channel/Test-R=5/e14553s5_P44544.7.h5", calgary_kspace(3, 2, 120, 110) * mask)


def cmrxrecon_2023(root):
    base = root / "MultiCoil/Cine"
    for seed, person in enumerate(("P001", "P002")):
        data, mask = cine(seed=seed), uniform_mask(44, 54, 4, 24)
        write_mat73(base / "TrainingSet/FullSample" / person / "cine_sax.mat", kspace_full=data)
        folder = base / "ValidationSet/AccFactor04" / person
        write_mat73(folder / "cine_sax.mat", kspace_sub04=data * mask[..., None, None, None])
        write_mat73(folder / "cine_sax_mask.mat", mask04=mask)


def _later_cmrxrecon(root, variable, task, lines, site=""):
    for modality, name, data in (("Cine", "cine_lax", cine(1)), ("BlackBlood", "blackblood", cine(3, 1)[..., 0])):
        base = root / "MultiCoil" / modality
        mask = uniform_mask(44, 54, 4, lines)
        for gain, person in enumerate((f"{site}P001", f"{site}P010"), 1):
            write_mat73(base / "TrainingSet/FullSample" / person / f"{name}.mat", **{variable: gain * data})
        undersampled = (data.T * mask.T).T
        write_mat73(base / f"ValidationSet/UnderSample_{task}/{site}P001/{name}_kus_Uniform4.mat", kus=undersampled)
        write_mat73(base / f"ValidationSet/Mask_{task}/{site}P001/{name}_mask_Uniform4.mat", mask=mask)


def cmrxrecon_2024(root):
    _later_cmrxrecon(root, "kspace_full", "Task1", 16)


def cmrxrecon_2025(root):
    _later_cmrxrecon(root, "kspace", "TaskR1", 20, site="Center001/UIH_30T_umr780/")


def write_skm_tea(path, rows=11, ky=64, kz=88, coils=3, seed=0):
    """Returns its SENSE images, (x, ky, kz, echoes)."""
    data = kspace(2 * rows, coils, ky, kz, seed).reshape(2, rows, coils, ky, kz)
    inner = np.zeros((ky, kz), bool)
    crop(inner, 52, 44)[:] = True
    coil_images = ifft(data * inner)
    maps = coil_images[0] / np.linalg.norm(coil_images[0], axis=1, keepdims=True)
    images = (maps.conj() * coil_images).sum(2).transpose(1, 2, 3, 0)
    write(
        path,
        kspace=(data * inner).transpose(1, 3, 4, 0, 2).astype(np.complex64),
        maps=maps.transpose(0, 2, 3, 1)[..., None].astype(np.complex64),
        target=images[..., None].astype(np.complex64),
    )
    with h5py.File(path, "a") as file:
        for rate in (6, 8):
            mask = np.random.default_rng(rate).random((52, 44)) < 0.6 / rate
            crop(mask, 12, 12)[:] = True
            file[f"masks/poisson_{rate}.0x"] = mask
    return images


def skm_tea(root):
    (root / "annotations/v1.0.0").mkdir(parents=True)
    for number, split in enumerate(("train", "val", "test")):
        write_skm_tea(root / f"files_recon_calib-24/MTR_00{number}.h5", rows=11 if split == "test" else 1, seed=number)
        images = [{"id": 1, "file_name": f"MTR_00{number}.h5", "scan_id": f"MTR_00{number}"}]
        (root / f"annotations/v1.0.0/{split}.json").write_text(json.dumps({"info": {}, "images": images}))


def ocmr(root):
    root.mkdir()
    for name, columns in {
        "fs_0001_1_5T": None,
        "fs_0010_3T": None,
        "us_0001_3T": np.flatnonzero(line_mask(40)),
    }.items():
        data = kspace(3, 2, 32, 40, seed=len(name))
        lines = [line for frame, each in enumerate(data) for line in lines_of(each, columns, phase=frame)]
        write_ismrmrd(root / f"{name}.h5", lines, (32, 40, 1), (16, 40, 1))
