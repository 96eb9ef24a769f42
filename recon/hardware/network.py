"""Finds the interface by which a node reaches the others. Its host name may resolve to the loopback, as on Debian."""

import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

import psutil

LOOPBACK = "127.0.0.1"
DISCARD_PORT = 9


def address_towards(host: str) -> str:
    """That of this node on its route to the host. Connecting a datagram socket sends nothing."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, DISCARD_PORT))
        return probe.getsockname()[0]
    return LOOPBACK


def is_loopback(address: str) -> bool:
    return ip_address(address).is_loopback


def interface_of(address: str) -> str | None:
    """Its name, if the address is one of this node's."""
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, entries in interfaces if any(each.address == address for each in entries)), None)


def choose_interface(store: Any, rank: int, ranks: int) -> None:
    """Gloo listens where the host's name resolves to. Where that is the loopback, it is told a better place.

    The first node may reach itself through the loopback too. It then takes its route to one of the others.
    """
    if int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) == ranks:
        return
    own = address_towards(os.environ["MASTER_ADDR"])
    store.set(f"address/{rank}", own)
    if "GLOO_SOCKET_IFNAME" in os.environ or not is_loopback(address_towards(socket.gethostname())):
        return
    others = (address_towards(store.get(f"address/{other}").decode()) for other in range(ranks))
    outward = own if not is_loopback(own) else next((each for each in others if not is_loopback(each)), None)
    if name := outward and interface_of(outward):
        os.environ["GLOO_SOCKET_IFNAME"] = name
