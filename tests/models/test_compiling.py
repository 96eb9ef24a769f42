"""MODEL.COMPILE makes one graph of a model with its physics and its loss."""

from dataclasses import replace

import helpers
import pytest
import torch
from internals import VARIANTS, make, objective, sample

from recon.losses.criterion import Criterion
from recon.models.base import needs_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_is_one_graph_for_all_slices_of_a_shape(variant):
    graphs = []
    torch._dynamo.reset()
    plain, model = make(variant), make(variant, "MODEL.COMPILE", True)
    criterion = Criterion({"l1": 1, "ssim": 1, **needs_of(model).losses})
    steps = [objective(each, criterion) for each in (model, plain)]
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph.forward):
        for seed in range(2):
            batch = replace(sample(helpers.kspace(1, seed=seed)), labels=(str(seed),), seeds=(seed,))
            torch.testing.assert_close(*(step(batch).terms for step in steps), rtol=1e-4, atol=1e-5)
    assert model.state_dict().keys() == plain.state_dict().keys()
    assert len(graphs) == 1
    assert any("fft" in str(node.target) for node in graphs[0].graph.nodes)
