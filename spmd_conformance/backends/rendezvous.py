"""How the processes of one worker find each other, on one host or several."""

import ipaddress
import os
import sys

import psutil
import torch.distributed as dist

from spmd_conformance.backends.protocol import Setup
from spmd_conformance.sockets import listen


def store_of(setup: Setup) -> dist.Store:
    """Call it once in each process."""
    hosts = setup.hosts
    if hosts.count == 1:
        return dist.FileStore(str(setup.folder / "store"), -1)
    if hosts.index or setup.process:
        return dist.TCPStore(hosts.first_address, hosts.port)
    # Left to itself, the store would listen on every interface.
    listener = listen(hosts.first_address, hosts.port).detach()
    return dist.TCPStore(hosts.first_address, hosts.port, is_master=True, master_listen_fd=listener)


def choose_interface(setup: Setup, variable: str) -> None:
    """Names the interface that leads to the other hosts, unless the user has named one."""
    if ipaddress.ip_address(setup.hosts.address).is_loopback:
        os.environ[variable] = "lo" if sys.platform == "linux" else "lo0"
    for name, addresses in psutil.net_if_addrs().items():
        if any(a.address == setup.hosts.address for a in addresses):
            os.environ.setdefault(variable, name)
