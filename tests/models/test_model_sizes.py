"""Every network has the parameters of its reference."""

import pytest
import torch

import recon
from recon.models.blocks.denoisers import network

JOINT = {"steps": 2, "denoiser": "norm_unet", "channels": 4, "kspace_channels": 4, "map_channels": 2}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "args", "count"),
    [
        ("rim", {}, 94_082),
        ("rim", {"learned_state": True}, 167_682),
        ("rim", {"steps": 16, "hidden_channels": 128}, 360_194),
        ("rim", {"steps": 16, "hidden_channels": 128, "learned_state": True}, 442_114),
        ("unet", {}, 7_756_097),
        ("unet", {"channels": 256}, 496_372_225),
        ("varnet", {}, 29_936_966),
        ("varnet", {"cascades": 8}, 20_119_610),
        ("cirim", {}, 980_480),
        ("recurrent_varnet", {}, 6_918_424),
        ("recurrent_varnet", {"steps": 12}, 10_303_780),
        ("recurrent_varnet", {"hidden_channels": 96, "layers": 3}, 2_827_320),
        ("vsharp", {}, 93_156_273),
        ("vsharp", {"steps": 16, "data_steps": 14}, 124_186_561),
        ("vsharp", {"steps": 10, "data_steps": 8, "denoiser": "unet_3d"}, 225_958_185),
        ("var_split_net", {}, 62_055_969),
        ("conj_grad_net", {}, 93_077_029),
        ("modl", {}, 113_413),
        ("xpdnet", {}, 124_826_520),
        ("lpdnet", {}, 971_524),
        ("lpdnet", {"shared": False}, 14_572_860),
        ("kikinet", {}, 3_878_532),
        ("joint_icnet", {}, 1_454_750),
        ("joint_icnet", JOINT, 272_886),
        ("iter_dual_net", {}, 5_333_908),
        ("multi_domain_net", {}, 1_939_554),
        ("promptmr", {}, 71_160_317),
        ("promptmr", {"attention": False}, 69_353_981),
        ("promptmr", {"wide_input": True, "history": 11, "joint_maps": True}, 82_491_005),
        ("zero_filled", {}, 0),
    ],
)
def test_models(name, args, count):
    with torch.device("meta"):
        model = recon.load_model(name, **args)
    assert sum(p.numel() for p in model.parameters()) == count
    assert name != "promptmr" or sum(bank.numel() for bank in model.buffers()) == 10_368_000


@pytest.mark.parametrize(
    ("name", "channels", "count"),
    [
        *(
            ("unet", *pair)
            for pair in [(8, 484_898), (16, 1_939_266), (18, 2_454_338), (32, 7_756_418), (64, 31_024_386)]
        ),
        ("resnet", 64, 1_112_136),
        ("resnet", 128, 4_436_104),
        ("stack", 64, 482_434),
        ("didn", 16, 648_012),
        ("mwcnn", 32, 6_234_466 + 38),  # with the linear layer that must follow it
    ],
)
def test_denoisers(name, channels, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in network(name, 2, 2, channels).parameters()) == count
