"""The baseline: the suites' programs in a plain loop, with no reference, workers or pytest.

python -m benchmarks.bare BACKEND JOBS reads pickled jobs, and prints each one's seconds as JSON.
A job lasts until the next one starts, so one that kills the process also pays for the next process.
"""

import json
import multiprocessing
import pickle
import pkgutil
import shutil
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from spmd_conformance.backends.protocol import Setup
from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.engine.outcomes import execute


def loop(backend, jobs, starts, position, folder):
    first = jobs[position.value]
    backend.setup = Setup(first.devices, first.mode, folder)
    backend.start(backend.setup)
    while position.value < len(jobs) and jobs[position.value].mode == first.mode:
        index = position.value
        position.value += 1
        starts[index] = time.monotonic()
        execute(backend, jobs[index])
        shutil.rmtree(folder / "case", ignore_errors=True)
        try:
            backend.reset()
        except RuntimeError:
            return


def main(name, path):
    jobs = pickle.loads(Path(path).read_bytes())
    backend = pkgutil.resolve_name(BUILT_IN[name])("CPU", {})
    backend.preload()
    forking = multiprocessing.get_context("fork")
    starts, position = forking.RawArray("d", len(jobs)), forking.RawValue("i")
    with tempfile.TemporaryDirectory() as folder:
        # The process is replaced only when the mode changes, or when XLA kills it.
        while position.value < len(jobs):
            arguments = backend, jobs, starts, position, Path(folder)
            process = forking.Process(target=loop, args=arguments)
            process.start()
            process.join()
    print(json.dumps([end - start for start, end in pairwise([*starts, time.monotonic()])]))


if __name__ == "__main__":
    main(*sys.argv[1:])
