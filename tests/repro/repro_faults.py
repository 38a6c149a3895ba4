"""Backends with one fault each, for as long as the file `bug` is in the working folder."""

import os
import signal
import time
from pathlib import Path

import torch

from spmd_conformance.backends.dtensor import DTensorBackend
from spmd_conformance.backends.reference import ReferenceBackend

HOSTILE = "'''\"\"\"\r\nprint('ESCAPED' * 2)\r# coding: utf-7 \\\n\0\x0c\u2028 é"


def bug(name="bug"):
    return Path(name).exists()


class WrongValues(ReferenceBackend):
    def to_device(self, host):
        return super().to_device(torch.zeros_like(host) if bug() else host)


class WrongLayout(ReferenceBackend):
    def shard(self, tensor, mesh, spec):
        return super().shard(tensor, mesh, (None,) * len(spec) if bug() else spec)


class WrongReplicas(ReferenceBackend):
    def read(self, tensor):
        reading = super().read(tensor)
        shards = tuple(shard._replace(replica=None) for shard in reading.shards)
        return reading._replace(shards=shards) if bug() else reading


class WrongLabel(ReferenceBackend):
    def read(self, tensor):
        reading = super().read(tensor)
        return reading._replace(label="{replicated}") if bug() else reading


class WrongDtype(ReferenceBackend):
    def read(self, tensor):
        reading = super().read(tensor)
        return reading._replace(dtype="complex64") if bug() else reading


class Raises(ReferenceBackend):
    def to_device(self, host):
        if bug():
            raise RuntimeError(HOSTILE)
        return super().to_device(torch.zeros_like(host) if bug("bad fix") else host)


class Crashes(ReferenceBackend):
    def to_device(self, host):
        if bug():
            self.folder().mkdir(parents=True)
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().to_device(host)


class Hangs(ReferenceBackend):
    def to_device(self, host):
        if bug():
            time.sleep(3600)
        return super().to_device(host)


class GoesStale(ReferenceBackend):
    used = False

    def reset(self):
        self.used = True

    def to_device(self, host):
        return super().to_device(torch.zeros_like(host) if self.used and bug() else host)


class OneRankRaises(DTensorBackend):
    def shard(self, tensor, mesh, spec):
        if self.setup.process == 1 and bug():
            raise RuntimeError("only here")
        return super().shard(tensor, mesh, spec)


class OneRankIsWrong(DTensorBackend):
    def read(self, tensor):
        wrong = self.setup.process == 1 and bug()
        return super().read(tensor + 1 if wrong else tensor)


globals()["Nameless"] = WrongValues
