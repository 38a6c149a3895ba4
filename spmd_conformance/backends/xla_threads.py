"""Real collectives between torch_xla's emulated CPU devices, with a thread per device.

XLA's CPU runtime joins only ranks that run the very same executable, and torch_xla would compile
one per thread. So each thread traces the real call, one of them compiles, and all run that
executable on their own inputs. Ranks that traced different collectives are never run.
"""

import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch_xla import _XLAC

from spmd_conformance.backends.protocol import RankFunction, RanksFailed, Unsupported
from spmd_conformance.backends.xla_rank import XlaRank, give_threads_their_own_groups

T = TypeVar("T")

_COLLECTIVE = re.compile(r"xla::(all_gather|cross_replica_sum|reduce_scatter|all_to_all|coll)")


class _RanksDiffer(Exception):
    pass


class Lockstep:
    """Lets the threads of one process run a collective together.

    A program is run as one graph if all ranks trace the same. If not, as when only the root keeps
    a result, it is traced again step by step: each collective together, and the rest rank by rank.
    """

    def __init__(self, size: int) -> None:
        self.barrier = threading.Barrier(size)
        self._graphs: list[object] = [None] * size
        self._thread = threading.local()
        torch_xla.sync = self._sync
        for name in ("all_gather", "all_reduce", "all_to_all", "reduce_scatter"):
            setattr(xm, name, partial(self._step, getattr(xm, name)))
        for name in ("collective_permute", "send", "recv"):
            setattr(xm, name, _point_to_point)

    def call(self, function: RankFunction, rank: XlaRank) -> dict[str, Tensor]:
        """Traces `function`, runs its graph with the other ranks, and reads its results."""
        for stepwise in (False, True):
            self._thread.stepwise = stepwise
            try:
                results = function(rank)
                self._run_together(list(results.values()))
                return {name: tensor.cpu() for name, tensor in results.items()}
            except _RanksDiffer:
                continue
            except BaseException:
                self.barrier.abort()
                raise
            finally:
                _XLAC._clear_pending_irs(str(torch_xla.device()))
                _XLAC._set_all_reduce_token(str(torch_xla.device()), None)
        raise Unsupported(
            "the ranks traced different collectives, and emulated devices can only run one together"
        )

    def _step(self, collective: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        if not self._thread.stepwise:
            return collective(*args, **kwargs)
        xm.unlazy(_tensors((args, kwargs)))
        result = collective(*args, **kwargs)
        self._run_together(_tensors(result))
        return result

    def _sync(self, *args: Any, **kwargs: Any) -> None:
        """A real sync would run this rank's collectives alone. Step by step, none is pending."""
        if not self._thread.stepwise:
            self._agree_on(object())
            raise _RanksDiffer

    def _agree_on(self, graph: object) -> None:
        self._graphs[torch_xla.runtime.global_ordinal()] = graph
        self.barrier.wait()
        alike = len(set(self._graphs)) == 1
        self.barrier.wait()
        if not alike:
            raise _RanksDiffer

    def _run_together(self, tensors: Sequence[Tensor]) -> None:
        needed = _XLAC._check_tensor_need_materialization(list(tensors))
        pending = [tensor for tensor, waits in zip(tensors, needed, strict=True) if waits]
        graph = _XLAC._get_graph_hash(pending) if _communicates(pending) else None
        self._agree_on(graph)
        if not graph:
            xm.unlazy(pending)
            return
        if torch_xla.runtime.global_ordinal() == 0:
            _XLAC._xla_warm_up_cache(pending, [])
        self.barrier.wait()
        _, inputs = _XLAC._get_tensors_xla_device_data_node(pending)
        for tensor, result in zip(pending, _XLAC._run_cached_graph(graph, inputs), strict=True):
            _XLAC._replace_xla_tensor(tensor, result)
        _XLAC._set_all_reduce_token(str(torch_xla.device()), None)
        self.barrier.wait()  # A rank that raises next must not keep another from having run.


class RankThreads:
    """Starts the runtime in replica mode, with a long-lived thread for each device."""

    def __init__(self, size: int) -> None:
        # A rank that waits for the others holds one of the pool's threads.
        os.environ["XLA_THREAD_POOL_SIZE"] = str(2 * size + 2)
        # In 2.7, ranks that are dispatched asynchronously can queue up behind each other for ever.
        os.environ["PJRT_CPU_ASYNC_CLIENT"] = "0"
        # Or a scalar 0 or 1 becomes a constant, and the ranks' graphs differ.
        _XLAC._set_xla_handle_special_scalars(False)
        devices = xm.get_xla_supported_devices()
        xm.set_replication(torch_xla.device(), devices)
        give_threads_their_own_groups()
        self._lockstep = Lockstep(size)
        self._threads = [ThreadPoolExecutor(1) for _ in devices]
        store = dist.HashStore()

        def join(index: int) -> XlaRank:
            _XLAC._xla_set_default_device(devices[index])
            return XlaRank(store)

        self._ranks = self._on_each(join)

    def run(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        self._lockstep.barrier.reset()
        results = self._on_each(lambda index: self._lockstep.call(function, self._ranks[index]))
        return dict(enumerate(results))

    def _on_each(self, function: Callable[[int], T]) -> list[T]:
        futures = [thread.submit(function, index) for index, thread in enumerate(self._threads)]
        errors = {rank: e for rank, future in enumerate(futures) if (e := future.exception())}
        # The others only found the barrier broken.
        own = {r: e for r, e in errors.items() if not isinstance(e, threading.BrokenBarrierError)}
        if errors:
            raise RanksFailed(own or errors)
        return [future.result() for future in futures]


def _point_to_point(*args: Any, **kwargs: Any) -> None:
    raise Unsupported("sender and receiver run different programs, which emulated devices cannot")


def _tensors(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _communicates(tensors: Sequence[Tensor]) -> bool:
    return bool(tensors and _COLLECTIVE.search(_XLAC._get_xla_tensors_text(list(tensors))))
