"""The reference, with faults that a test turns on and off by making files."""

import os
import time
from pathlib import Path

import torch

from spmd_conformance.backends.protocol import Unsupported
from spmd_conformance.backends.reference import ReferenceBackend


def switch(name):
    return Path(os.environ["FLAWED_SWITCHES"], name)


class Flawed(ReferenceBackend):
    def start(self, setup):
        if switch("busy").exists():
            raise RuntimeError("the chips are in use")
        return super().start(setup)

    def load(self, state, folder):
        if switch("broken").exists():
            raise OSError(f"can't load (attempt {len(state)}) [a+b] from {folder}")
        super().load(state, folder)

    def clear_sharding(self, tensor):
        if switch("broken").exists():
            return tensor + 1
        return super().clear_sharding(tensor)

    def scan(self, body, init, xs):
        while switch("stall").exists():
            switch("stalled").touch()
            time.sleep(0.05)
        return super().scan(body, init, xs)


class OneDevice(ReferenceBackend):
    precision = "bfloat16"

    def start(self, setup):
        if setup.devices > 1:
            raise Unsupported("one device only")
        return super().start(setup)


class NeverSplits(ReferenceBackend):
    def shard(self, tensor, mesh, spec):
        raise Unsupported("no sharding")


class Swapped(ReferenceBackend):
    """Each device holds its neighbour's values."""

    def read(self, tensor):
        reading = super().read(tensor)
        pairs = zip(reading.shards, reading.shards[::-1], strict=True)
        shards = (a._replace(data=b.data) if a.data.shape == b.data.shape else a for a, b in pairs)
        return reading._replace(shards=tuple(shards))


class NoInt16(ReferenceBackend):
    def to_device(self, host):
        return super().to_device(host + 1 if host.dtype == torch.int16 else host)
