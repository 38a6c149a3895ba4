"""DTensor's operators, by our method and by that of PyTorch's own sweep, on the same cases.

Its sweep feeds float32 to four ranks on one mesh axis, in even shards, and compares forward values.
"""

import itertools
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import torch
import torch.distributed as dist

from benchmarks.measure import show, suites
from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.types import MeshCase
from spmd_conformance.cases.values import values
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.loading import launch
from suites import opinfo, test_opinfo

RANKS = 4
MESH = MeshCase((RANKS,), ("x",), tuple(range(RANKS)))
EVERY, STARTS, MAX_LAYOUTS = 5, (0, 3, 7), 27
ROUNDS = 3


def layouts(sample):
    """As `DTensorConverter` chooses them: each operand is whole, or split along one dimension."""

    def choices(x):
        even = [dim for dim, size in enumerate(x.shape) if size % RANKS == 0]
        dims = [None, *even * (x.dtype != "bool")]
        specs = (tuple("x" if d == dim else None for d in range(len(x.shape))) for dim in dims)
        return [x._replace(mesh=MESH, spec=spec, held="wrapper") for spec in specs]

    return list(itertools.product(*map(choices, sample.operands)))


def samples():
    """Of every fifth operator, scaled up so that they split, as PyTorch's sweep scales its own."""
    for name in list(opinfo.entries())[::EVERY]:
        found = (test_opinfo.sample_from(name, "float32", start) for start in STARTS)
        for sample in {id(sample): sample for sample in found if sample}.values():
            size = max(size for x in sample.operands for size in x.shape)
            sample = test_opinfo.scaled(name, sample, size, RANKS) if size % RANKS else sample
            if 1 < len(layouts(sample)) <= MAX_LAYOUTS:
                yield name, sample


def by_pytorch(work):
    """The seconds that its method takes: ranks as threads, and each result gathered."""
    from torch.distributed.tensor import DeviceMesh
    from torch.testing._internal.distributed._tensor.common_dtensor import DTensorConverter
    from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg

    def on_rank(rank, store):
        dist.init_process_group("threaded", rank=rank, world_size=RANKS, store=store)
        mesh = DeviceMesh("cpu", list(range(RANKS)))
        for name, sample in work:
            tensors = tuple(map(values, sample.operands))
            expected = opinfo.call(name, tensors, *sample[1:])
            for operands, _ in DTensorConverter(mesh, tensors, {}):
                results = [r.full_tensor() for r in opinfo.call(name, operands, *sample[1:])]
                torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-2, equal_nan=True)
        finished.append(rank)

    _install_threaded_pg()
    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    store, finished = dist.HashStore(), []
    threads = [threading.Thread(target=on_rank, args=(rank, store)) for rank in range(RANKS)]
    started = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == RANKS
    return time.perf_counter() - started


def cases_of(name, sample):
    fixed = {"arguments": sample.arguments, "keywords": sample.keywords}
    fixed |= {"operator": name, "in_place": False, "gradients": False}
    return [{**fixed, "operands": list(operands)} for operands in layouts(sample)]


def by_us(choice, server, work):
    """The seconds that new workers take, and the part of the work that is right in every layout."""
    with closing(WorkerExecutor(choice, server, 60)) as executor:
        check = all_checks()["test_opinfo.py::test_sample[a-b]"]
        runner = CheckRunner(choice, executor).case_runner(check, RANKS)
        started = time.perf_counter()
        right = [
            each for each in work if all(runner.run(c).standing == "right" for c in cases_of(*each))
        ]
        return time.perf_counter() - started, right


def sweep():
    choice = BackendChoice("dtensor", BUILT_IN["dtensor"])
    with closing(launch(choice, 180)) as server:
        _, work = by_us(choice, server, list(samples()))
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(by_us(choice, server, work)[0])
            # In a new process, as our workers are, so that neither starts with filled caches.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                theirs.append(pool.submit(by_pytorch, work).result())
    cases = sum(len(layouts(sample)) for _, sample in work)
    rate, split = cases / min(theirs), (cases - len(work)) / min(theirs)
    show(f"torch {torch.__version__}", f"{cases:,} cases of {len(dict(work))} operators")
    show("  PyTorch's method", f"{rate:.0f} a second, {split:.0f} of them split")
    ratio = min(theirs) / min(ours)
    show("  ours", f"{cases / min(ours):.0f} a second: {ratio:.2f} times", "2 times")


def propagation():
    area = "--spmd-backend=dtensor", f"--spmd-devices={RANKS}", "-m", "propagation"
    show("DTensor's propagation area", suites(*area, "-n", "auto"), "twice the sweep's split cases")
