"""With a peer's weights, we give the peer's image and the peer's gradients."""

import argparse
import re
import warnings

import helpers
import numpy as np
import oracles
import pytest
import torch
from helpers import kspace, line_mask, relative_error, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from internals import predict, volume_of

import recon
from recon.datasets.dataset import Dataset
from recon.errors import ReconError
from recon.losses.terms import LOSSES
from recon.masks.masking import Masking, evaluation_seed
from recon.models.base import pipeline_of
from recon.models.blocks import denoisers
from recon.weights import peers as peer_weights

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for peer in ("direct", "fastmri"):
        pytest.importorskip(peer, reason=f"{peer} is not installed; run `make peers`")
    from fastmri import models as fastmri_models
    from fastmri.data import subsample
    from fastmri.data import transforms as fastmri_transforms

pytestmark = pytest.mark.filterwarnings("ignore")


def randomised(module):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return module


def saved(tmp_path, content):
    torch.save(content, tmp_path / "weights.pt")
    return tmp_path / "weights.pt"


def assert_same_gradients(tmp_path, model, kind, data, mask, their_image, as_checkpoint):
    """The peer's gradients go through the import too, which gives them our names."""
    weights = torch.rand(their_image.shape)
    (their_image * weights).sum().backward()
    volume = volume_of(write(tmp_path / "a.h5", kspace=data, mask=mask))
    sample = Dataset([volume], None, calibration=pipeline_of(model).calibration).evaluation_sample(volume, 0)
    example, estimate = predict(model, sample, "fp32")
    ((estimate.magnitude() * example.scale)[:, 0] * weights).sum().backward()
    content = as_checkpoint(lambda module: {name: p.grad for name, p in module.named_parameters()})
    theirs = peer_weights.convert(content, kind, "gradients").weights
    pairs = [(p.grad.flatten(), theirs[name].flatten()) for name, p in model.named_parameters()]
    assert relative_error(*map(torch.cat, zip(*pairs, strict=True))) < 1e-4


@given(
    st.sampled_from(["random", "equispaced", "equispaced_fraction", "magic", "magic_fraction"]),
    st.integers(64, 700),
    st.text(min_size=1, max_size=9),
)
def test_masks_are_fastmris(kind, width, name):
    theirs = subsample.create_mask_for_mask_type(kind, [0.08, 0.04], [4, 8])
    seed = evaluation_seed(f"x{name.replace('/', '')}.h5")
    expected, lines = theirs((1, width, 2), seed=tuple(seed))
    mask, calibration = Masking(kind, ((4, 0.08), (8, 0.04))).draw(seed, (1, width))
    assert np.array_equal(mask[0], expected.flatten().bool())
    assert calibration.sum() == lines


@pytest.mark.parametrize("lightning", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(32, 48), (37, 41)])
def test_fastmri_varnet(tmp_path, lightning, rows, columns):
    peer = randomised(fastmri_models.VarNet(2, 3, 2, 4, 3))
    state = peer.state_dict()
    if lightning:
        state = {"loss.w": torch.ones(1), **{f"varnet.{name}": x for name, x in state.items()}}
        state = {"state_dict": state, "epoch": 3, "hyper_parameters": argparse.Namespace(path=tmp_path)}
    model = recon.load_model(saved(tmp_path, state), "fastmri")
    data, mask = kspace(1, 3, rows, columns), line_mask(columns, centre=7)
    expected = peer(oracles.pairs(data * mask), oracles.five_axes(mask))
    assert relative_error(recon.reconstruct(data, model, mask), expected) < 1e-4
    assert_same_gradients(tmp_path, model, "fastmri", data, mask, expected, lambda get: get(peer))


def test_fastmri_varnet_on_a_padded_file(run, tmp_path):
    peer, data = randomised(fastmri_models.VarNet(2, 3, 2, 4, 3)), kspace(1, 3, 48, 64)
    data[..., :4] = data[..., 61:] = 0
    path = write(tmp_path / "a.h5", kspace=data, ismrmrd_header=helpers.header((48, 64), (24, 30), 28, 56))
    words = ["TEST.CHECKPOINT_FILE_PATH", saved(tmp_path, peer.state_dict()), "TEST.CHECKPOINT_TYPE=fastmri"]
    out = run("TRAIN.ENABLE=False", *words, "DATA.TEST", path)
    attrs = {"padding_left": 4, "padding_right": 61, "recon_size": (24, 30)}
    transform = fastmri_transforms.VarNetDataTransform(subsample.RandomMaskFunc([0.08], [4]))
    item = transform(data[0], None, None, attrs, "a.h5", 0)
    expected = peer(item.masked_kspace[None], item.mask[None], torch.tensor([item.num_low_frequencies]))
    assert relative_error(helpers.reconstruction(out, "a.h5"), helpers.crop(expected, 24, 30)) < 1e-4


@pytest.mark.parametrize("prefix", ["", "unet."])
def test_fastmri_unet(run, tmp_path, prefix):
    peer, data, mask = randomised(fastmri_models.Unet(1, 1, 4, 3)), kspace(1, 3, 50, 41), line_mask(41)
    state = {prefix + name: x for name, x in peer.state_dict().items()}
    path = saved(tmp_path, {"state_dict": state} if prefix else state)

    def their_image(size):
        item = fastmri_transforms.UnetDataTransform("multicoil")(
            data[0] * mask, None, None, {"recon_size": size}, "", 0
        )
        return peer(item.image[None, None])[0] * item.std + item.mean

    scan = write(tmp_path / "b.h5", kspace=data * mask, ismrmrd_header=helpers.header((50, 41), (27, 30)))
    out = run(
        "TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", path, "TEST.CHECKPOINT_TYPE=fastmri", "DATA.TEST", scan
    )
    assert relative_error(helpers.reconstruction(out, "b.h5"), their_image((27, 30))) < 1e-4
    model = recon.load_model(path, "fastmri")
    assert_same_gradients(tmp_path, model, "fastmri", data, mask, their_image((50, 41)), lambda get: get(peer))


def old_layout(state, pools):
    rules = [
        (rf"up_conv\.{pools - 1}\.", f"up_conv.{pools - 1}.0."),
        (r"layer_1\.conv", "layers.0"),
        (r"layer_2\.conv", "layers.4"),
        (r"(up_transpose_conv\.\d+)\.conv", r"\1.layers.0"),
        ("conv_out", f"up_conv.{pools - 1}.1"),
    ]
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, name): x for name, x in state.items()}
    assert state.keys() == fastmri_models.Unet(2, 2, 2, pools).state_dict().keys()
    return state


@pytest.mark.parametrize(
    ("layout", "options", "args"),
    [
        (None, {}, {"steps": 3}),
        ("new", {"depth": 1}, {"steps": 3}),
        ("old", {"depth": 3}, {"steps": 3}),
        (None, {"no_parameter_sharing": True, "learned_initializer": True}, {}),
        (None, {"image_initialization": "zero_filled"}, {"steps": 3, "start": "coil_sum"}),
    ],
)
def test_direct_rim(tmp_path, layout, options, args):
    rim = randomised(oracles.direct_rim(3, 6, **options))
    map_net = layout and randomised(oracles.direct_map_net(2, 2))

    def as_checkpoint(get):
        maps = {"sensitivity_model": get(map_net) if layout == "new" else old_layout(get(map_net), 2)} if layout else {}
        return {"model": get(rim), "__version__": torch.__version__, "optimizer": {}, **maps}

    model = recon.load_model(saved(tmp_path, as_checkpoint(torch.nn.Module.state_dict)), "direct", **args)
    data, mask = kspace(1, 3, 27, 34), line_mask(34, 5, 8)
    centre = (np.arange(34) >= 13) & (np.arange(34) < 21)
    iterates, scale = oracles.direct_reconstruct(rim, torch.from_numpy(data), mask, centre, map_net=map_net)
    assert relative_error(recon.reconstruct(data, model, mask), iterates[-1] * scale) < 1e-4
    assert_same_gradients(tmp_path, model, "direct", data, mask, iterates[-1] * scale, as_checkpoint)


def test_direct_rim_with_given_maps_a_2d_mask_and_an_empty_coil(tmp_path):
    rim, data = randomised(oracles.direct_rim(8, 4)), kspace(1, 4, 21, 18)
    data[:, 3] = 0
    mask, maps = np.random.default_rng(0).random((21, 18)) < 0.4, helpers.noise(*data.shape)
    maps /= np.linalg.norm(maps, axis=1, keepdims=True)
    iterates, scale = oracles.direct_reconstruct(rim, torch.from_numpy(data), mask, maps=maps)
    model = recon.load_model(saved(tmp_path, {"model": rim.state_dict()}), "direct")
    assert relative_error(recon.reconstruct(data, model, mask, maps), iterates[-1] * scale) < 1e-4


@pytest.mark.matrix
@pytest.mark.parametrize("name", oracles.AS_DIRECT)
@pytest.mark.parametrize("lines", [False, True])
def test_directs_networks(tmp_path, name, lines):
    torch.manual_seed(0)
    network, options, rules = oracles.direct_network(name, small=True)
    model = oracles.copy_of(name, randomised(network).eval(), options, rules, tmp_path)
    data, maps = torch.from_numpy(kspace(1, 3, 27, 34, scale=1)), torch.from_numpy(helpers.noise(1, 3, 27, 34))
    mask, maps = line_mask(34) if lines else torch.rand(27, 34) < 0.4, maps / maps.norm(dim=1, keepdim=True)
    expected = oracles.direct_image(network, data, torch.as_tensor(mask).expand(27, 34), maps)
    assert relative_error(oracles.our_image(model, data, mask, maps), expected) < 1e-4


def test_directs_dynamic_vsharp(tmp_path):
    from direct.data.transforms import fft2, ifft2
    from direct.nn.vsharp.vsharp import VSharpNet3D

    network = randomised(VSharpNet3D(fft2, ifft2, 2, 2, unet_num_filters=2, unet_num_pool_layers=2))
    model = recon.load_model(saved(tmp_path, {"model": network.state_dict()}), "direct")
    mask, maps = torch.rand(1, 1, 3, 1, 19) < 0.5, torch.from_numpy(helpers.noise(1, 2, 3, 14, 19, seed=1)) / 2
    data = torch.from_numpy(helpers.noise(1, 2, 3, 14, 19)) * mask
    expected = network(oracles.pairs(data), oracles.pairs(maps), mask[..., None])[-1]
    ours = model(recon.Measurement(data, mask, None, maps[:, None])).iterates[-1][:, 0]
    assert relative_error(oracles.pairs(ours), expected) < 1e-4


@pytest.mark.parametrize("name", ["didn", "mwcnn", "resnet"])
def test_directs_denoisers(name):
    from direct.nn.didn.didn import DIDN
    from direct.nn.mwcnn.mwcnn import MWCNN
    from direct.nn.resnet.resnet import ResNet

    ours, x = denoisers.network(name, 2, 2, 4, 1 if name == "didn" else 3), torch.randn(2, 2, 21, 26)
    theirs = {"didn": DIDN(2, 2, 4, 1, 9), "mwcnn": MWCNN(2, 4, 3), "resnet": ResNet(4, 2, 2, 3)}[name]
    if name == "mwcnn":
        ours.head = torch.nn.Identity()
    for network in (ours, theirs):  # both get the same weights, in the order in which they use their layers
        generator = torch.Generator().manual_seed(0)

        def draw(layer, inputs, generator=generator):
            layer._forward_pre_hooks.clear()
            for parameter in layer.parameters(recurse=False):
                parameter.data = 0.2 * torch.randn(parameter.shape, generator=generator) + (parameter.ndim == 1) / 4

        for layer in network.modules():
            layer.register_forward_pre_hook(draw)
    assert relative_error(ours(x), theirs(x)) < 1e-4


def test_directs_losses():
    from direct import functionals

    image, target = torch.rand(2, 1, 1, 9, 20, 23)
    peak = torch.ones(1)
    expected = {
        "hfen_l1": functionals.HFENL1Loss(reduction="mean", norm=True)(image[:, :, 0], target[:, :, 0]),
        "hfen_l2": functionals.HFENL2Loss(reduction="mean", norm=True)(image[:, :, 0], target[:, :, 0]),
        "gradient_l1": functionals.SobelGradL1Loss()(image[:, :, 0], target[:, :, 0]),
        "gradient_l2": functionals.SobelGradL2Loss()(image[:, :, 0], target[:, :, 0]),
    }
    for name, value in expected.items():
        assert LOSSES.get(name)(image[:, :, :1], target[0, :, :1], peak).item() == pytest.approx(value.item(), rel=1e-3)
    volumetric = functionals.SSIM3DLoss()(image, target, peak)
    assert LOSSES.get("ssim_3d")(image, target[0], peak).item() == pytest.approx(volumetric.item(), rel=1e-4)


def test_fine_tuning_a_peers_weights(run, tmp_path):
    path = saved(tmp_path, {"model": oracles.direct_rim(2, 5).state_dict()})
    words = ["TRAIN.CHECKPOINT_FILE_PATH", path, "TRAIN.CHECKPOINT_TYPE=direct", "MODEL.ARGS.steps=2"]
    run(*words, "DATA.TRAIN", write_scan(tmp_path / "a.h5"), "SOLVER.MAX_EPOCH=1")
    state = helpers.stored(run(*words, "DATA.TRAIN", tmp_path / "a.h5"))
    assert state["epoch"] == 2
    assert state["cfg"]["MODEL"]["ARGS"]["hidden_channels"] == 5
    assert state["cfg"]["INPUT"]["SCALING"] == "kspace"


@pytest.mark.parametrize(
    ("kind", "expected"), [("recon", "checkpoint type"), ("fastmri", "not a checkpoint of fastMRI")]
)
def test_the_wrong_type(tmp_path, kind, expected):
    with pytest.raises(ReconError, match=expected):
        recon.load_model(saved(tmp_path, {"model": oracles.direct_rim(2, 2).state_dict()}), kind)
