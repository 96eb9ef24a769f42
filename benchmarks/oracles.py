"""Drives DIRECT 2.2.0 and fastMRI 0.3.0, for the tests and the benchmarks. `make peers` installs them.

The peers hold complex numbers as a last axis of two: k-space is [batch, coil, H, W, 2].
"""

import sys
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock, patch

import torch

import recon
from recon.physics.algebra import reference_image
from recon.weights.peers.direct import UNETS
from recon.weights.peers.names import renamed

sys.path.append(str(Path(__file__).parent.parent / ".peers"))
AS_DIRECT = ("recurrent_varnet", "vsharp", "lpdnet", "joint_icnet", "iter_dual_net", "var_split_net", "conj_grad_net")


@cache
def direct_transforms():
    # Its transforms import a compiled module for self-supervision, which loads only on Python 3.12.
    sys.modules.setdefault("direct.ssl._gaussian_fill", MagicMock())
    from direct.data import mri_transforms

    return mri_transforms


def direct_rim(steps=8, hidden_channels=64, **options):
    from direct.data import transforms
    from direct.nn.rim.rim import RIM

    options = {"depth": 2, "no_parameter_sharing": False, "image_initialization": "sense", **options}
    return RIM(transforms.fft2, transforms.ifft2, hidden_channels, length=steps, **options)


def direct_map_net(channels=8, pools=4):
    from direct.nn.unet.unet_2d import UnetModel2d

    return UnetModel2d(2, 2, channels, pools, 0.0)


def pairs(x):
    return torch.view_as_real(torch.as_tensor(x))


def five_axes(mask):
    """A (W,) or (H, W) mask as the peers shape it."""
    mask = torch.as_tensor(mask)
    return mask.reshape(1, 1, -1, mask.shape[-1], 1)


def direct_reconstruct(rim, kspace, mask, calibration=None, maps=None, map_net=None):
    """The magnitudes of the iterates at DIRECT's working scale, and that scale, for complex [batch, coil, H, W]."""
    from direct.data import transforms

    pipeline = direct_transforms()
    mask = five_axes(mask)
    sample = pipeline.ComputeScalingFactorModule()({"masked_kspace": pairs(kspace) * mask})
    sample = pipeline.NormalizeModule()(sample)
    if maps is None:
        # Its window is built on the default device.
        with torch.device(kspace.device):
            estimator = pipeline.EstimateSensitivityMapModule("masked_kspace", gaussian_sigma=0.7)
            maps = estimator({**sample, "acs_mask": five_axes(calibration)})["sensitivity_map"]
    else:
        maps = pairs(maps)
    if map_net is not None:
        maps = torch.stack([map_net(coil.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) for coil in maps.unbind(1)], 1)
        maps = transforms.safe_divide(maps, transforms.root_sum_of_squares(maps, dim=1)[:, None, ..., None])
    iterates, _ = rim(None, sample["masked_kspace"], mask, maps)
    return [transforms.modulus(x.permute(0, 2, 3, 1)) for x in iterates], sample["scaling_factor"][:, None, None]


def direct_loss(iterates, target):
    """L1 + (1 − SSIM), averaged over the iterates, as DIRECT's RIM trains."""
    from direct.functionals import SSIMLoss

    ssim, data_range = SSIMLoss().to(target.device), target.max()[None]
    losses = [(x - target).abs().mean() + ssim(x[:, None], target[:, None], data_range) for x in iterates]
    return sum(losses) / len(losses)


def direct_network(name, small=False):
    """One of DIRECT's networks, the options that make ours the same, and the rules that rename its weights to ours.

    It has the reference size unless `small`. The rules are None where `load_model` imports the weights itself.
    """
    from direct.data.transforms import fft2, ifft2
    from direct.nn.conjgradnet.conjgradnet import ConjGradNet
    from direct.nn.iterdualnet.iterdualnet import IterDualNet
    from direct.nn.jointicnet.jointicnet import JointICNet
    from direct.nn.lpd.lpd import LPDNet
    from direct.nn.recurrentvarnet.recurrentvarnet import RecurrentVarNet
    from direct.nn.varsplitnet.varsplitnet import MRIVarSplitNet
    from direct.nn.vsharp.vsharp import VSharpNet

    def pick(reference, tiny):
        return tiny if small else reference

    def unets(*prefixes, channels):
        sizes = {"num_filters": pick(channels, 3), "num_pool_layers": pick(4, 2), "conv_out_bias": name != "vsharp"}
        return {f"{prefix}unet_{key}": value for prefix in prefixes for key, value in sizes.items()}

    if name == "recurrent_varnet":
        options = {"learned_initializer": True, "initializer_initialization": "sense", "initializer_multiscale": 3}
        return RecurrentVarNet(fft2, ifft2, 2, pick(8, 3), pick(128, 6), pick(4, 3), **options), {}, None
    if name == "vsharp":
        options = unets("image_", channels=32)
        return VSharpNet(fft2, ifft2, pick(12, 3), pick(10, 2), auxiliary_steps=-1, **options), {}, None
    if name == "lpdnet":
        options = unets("primal_", "dual_", channels=8)
        return LPDNet(fft2, ifft2, pick(15, 3), 5, 5, "UNET", "NORMUNET", **options), {}, None
    if name == "joint_icnet":
        return JointICNet(fft2, ifft2, pick(10, 3), **unets("image_", "kspace_", "sens_", channels=8)), {}, None
    if name == "iter_dual_net":
        options = unets("image_", "kspace_", channels=8)
        return IterDualNet(fft2, ifft2, pick(10, 3), kspace_no_parameter_sharing=False, **options), {}, None
    if name == "var_split_net":  # the small one has the k-space branch too
        options = unets("image_", channels=32)
        options |= pick({}, {"kspace_model_architecture": "unet", **unets("kspace_", channels=0)})
        ours = pick({}, {"steps": 3, "channels": 3, "depth": 2, "kspace_channels": 3, "kspace_depth": 2})
        names = {"image_nets": "nets", "learning_rate_reg": "alpha", "learning_rate_k": "gamma"}
        names["learning_rate_dc"] = "descent.sizes"
        return MRIVarSplitNet(fft2, ifft2, pick(8, 3), 8, **options), ours, names
    options = unets("", channels=32)
    return (
        ConjGradNet(fft2, ifft2, pick(12, 3), "normunet", "zeros", cg_iters=12, cg_tol=1e-8, **options),
        {"cg_steps": 12},
        None,
    )


def copy_of(name, network, options, rules, folder):
    """Our model with the weights of DIRECT's."""
    if rules is None:
        torch.save({"model": network.state_dict()}, folder / "direct.pt")
        return recon.load_model(folder / "direct.pt", "direct", **options)
    rules = (*((rf"^{old}\b", new) for old, new in rules.items()), *UNETS)
    model = recon.load_model(name, **options)
    model.load_state_dict(renamed(network.state_dict(), rules))
    return model


def direct_engine(config, folder):
    """What DIRECT itself builds from a config: its engine, with the networks inside, and the merged config."""
    direct_transforms()
    for module in ("torchvision", "torchvision.utils", "direct.common._gaussian", "direct.common._poisson"):
        sys.modules.setdefault(module, MagicMock())
    from direct import environment

    with patch.object(environment, "setup_logging"), patch("signal.signal"):
        return environment.setup_common_environment("run", folder, str(config), "cpu", 0, mixed_precision=False)


def direct_dataset(env, path, mask=None):
    """DIRECT's data set of one file, with its transforms for inference. A Calgary file gets the (H, W) `mask`."""
    from direct.common.subsample import CalgaryCampinasMaskFunc
    from direct.data.datasets import build_dataset_from_input
    from direct.inference import build_inference_transforms

    masks = None
    if mask is not None:
        with patch.object(CalgaryCampinasMaskFunc, "_CalgaryCampinasMaskFunc__load_masks") as download:
            download.return_value = {mask.shape: (mask[None], 1)}
            masks = CalgaryCampinasMaskFunc([5])
        masks.shapes = [mask.shape]
        # It would calibrate on the whole disc, with the samples that the mask lacks. No real scan has those.
        disc = masks.circular_centered_mask(mask.shape, 18)
        masks.circular_centered_mask = lambda *_: disc & mask.reshape(disc.shape)
    dataset = env.cfg.inference.dataset
    transforms = build_inference_transforms(env, masks, dataset)
    return build_dataset_from_input(transforms, dataset, data_root=path.parent, filenames_filter=[path])


def direct_train(env, dataset, steps):
    """A few steps of its own engine, so that the networks come to depend on its conventions."""
    engine = env.engine
    engine.ndim = dataset.ndim
    weights = [weight for model in (engine.model, *engine.models.values()) for weight in model.parameters()]
    optimizer = torch.optim.Adam(weights, 3e-3)
    losses = engine.build_loss()
    for step in range(steps):
        optimizer.zero_grad()
        engine._do_iteration(torch.utils.data.default_collate([dataset[step % len(dataset)]]), losses)
        optimizer.step()


def direct_predict(env, dataset, checkpoint):
    """The volume, as DIRECT's own inference makes it from a checkpoint."""
    volumes, _ = env.engine.predict(dataset, checkpoint.parent, checkpoint, num_workers=0)
    return volumes[0][0][:, 0]


def direct_image(network, kspace, mask, maps):
    """The magnitude that one of those networks makes of complex [batch, coil, H, W] data, as it is."""
    mask = five_axes(mask)
    result = network(masked_kspace=pairs(kspace) * mask, sampling_mask=mask, sensitivity_map=pairs(maps))
    result = torch.view_as_complex((result[-1] if isinstance(result, list) else result).contiguous())
    return result.abs() if result.ndim == 3 else reference_image(result, (slice(None),) * 2)


def our_image(model, kspace, mask, maps):
    mask = five_axes(mask)[:, :, None, :, :, 0]
    return model(recon.Measurement(kspace[:, :, None] * mask, mask, None, maps[:, None, :, None])).magnitude()[:, 0]
