"""Starts a command on two loopback hosts, and a backend that misbehaves on the second."""

import contextlib
import os
import subprocess
import sys
import threading
from typing import ClassVar, NamedTuple

import psutil
import torch
from support import PATIENCE, environment

from spmd_conformance.backends.protocol import Devices
from spmd_conformance.backends.reference import ReferenceBackend
from spmd_conformance.sockets import LOOPBACK, free_port

COMMAND = ("-m", "spmd_conformance")
SPANNING = "--spmd-backend=two_hosts:Spanning"


class Ended(NamedTuple):
    code: int
    output: str


class Spanning(ReferenceBackend):
    """Each host computes everything, and shows only its own devices' part."""

    packages = ("spanning-runtime", "torch")
    option_defaults: ClassVar = {"faults": "no", "token": ""}
    secret_options = ("token",)
    spans_hosts = True

    def start(self, setup):
        assert self.options["token"] in ("", f"token-of-host-{setup.hosts.index}")
        torch.set_num_threads(1)
        count = setup.devices or 4
        super().start(setup._replace(devices=count))
        here = count // setup.hosts.count
        self.own = range(setup.hosts.index * here, (setup.hosts.index + 1) * here)
        names = tuple(f"{self.device_type}:{device}" for device in range(count))
        return Devices(self.device_type, names, self.device_type == "CPU")

    def fault(self, on_second_host):
        """The first host waits for the second, as in a collective."""
        if self.options["faults"] == "yes":
            if self.setup.hosts.index:
                on_second_host()
            threading.Event().wait()

    def own_part(self, reading):
        shards = tuple(shard for shard in reading.shards if shard.device in self.own)
        return reading._replace(shards=shards)

    def read(self, tensor):
        return self.own_part(super().read(tensor))

    def read_snapshot(self, leaf):
        reading = super().read_snapshot(leaf)
        return reading and self.own_part(reading)

    def on_every_rank(self, function):
        return {k: v for k, v in super().on_every_rank(function).items() if k in self.own}

    def clear_sharding(self, tensor):
        self.fault(os.abort)
        return super().clear_sharding(tensor)

    def placements(self, tensor):
        self.fault(lambda: None)
        return super().placements(tensor)

    def redistribute(self, tensor, mesh, placements):
        self.fault(lambda: 1 / 0)
        return super().redistribute(tensor, mesh, placements)

    def full_tensor(self, tensor):
        wrong = self.options["faults"] == "yes" and self.setup.hosts.index
        return super().full_tensor(tensor) == 0 if wrong else super().full_tensor(tensor)


def by_torchrun():
    port = free_port(LOOPBACK)
    words = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    words += [f"--master-addr={LOOPBACK}", f"--master-port={port}"]
    return lambda index: ([*words, f"--node-rank={index}"], {})


def as_by_torchrun():
    """With the variables that it sets, which spares each host an import of torch."""
    port = free_port(LOOPBACK)
    return lambda index: ([], torchrun_variables(index, port))


def torchrun_variables(index, port):
    return {
        **{"RANK": str(index), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"},
        **{"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(port), "TORCHELASTIC_RUN_ID": "none"},
        **{"TORCHELASTIC_RESTART_COUNT": "0", "TORCHELASTIC_USE_AGENT_STORE": "False"},
    }


@contextlib.contextmanager
def started(folder, launcher, *words, second=None):
    """Each host has a folder of its own. `second` has more variables for the second."""
    processes = []
    try:
        for index in range(2):
            (own := folder / f"host{index}").mkdir(exist_ok=True)
            (folder / "tmp").mkdir(exist_ok=True)
            prefix, variables = launcher(index)
            variables |= {"TMPDIR": str(folder / "tmp"), **((index and second) or {})}
            command = [str(word).replace("{host}", str(index)) for word in (*prefix, *words)]
            with (own / "output").open("w") as output:
                processes.append(
                    subprocess.Popen(
                        [sys.executable, *command],
                        cwd=own,
                        env=environment(**variables),
                        stdout=output,
                        stderr=output,
                    )
                )
        yield processes
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children() * (process.poll() is None):
                    child.kill()
            process.kill()
            process.wait()


def ended(folder, processes):
    return [
        Ended(process.wait(PATIENCE), (folder / f"host{index}" / "output").read_text())
        for index, process in enumerate(processes)
    ]


def run_on_both(folder, launcher, *words, second=None):
    with started(folder, launcher, *words, second=second) as processes:
        return ended(folder, processes)
