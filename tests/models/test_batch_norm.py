"""Precise statistics, and normalisation over parts of a batch."""

import pytest
import torch
from helpers import RIM, named, stored

import recon
from recon.models.blocks import batch_norm

ONLY_TRAIN = ["TEST.ENABLE=False", "DATA.VAL=[]"]


@pytest.mark.cpu
def test_precise_statistics_are_those_of_every_call(run, request):
    inputs = []

    def record(layer, given):
        is_measuring = isinstance(layer, torch.nn.BatchNorm2d) and layer.training and not torch.is_grad_enabled()
        inputs.extend(given if is_measuring and layer.num_features == 4 else ())

    request.addfinalizer(torch.nn.modules.module.register_module_forward_pre_hook(record).remove)
    out = run(
        *named("modl"), *ONLY_TRAIN, "SOLVER.MAX_EPOCH=1", "BN.USE_PRECISE_STATS=True", "BN.NUM_BATCHES_PRECISE=2"
    )
    variance, mean = torch.var_mean(torch.cat(inputs), (0, 2, 3), correction=0)
    assert len(inputs) == 4  # two batches through two steps
    torch.testing.assert_close(
        [stored(out)["model_state"][f"net.1.running_{x}"] for x in ("mean", "var")], [mean, variance]
    )


def test_split_normalisation_is_that_of_the_parts_and_saves_as_plain(run, refused):
    model, x = (
        torch.nn.Sequential(torch.nn.BatchNorm2d(3)),
        torch.randn(5, 3, 4, 4)[:4] * torch.arange(1, 5)[:, None, None, None],
    )
    batch_norm.convert(model, "sub_batchnorm", 2)
    (split,) = model
    plain = [torch.nn.BatchNorm2d(3) for _ in range(2)]
    torch.testing.assert_close(split(x), torch.cat([norm(part) for norm, part in zip(plain, x.chunk(2), strict=True)]))
    torch.testing.assert_close(split.running_var, (plain[0].running_var + plain[1].running_var) / 2)

    words = [*named("modl"), *ONLY_TRAIN, "SOLVER.OPTIMIZING_METHOD=sgd"]
    parts = run(*words, "BN.NORM_TYPE=sub_batchnorm", "BN.NUM_SPLITS=2")
    apart = run(*words, "TRAIN.MICRO_BATCH_SIZE=1", out="apart")
    models = [recon.load_model(out / "checkpoints/checkpoint_epoch_00002.pyth") for out in (parts, apart)]
    torch.testing.assert_close(*(list(model.parameters()) for model in models))
    assert type(models[0].net[1]) is torch.nn.BatchNorm2d
    assert "no batch normalisation" in refused(*RIM, "BN.NORM_TYPE=sync_batchnorm", out="other")
