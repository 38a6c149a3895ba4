"""A backend shaped like torch_xla on a TPU v3: two processes, with two ranks in each."""

import os
import signal
import threading
from functools import partial
from pathlib import Path

import torch

from spmd_conformance.backends.local_ranks import LocalRanks
from spmd_conformance.backends.protocol import Backend, Devices, Unsupported
from spmd_conformance.programs.demands import same_on_host
from spmd_conformance.programs.program import Program
from spmd_conformance.spec.profiles import GSPMD

NAMES = tuple(f"FAKE:{rank}" for rank in range(4))


def wait_for_ever():
    threading.Event().wait()


def _join(flaw, rank):
    if flaw in ("raises", "dies"):
        if rank != 3:
            wait_for_ever()
        if flaw == "dies":
            print("chip 1 is on fire", flush=True)
            os._exit(7)
        raise OSError("chip 1 is broken")
    return rank


class Launched(Backend):
    """The file that the option `flaw` names says what goes wrong at the next start."""

    profile = GSPMD
    option_defaults = {"flaw": ""}  # noqa: RUF012

    def rank_processes(self, devices):
        return 2

    def start(self, setup):
        flaw = Path(self.options["flaw"]).read_text()
        first = 2 * setup.process
        ranks = {"twins": [0, 1], "missing": [first]}.get(flaw, [first, first + 1])
        joins = {rank: partial(_join, flaw, rank) for rank in ranks}
        self._group = LocalRanks(setup, 2, joins, lambda function, rank: function(rank))
        return Devices("FAKE", NAMES[:2] if flaw == "small" else NAMES, emulated=False)

    def reset(self):
        self._group.check_alive()

    def on_every_rank(self, function):
        return self._group.run(function)


def on_each_rank(function, **arguments):
    return Program({}, partial(function, **arguments), same_on_host())


def identify(rank):
    return {"rank": torch.tensor(rank, dtype=torch.bfloat16), "pid": torch.tensor(os.getpid())}


def hang(rank):
    wait_for_ever()


def fail_on_even_ranks(rank):
    """Every process gives the same answer, while a thread of each is left waiting."""
    if rank % 2:
        wait_for_ever()
    raise ValueError("bad shape")


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fail_on_rank_2(rank, how):
    """The others wait for it, as in a collective."""
    if rank != 2 or how == "hangs":
        return {} if how == "hangs" and rank != 2 else wait_for_ever()
    if how == "raises":
        raise Unpicklable("bad", "shape")
    if how == "refuses":
        raise Unsupported("not on this chip")
    if how == "exits":
        os._exit(3)
    return signal.raise_signal(getattr(signal, how))
