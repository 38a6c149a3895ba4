"""Ranks on real devices. Each process does what it would do under `torch_xla.launch`."""

from functools import partial

import torch_xla
import torch_xla.core.xla_model as xm
from torch import Tensor
from torch_xla import _XLAC
from torch_xla._internal import pjrt

from spmd_conformance.backends.local_ranks import LocalRanks
from spmd_conformance.backends.protocol import Rank, RankFunction, Setup
from spmd_conformance.backends.rendezvous import store_of
from spmd_conformance.backends.xla_rank import XlaRank, give_threads_their_own_groups


def start_ranks(setup: Setup, processes: int) -> LocalRanks:
    pjrt.initialize_multiprocess(setup.process, processes)
    devices = xm.get_xla_supported_devices()
    if len(devices) > 1:
        give_threads_their_own_groups()

    # The `xla://` rendezvous would ask the metadata server, and listen on every interface.
    store = store_of(setup)

    def join(device: str) -> XlaRank:
        _XLAC._xla_set_default_device(device)
        torch_xla.runtime._init_world_size_ordinal()
        return XlaRank(store)

    joins = {_XLAC._xla_get_device_ordinal(device): partial(join, device) for device in devices}
    return LocalRanks(setup, processes, joins, run_case)


def run_case(function: RankFunction, rank: Rank) -> dict[str, Tensor]:
    results = function(rank)
    # Read one by one, each result would run the collective again, and ranks differ in their count.
    torch_xla.sync()
    xm.wait_device_ops()
    return {name: tensor.cpu() for name, tensor in results.items()}
