"""The baseline: the suites' programs in a plain loop, with no reference, workers or pytest.

python -m benchmarks.bare JOBS reads a pickled list of jobs, and prints each one's seconds as JSON.
"""

import json
import multiprocessing
import pickle
import shutil
import sys
import tempfile
import time
from pathlib import Path

from spmd_conformance.backends.protocol import Setup
from spmd_conformance.backends.xla import XlaBackend
from spmd_conformance.engine.jobs import execute


def loop(backend, jobs, seconds, position, folder):
    first = jobs[position.value]
    backend.setup = Setup(first.devices, first.mode, folder)
    backend.start(backend.setup)
    while position.value < len(jobs) and jobs[position.value].mode == first.mode:
        index, started = position.value, time.perf_counter()
        position.value += 1
        execute(backend, jobs[index])
        seconds[index] = time.perf_counter() - started
        shutil.rmtree(folder / "case", ignore_errors=True)
        try:
            backend.reset()
        except RuntimeError:
            return


def main(path):
    jobs = pickle.loads(Path(path).read_bytes())
    backend = XlaBackend("CPU", {})
    backend.preload()
    forking = multiprocessing.get_context("fork")
    seconds, position = forking.RawArray("d", len(jobs)), forking.RawValue("i")
    with tempfile.TemporaryDirectory() as folder:
        # The process is replaced only when the mode changes, or when XLA kills it.
        while position.value < len(jobs):
            arguments = backend, jobs, seconds, position, Path(folder)
            process = forking.Process(target=loop, args=arguments)
            process.start()
            process.join()
    print(json.dumps(list(seconds)))


if __name__ == "__main__":
    main(sys.argv[1])
