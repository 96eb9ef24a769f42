"""Under torchrun, reports what the second rank receives, and when it starts to send its gradients."""

import json
from datetime import timedelta
from unittest import mock

import helpers
import torch
import torch.distributed as dist
from internals import make, objective, sample
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from recon import distributed
from recon.losses.criterion import Criterion
from recon.solver import Solver

CPU = torch.device("cpu")


def checkpoint():
    torch.manual_seed(0)
    weights = {
        "kernel": torch.randn(64, 64, 3, 3).to(memory_format=torch.channels_last),
        "others": [torch.tensor(3), torch.randn(5, dtype=torch.complex64)[::2], torch.ones(0), torch.rand(4) > 0.5],
        "half": torch.randn(3).bfloat16(),
    }
    spy = mock.patch.object(dist, "broadcast_object_list", wraps=dist.broadcast_object_list)
    with distributed.host_group(timedelta(minutes=1)), spy as sent:
        received = distributed.on_main(lambda: weights)
    torch.testing.assert_close(received, weights, rtol=0, atol=0)
    return {
        "checkpoint arrived whole": received is not weights,
        "used the host group": sent.call_args.kwargs["group"] not in (None, dist.group.WORLD),
    }


def constants():
    model = make("promptmr")
    bank = model.map_net.levels[0].prompt.bank
    bank += distributed.rank()
    wrapper = distributed.parallel(objective(model, Criterion({"l1": 1})), CPU)
    first, second = distributed.gather(bank)
    return {"banks are equal": torch.equal(first, second), "buffers in each step": len(wrapper.modules_buffers)}


def overlap():
    """The network of the maps is the last to be declared, and the first to run."""
    words = ["MODEL.ARGS.steps", 4, "MODEL.ARGS.shared", False, "MODEL.ARGS.hidden_channels", 128]
    model, begun, at_buckets = make("rim with everything", *words, "MODEL.ARGS.learned_state", False), [], []
    for cell in model.wrapped.cells:
        cell.register_forward_hook(lambda _, inputs, outputs: outputs[0].register_hook(begun.append) and None)
    optimizer = torch.optim.SGD(model.parameters())
    solver = Solver(objective(model, Criterion({"l1": 1})), optimizer, CPU, bucket_mb=1)

    def note(state, bucket):
        at_buckets.append(len(begun))
        return allreduce_hook(None, bucket)

    solver.parallel.register_comm_hook(None, note)
    solver.step([sample(helpers.kspace(1))], batch_size=2, lr=0.0)
    return {"cascades begun at each bucket": at_buckets}


if __name__ == "__main__":
    with distributed.process_group(CPU):
        seen = checkpoint() | constants() | overlap()
        if distributed.rank() == 1:
            print(json.dumps(seen))
