"""The transformer among the denoisers, and a denoiser of the user's own."""

import helpers
import pytest
import torch
from helpers import SMALL, line_mask
from hypothesis import given
from hypothesis import strategies as st

import recon
from recon.config.node import network_options
from recon.models.blocks.transformer import WINDOW, WindowAttention


@given(st.integers(1, 19), st.integers(1, 19), st.sampled_from([0, 4]))
def test_it_is_plain_attention_between_the_places_of_a_window(rows, columns, shift):
    torch.manual_seed(0)
    layer = WindowAttention(32, shift).double()
    layer.bias.data.normal_()
    x = torch.randn(2, rows, columns, 32, dtype=torch.double)
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    windows = (places + shift) // WINDOW
    offsets = (places[None] - places[:, None] + WINDOW - 1).clamp(0, 2 * WINDOW - 2)
    query, key, value = layer.queries_keys_values(x.flatten(1, 2)).unflatten(-1, (3, 2, 16)).unbind(2)
    logits = torch.einsum("nqhc,nkhc->nhqk", query, key) / 4 + layer.bias[:, offsets[..., 0], offsets[..., 1]]
    weights = logits.masked_fill((windows[None] != windows[:, None]).any(-1), -torch.inf).softmax(-1)
    expected = layer.merge(torch.einsum("nhqk,nkhc->nqhc", weights, value).flatten(2))
    torch.testing.assert_close(layer(x).flatten(1, 2), expected)


@pytest.mark.parametrize("name", [name for name in SMALL if network_options(name)])
def test_every_model_with_a_denoiser_can_use_it(name):
    model = recon.load_model(name, **SMALL[name] | dict.fromkeys(network_options(name), "transformer"))
    model(recon.measure(helpers.kspace(rows=21), model, line_mask(32))).magnitude().sum().backward()
    tables = [module.bias for module in model.modules() if isinstance(module, WindowAttention)]
    assert tables
    assert any(table.grad is not None and table.grad.any() for table in tables)
