"""A launcher shaped like torch_xla's on a TPU v3: a pool of two processes, two ranks in each."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import torch

from spmd_conformance.backends.protocol import Backend, Devices, Unsupported
from spmd_conformance.backends.xla_group import RankGroup, reporting, serve
from spmd_conformance.spec.profiles import GSPMD

NAMES = tuple(f"FAKE:{rank}" for rank in range(4))


def wait_for_ever():
    threading.Event().wait()


def _process(address, flaw, index):
    with reporting(address):
        if flaw in ("raises", "dies"):
            if index == 0:
                wait_for_ever()
            if flaw == "dies":
                print("chip 1 is on fire", flush=True)
                os._exit(7)
            raise OSError("chip 1 is broken")
    ranks = [0, 1] if flaw == "twins" else [2 * index, 2 * index + 1]
    names = NAMES[:2] if flaw == "small" else NAMES
    with ThreadPoolExecutor(2) as threads:
        for rank in ranks:
            threads.submit(serve, address, rank, names, partial(_call, rank))


def _call(rank, function):
    return function(rank)


def launch(flaw, address):
    if flaw != "nothing":
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            list(pool.map(partial(_process, address, flaw), range(2)))


class Launched(Backend):
    """The file that the option `flaw` names says what goes wrong at the next start."""

    profile = GSPMD
    option_defaults = {"flaw": ""}  # noqa: RUF012

    def start(self, setup):
        with open(self.options["flaw"]) as file:  # noqa: PTH123
            self._group = RankGroup(partial(launch, file.read()), setup.devices, setup.folder)
        return Devices("FAKE", self._group.devices, emulated=False)

    def reset(self):
        self._group.check_alive()

    def on_every_rank(self, function):
        return self._group.run(function)


def identify(rank):
    return {"rank": torch.tensor(rank, dtype=torch.bfloat16), "pid": torch.tensor(os.getpid())}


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
