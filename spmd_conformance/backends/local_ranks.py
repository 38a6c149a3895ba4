"""The ranks in one process of a worker: a thread for each of its devices.

The worker's processes are started, watched and ended like any others, so nothing here waits for
a rank once another has failed.
"""

import multiprocessing
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from spmd_conformance.backends.protocol import Rank, RankFunction, Setup

T = TypeVar("T")


class LocalRanks:
    def __init__(
        self,
        setup: Setup,
        processes: int,
        joins: Mapping[int, Callable[[], Rank]],
        run_case: Callable[[RankFunction, Rank], dict[str, Tensor]],
    ) -> None:
        """`joins` makes each rank of this process, and is called on that rank's thread."""
        name = " and ".join(f"rank {rank}" for rank in joins)
        multiprocessing.current_process().name = name  # A crash is reported under this name.
        wanted = f"the processes should form one group of {setup.devices} ranks"
        if len(joins) * processes * setup.hosts.count != setup.devices:
            raise RuntimeError(f"{wanted}, but one of {processes} came up with {name}")
        for rank in joins:
            try:
                (setup.folder / f"rank-{rank}").touch(exist_ok=False)
            except FileExistsError:
                raise RuntimeError(f"{wanted}, but two came up as rank {rank}") from None
        self._run_case = run_case
        self._threads = {rank: ThreadPoolExecutor(1) for rank in joins}
        self._busy: dict[int, int] = {}
        self._failed = False
        # A late worker is asked where it is stuck, and its main thread only waits for the ranks.
        signal.signal(signal.SIGUSR1, self._say_where)
        self._ranks = self._on_each(lambda rank: joins[rank]())

    def run(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        return self._on_each(lambda rank: self._run_case(function, self._ranks[rank]))

    def check_alive(self) -> None:
        if self._failed:
            raise RuntimeError("a rank failed, and the others may still be waiting for it")

    def _on_each(self, function: Callable[[int], T]) -> dict[int, T]:
        def call(rank: int) -> T:
            self._busy[rank] = threading.get_ident()
            try:
                return function(rank)
            finally:
                del self._busy[rank]

        ranks = {thread.submit(call, rank): rank for rank, thread in self._threads.items()}
        for future in as_completed(ranks):
            if (error := future.exception()) is not None:
                self._failed = True
                # The error keeps its text, so that a known deviation reads as on emulated devices.
                where = RuntimeError(f"on rank {ranks[future]}")
                where.__cause__ = error.__cause__ or error.__context__
                raise error from where
        return {rank: future.result() for future, rank in ranks.items()}

    def _say_where(self, *_: object) -> None:
        for rank, thread in sorted(self._busy.items()):
            [frame] = traceback.extract_stack(sys._current_frames()[thread], 1)
            place = f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})"
            print(f"rank {rank} is still in {place}", file=sys.stderr)
