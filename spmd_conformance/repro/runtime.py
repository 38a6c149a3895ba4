"""How a script runs its case. This is copied into scripts.

As in a run, the adapter is made first and the workers are forked from it, so that the script
outlives a crash or a hang.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import queue
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spmd_conformance.backends.protocol import Backend, Setup
from spmd_conformance.engine.jobs import Job, observe

Observations = dict[str, Any]
_START_SECONDS = 300


def reproduce(
    backend: Backend,
    job: Job,
    check: Callable[[list[Observations]], list[str | None]],
    seconds: float,
    before: Callable[[Backend], None] | None = None,
) -> int:
    """The exit status."""
    fork = multiprocessing.get_context("fork")
    replies = fork.Queue()

    def work(setup: Setup) -> None:
        os.setpgid(0, 0)
        os.environ["TMPDIR"] = tempfile.tempdir = str(setup.folder)
        faulthandler.enable()
        reply: Observations | str
        try:
            faulthandler.dump_traceback_later(_START_SECONDS, exit=True)
            backend.setup = setup
            backend.start(setup)
            if before:
                before(backend)
            # If time runs out, this prints "Timeout" and where, and exits with status 1.
            faulthandler.dump_traceback_later(seconds, exit=True)
            reply = observe(backend, job)
        except BaseException:
            reply = traceback.format_exc()
        sys.stdout.flush()
        replies.put((setup.process, reply))
        while True:  # The other processes may still need this one's connections.
            signal.pause()

    with tempfile.TemporaryDirectory() as folder:
        count = backend.processes(job.devices)
        setups = [Setup(job.devices, job.mode, Path(folder), index) for index in range(count)]
        workers = [fork.Process(target=work, args=[setup]) for setup in setups]
        try:
            for worker in workers:
                worker.start()
            outcome = collect(workers, replies)
        finally:
            for worker in filter(lambda worker: worker.pid, workers):
                with contextlib.suppress(OSError):
                    os.killpg(worker.pid, signal.SIGKILL)  # type: ignore[arg-type]
                worker.kill()
                worker.join()
    if isinstance(outcome, str):
        print(f"expected: the program returns\nobserved: {outcome}\nFAILED")
        return 1
    differences = list(filter(None, check(outcome)))
    print(f"FAILED: {'; '.join(differences)}" if differences else "PASSED")
    return 1 if differences else 0


def collect(workers: Sequence[Any], replies: Any) -> list[Observations] | str:
    """What each process observed, or the first failure: the others may then wait for ever."""
    observed: dict[int, Observations] = {}
    while len(observed) < len(workers):
        with contextlib.suppress(queue.Empty):
            index, reply = replies.get(timeout=0.1)
            if isinstance(reply, str):
                return f"process {index} raised\n{reply}"
            observed[index] = reply
        for index, worker in enumerate(workers):
            if (code := worker.exitcode) is not None and index not in observed:
                ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                return f"process {index} ended: {ending}"
    return [observed[index] for index in range(len(workers))]


def replay(jobs: Sequence[Job], processes: int, seconds: float) -> Callable[[Backend], None]:
    """Runs earlier cases in the same worker, whatever comes of them."""
    barrier = multiprocessing.get_context("fork").Barrier(processes)

    def run(backend: Backend) -> None:
        for job in jobs:
            faulthandler.dump_traceback_later(seconds, exit=True)
            with contextlib.suppress(BaseException):
                observe(backend, job)
            backend.reset()
            if barrier.wait() == 0:
                shutil.rmtree(backend.setup.folder / "case", ignore_errors=True)
            barrier.wait()

    return run
