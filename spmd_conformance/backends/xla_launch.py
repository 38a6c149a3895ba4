"""Ranks on real devices, started by `torch_xla.launch`."""

import functools
import os
from pathlib import Path

import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
from torch import Tensor
from torch_xla._internal import pjrt

from spmd_conformance.backends.protocol import RankFunction
from spmd_conformance.backends.xla_group import RankGroup, reporting, serve
from spmd_conformance.backends.xla_rank import XlaRank, give_threads_their_own_groups


def launch_ranks(size: int, folder: Path) -> RankGroup:
    """This process never starts the runtime, so it holds no chip."""
    if torch_xla.runtime.device_type() == "NEURON":
        os.environ.setdefault("NEURONCORE_NUM_DEVICES", str(size))  # Or one process is launched.
    return RankGroup(_launch, size, folder)


def _launch(address: str) -> None:
    initialize = pjrt.initialize_multiprocess

    @functools.wraps(initialize)
    def initialize_and_report(local_rank: int, local_world_size: int) -> None:
        with reporting(address):
            initialize(local_rank, local_world_size)
            if torch_xla.runtime.addressable_device_count() > 1:
                give_threads_their_own_groups()

    pjrt.initialize_multiprocess = initialize_and_report
    # Forked ranks keep the adapter's patches, its precision and its locks, and import nothing.
    torch_xla.launch(_be_rank, args=(address,), start_method="fork")


def _be_rank(index: int, address: str) -> None:
    with reporting(address):
        # The `xla://` rendezvous would ask the metadata server, and listen on every interface.
        rank = XlaRank(dist.FileStore(f"{address}.store", -1))
        devices = tuple(torch_xla._XLAC._xla_get_all_runtime_devices())
    serve(address, index, devices, lambda function: run_case(function, rank))


def run_case(function: RankFunction, rank: XlaRank) -> dict[str, Tensor]:
    results = function(rank)
    # Read one by one, each result would run the collective again, and ranks differ in their count.
    torch_xla.sync()
    xm.wait_device_ops()
    return {name: tensor.cpu() for name, tensor in results.items()}
