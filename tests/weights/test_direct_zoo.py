"""DIRECT's archives, against DIRECT's own transforms and engine. The settings are its zoo's, at small sizes."""

import collections
import warnings
import zipfile

import numpy as np
import oracles
import pytest
import torch
import yaml
from helpers import kspace, line_mask, reconstruction, relative_error, write_mat73
from internals import make
from public_trees import calgary_kspace, calgary_mask, cine, uniform_mask, write_calgary

import recon

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    pytest.importorskip("direct", reason="direct is not installed; run `make peers`")

pytestmark = pytest.mark.filterwarnings("ignore")


def unets(*prefixes):
    return {f"{prefix}unet_{key}": 2 for prefix in prefixes for key in ("num_filters", "num_pool_layers")}


MODELS = {
    "rim.rim.RIM": {"hidden_channels": 6, "image_initialization": "SENSE", "length": 3, "depth": 2, "steps": 1},
    "recurrentvarnet.recurrentvarnet.RecurrentVarNet": {
        "num_steps": 2,
        "recurrent_hidden_channels": 4,
        "recurrent_num_layers": 2,
        "initializer_initialization": "sense",
        "learned_initializer": True,
        "initializer_multiscale": 3,
    },
    "lpd.lpd.LPDNet": {
        "num_iter": 2,
        "num_primal": 5,
        "num_dual": 5,
        "primal_model_architecture": "UNET",
        "dual_model_architecture": "NORMUNET",
        **unets("primal_", "dual_"),
    },
    "iterdualnet.iterdualnet.IterDualNet": {
        "num_iter": 2,
        "image_normunet": True,
        "kspace_normunet": True,
        "image_no_parameter_sharing": True,
        "kspace_no_parameter_sharing": False,
        "compute_per_coil": True,
        **unets("image_", "kspace_"),
    },
    "conjgradnet.conjgradnet.ConjGradNet": {
        "num_steps": 2,
        "image_init": "ZEROS",
        "cg_tol": 1e-8,
        "cg_iters": 4,
        "cg_param_update_type": "FR",
        "denoiser_architecture": "NORMUNET",
        "unet_conv_out_bias": True,
        **unets(""),
    },
    "jointicnet.jointicnet.JointICNet": {"num_iter": 2, "use_norm_unet": True, **unets("image_", "kspace_", "sens_")},
    "vsharp.vsharp.VSharpNet3D": {"num_steps": 2, "num_steps_dc_gd": 2, "image_init": "SENSE", **unets("")},
}
RIM = "rim.rim.RIM"
MAP_NET = {"model_name": "unet.unet_2d.UnetModel2d", "num_filters": 2, "num_pool_layers": 2}


def config_of(name, transforms=None, **options):
    transforms = {"normalization": {"scaling_key": "masked_kspace", "scale_percentile": 0.99}, **(transforms or {})}
    config = {
        "model": {"model_name": name, **MODELS.get(name, {}), **options},
        "additional_models": {} if "Joint" in name else {"sensitivity_model": MAP_NET},
        "training": {"datasets": [], "loss": {"losses": [{"function": "l1_loss", "multiplier": 1.0}]}},
    }
    if "3D" in name:
        dataset = {"name": "CMRxRecon", "kspace_key": "kspace_sub04", "compute_mask": True, "kspace_context": "time"}
        return config | {"inference": {"dataset": dataset | {"transforms": transforms | {"masking": None}}}}
    physics = {"forward_operator": "fft2(centered=False)", "backward_operator": "ifft2(centered=False)"}
    transforms |= {"masking": {"name": "CalgaryCampinas", "accelerations": [5]}}
    return config | {
        "physics": physics,
        "inference": {"dataset": {"name": "CalgaryCampinas", "transforms": transforms}},
    }


def built(folder, config):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    torch.manual_seed(0)
    return oracles.direct_engine(folder / "config.yaml", folder)


def saved(env, path, **others):
    models = {"model": env.engine.model, **env.engine.models}
    torch.save({name: model.state_dict() for name, model in models.items()} | others, path)
    return path


def archive(path, *files):
    with zipfile.ZipFile(path, "w") as file:
        for each in files:
            file.write(each, f"{path.stem}/{each.name}")
    return path


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "shape", "transforms"),
    [
        *((name, (46, 50), {}) for name in MODELS if "3D" not in name),
        ("lpd.lpd.LPDNet", (45, 51), {"sensitivity_map_estimation": {"sensitivity_maps_gaussian": None}}),
        (RIM, (46, 50), {"normalization": {"scale_percentile": 0.9}}),
    ],
)
def test_calgary(run, tool, tmp_path, name, shape, transforms):
    mask = calgary_mask(*shape)
    data = calgary_kspace(2, 3, *shape)
    env = built(tmp_path, config_of(name, transforms))
    dataset = oracles.direct_dataset(env, write_calgary(tmp_path / "full.h5", data), mask)
    oracles.direct_train(env, dataset, steps=4)
    weights = saved(env, tmp_path / "model_4.pt")
    expected = oracles.direct_predict(env, dataset, weights) / np.prod(shape) ** 0.5  # The challenge's scale.

    path = write_calgary(tmp_path / "test.h5", data * mask[..., None])
    zipped = archive(tmp_path / "zoo.zip", weights, tmp_path / "config.yaml")
    tool("reconstruct", path, "-m", zipped, "--checkpoint-type", "direct", "-o", "x.npy", "--complex", "--strict")
    assert relative_error(abs(np.load("x.npy")), expected) < 1e-4

    np.save(tmp_path / "bank.npy", mask[None])
    words = ["TEST.CHECKPOINT_FILE_PATH", zipped, "TEST.CHECKPOINT_TYPE=direct", "TRAIN.ENABLE=False"]
    words += ["MASK.TYPE", tmp_path / "bank.npy", "MASK.ACCELERATIONS=2.2"]
    out = run(*words, "DATA.TEST", write_calgary(tmp_path / "val.h5", data))
    assert relative_error(reconstruction(out, "val.h5"), expected) < 1e-4


@pytest.mark.slow
def test_the_dynamic_vsharp_on_cmrxrecon(tmp_path):
    data = cine(2, 5, 3) * uniform_mask(44, 54, 4, 24)[..., None, None, None]
    path = write_mat73(tmp_path / "cine_sax.mat", kspace_sub04=data)
    env = built(tmp_path, config_of("vsharp.vsharp.VSharpNet3D"))
    dataset = oracles.direct_dataset(env, path)
    oracles.direct_train(env, dataset, steps=2)
    weights = saved(env, tmp_path / "model_2.pt")
    image = recon.reconstruct(recon.read(path, no_crop=True), recon.load_model(weights, "direct"))
    assert relative_error(image, oracles.direct_predict(env, dataset, weights)) < 1e-4


@pytest.fixture
def rim(tmp_path):
    return saved(built(tmp_path, config_of(RIM)), tmp_path / "model_89000.pt")


def test_the_unshifted_fft_matters_and_travels_with_a_fine_tuning(run, tmp_path, rim, capsys):
    path = write_calgary(tmp_path / "a.h5", calgary_kspace())
    scan, mask = recon.read(path), calgary_mask()
    image = recon.reconstruct(scan, recon.load_model(rim, "direct"), mask)
    assert "warning" not in capsys.readouterr().out

    words = ["TRAIN.CHECKPOINT_FILE_PATH", rim, "TRAIN.CHECKPOINT_TYPE=direct", "SOLVER.BASE_LR=0", "DATA.VAL=[]"]
    out = run(*words, "DATA.TRAIN", path, "SOLVER.MAX_STEPS=1", "TEST.ENABLE=False")
    (tuned,) = (out / "checkpoints").iterdir()
    assert relative_error(recon.reconstruct(scan, recon.load_model(tuned), mask), image) < 1e-5

    (tmp_path / "config.yaml").unlink()
    assumed = recon.load_model(rim, "direct", steps=3)
    assert "a centred FFT" in capsys.readouterr().out
    assert relative_error(recon.reconstruct(scan, assumed, mask), image) > 0.01


@pytest.mark.parametrize("name", ["rim", "recurrent_varnet"])
def test_a_network_that_does_nothing_is_the_same_under_either_fft(name):
    """So the coil images and the k-space of an estimate come back in our own convention."""
    results = []
    for fft in ("centred", "unshifted"):
        model = make(name, "INPUT.FFT", fft)
        for parameter in model.parameters():
            parameter.data.zero_()
        y = recon.measure(kspace(1, 3, 23, 32), model, line_mask(32))
        estimate = model(y)
        results.append(torch.cat([estimate.coil_images(y), estimate.image(y)[:, None]], 1))
    assert relative_error(*results) < 1e-5


def test_the_taper_of_the_maps_is_a_key_too(run):
    words = ["--cfg", "rim.yaml", "MODEL.ARGS.steps=1", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]", "TEST.ENABLE=False"]
    model = recon.load_model(next((run(*words, "INPUT.MAP_TAPER=0") / "checkpoints").iterdir()))
    data, mask = kspace(1, 3, 24, 32), line_mask(32)
    y = recon.measure(data, model, mask)
    low = torch.fft.fftshift(torch.fft.ifft2(torch.fft.ifftshift(y.calibration, (-2, -1))), (-2, -1))
    assert relative_error(y.maps[:, 0], low / low.norm(dim=1, keepdim=True)) < 1e-4
    assert relative_error(recon.measure(data, None, mask).maps, y.maps) > 0.01


def test_a_model_with_an_fft_of_its_own_cannot_run_unshifted(refused):
    assert "unshifted is for rim" in refused("MODEL.MODEL_NAME=kikinet", "INPUT.FFT=unshifted")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        *(
            ({"model": {"model_name": f"x.x.{name}"}}, name)
            for name in ("Unet2d", "EndToEndVarNet", "XPDNet", "KIKINet")
        ),
        ({"model": {"model_name": "x.x.MultiDomainNet"}}, "MultiDomainNet is not computed as ours"),
        ({"model": {"model_name": "x.x.Other"}}, "Other is not supported"),
        ({"model": {"model_name": "lpd.lpd.LPDNet"}}, "LPDNet, which its config names"),
        (config_of(RIM, steps=2), "model.steps of 2"),
        (config_of(RIM, scale_loglikelihood=2.0), "scale_loglikelihood"),
        (config_of(RIM, replication_padding=False), "replication_padding"),
        (config_of(RIM, initializer_dilations=[1, 1, 1, 1]), "initializer_dilations"),
        (config_of(RIM, length="many"), "length of 'many'"),
        (config_of(RIM, length=10**9), "past the limit"),
        (config_of(RIM, {"sensitivity_map_estimation": {"sensitivity_maps_type": "ESPIRIT"}}), "sensitivity_maps_type"),
        (config_of(RIM, {"normalization": {"scaling_key": "kspace"}}), "scaling_key"),
        (config_of(RIM, {"normalization": {"scale_percentile": None}}), "scale_percentile"),
        (config_of(RIM, {"compress_coils": 4}), "compress_coils"),
        (config_of(RIM, {"cropping": {"crop": [8, 8]}}), "crop"),
        ({"physics": {"forward_operator": "fft2(normalized=False)"}}, "forward_operator"),
        ({"physics": {"forward_operator": "fft2(centered=False)"}}, "one FFT centred"),
        ({"additional_models": {"noise_model": {}}}, "noise_model"),
        ({"additional_models": None}, "sensitivity_model"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(tmp_path, rim, changes, expected):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of(RIM) | changes))
    with pytest.raises(recon.ReconError, match=expected):
        recon.load_model(rim, "direct")


def rim_of(model):
    return next(module for module in model.modules() if type(module).__name__ == "RIM")


def test_the_configs_of_earlier_versions(tmp_path, rim):
    """Their transforms lie in no groups, and only training has a data set."""
    dataset = {"name": "CalgaryCampinas", "transforms": {"crop": [8, 8], "scale_percentile": 0.95}}
    config = config_of(RIM, image_initialization="InitType.SENSE")
    config |= {"training": {"datasets": [dataset]}, "inference": {"dataset": {"name": "???"}}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config).replace("\n", "\r\n"))
    model = recon.load_model(tmp_path, "direct")
    assert (rim_of(model).steps, rim_of(model).start, model.recon_pipeline.scaling_quantile) == (3, "adjoint", 0.95)


def test_an_archive_with_several_checkpoints(tmp_path, rim):
    other = tmp_path / "model_63000.pt"
    other.write_bytes(b"no checkpoint")
    path = archive(tmp_path / "rim.zip", rim, other, tmp_path / "config.yaml")
    assert rim_of(recon.load_model(path / "model_89000.pt", "direct")).steps == 3
    for given, expected in {
        "": "several checkpoints",
        "model_1.pt": "no such",
        other.name: r"rim.zip/rim/.*damaged",
    }.items():
        with pytest.raises(recon.ReconError, match=expected):
            recon.load_model(path / given, "direct")


def test_a_checkpoint_may_hold_any_container(tmp_path):
    others = {"history": collections.defaultdict(list, loss=[1.0]), "recent": collections.deque([1, 2], 5)}
    path = saved(built(tmp_path, config_of(RIM)), tmp_path / "model_1.pt", **others)
    assert rim_of(recon.load_model(path, "direct")).steps == 3
