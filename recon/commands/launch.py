"""`recon launch`: torchrun, with the settings under which nodes can leave and come back."""

import argparse
import os
import socket

from torch.distributed import DistError
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.elastic.rendezvous import RendezvousError
from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint

from recon.errors import ReconError, first_line
from recon.hardware import network
from recon.job import TRY_AGAIN

GO_ON = "The same command continues the run."


def main(args: argparse.Namespace) -> None:
    # With the shared store, torchrun tells the workers' address only in the first round. A late node waits in vain.
    os.environ.setdefault("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    options = torchrun.parse_args(args.words)
    if options.rdzv_endpoint and network.is_loopback(network.address_towards(socket.gethostname())):
        _go_by_address(options)
    try:
        torchrun.run(options)
    except SignalException as signal:
        raise ReconError(f"this node has left on {signal.sigval.name}. {GO_ON}") from None
    except (RendezvousError, DistError) as error:
        raise ReconError(f"the nodes cannot meet at {options.rdzv_endpoint} ({first_line(error)}). {GO_ON}") from None
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode == TRY_AGAIN:
            raise ReconError(f"another node has left, and no restart remains. {GO_ON}") from None
        raise ReconError(f"rank {rank} has ended with status {failure.exitcode}, and no restart remains") from None


def _go_by_address(options: argparse.Namespace) -> None:
    """Torchrun knows a node by its host name, which is of no use where that resolves to the loopback."""
    host, _ = parse_rendezvous_endpoint(options.rdzv_endpoint, default_port=0)
    own = network.address_towards(host)
    if network.is_loopback(own):
        return
    options.local_addr = options.local_addr or own
    if own == socket.gethostbyname(host):
        options.rdzv_conf = ",".join(filter(None, ["is_host=1", options.rdzv_conf]))
