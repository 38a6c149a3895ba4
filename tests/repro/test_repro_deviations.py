"""The script of every known deviation shows that deviation, without this package."""

import contextlib
import importlib.util
import re

import pytest
from scripts import Sandbox, choice_of
from spmd_conformance.engine.examiner import Examiner
from spmd_conformance.engine.runners import WorkerRunner
from support import REFERENCES, serving

from spmd_conformance.cases.notation import parse
from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.selection import select
from spmd_conformance.engine.diagnosis import Diagnosis
from spmd_conformance.repro.script import ScriptWriter

HANG_SECONDS = 8
HEAVY_IMPORTS = {
    "xla": (
        "torch_xla.experimental.distributed_checkpoint",
        "torch_xla.experimental.scan_layers",
        "torch.testing._internal.distributed.multi_threaded_pg",
        "torchax.interop",
    ),
    "dtensor": ("torch.distributed.tensor", "torch.distributed.checkpoint", "torch._dynamo"),
}
needs_xla = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="no torch_xla")


def hangs(deviation):
    return "timeout" in deviation.kinds


def examples(backend):
    """The backend's description, and what the example of each of its deviations gave."""
    choice, found = choice_of(backend), []
    with (
        serving(choice) as server,
        contextlib.closing(WorkerRunner(choice, server, 60)) as runner,
        contextlib.closing(WorkerRunner(choice, server, HANG_SECONDS)) as impatient,
    ):
        deviations, _ = select([], True, runner.description.environment)
        for deviation in deviations:
            examiner = Examiner(choice, impatient if hangs(deviation) else runner, deviations)
            check = all_checks()[deviation.example.test]
            verdict = examiner.judge(check, deviation.example.devices)(
                parse(deviation.example.inputs)
            )
            assert deviation.id in verdict.known, "its example does not fail as described"
            found.append((deviation, (check, Diagnosis(verdict), verdict.known[deviation.id])))
    return runner.description, found


def shows(ending, mismatch):
    """Whether the script failed as the run did, and not for a fault of its own."""
    output = " ".join(ending.output.split())
    if mismatch.kind == "raises":
        # Errors hold addresses and paths, so only their first words are the same each time.
        words = re.findall(r"[A-Za-z]+", mismatch.summary)[:4]
        return ending.status == 1 and " raised " in output and all(w in output for w in words)
    wanted = " ended: " if mismatch.kind in ("crash", "timeout") else mismatch.summary
    return ending.status == 1 and " ".join(wanted.split()) in output


@pytest.mark.parametrize("backend", [pytest.param("xla", marks=needs_xla), "dtensor"])
def test_scripts_of_known_deviations(backend, tmp_path):
    problems = {}
    with Sandbox(tmp_path).serving(*HEAVY_IMPORTS[backend]) as sandbox:
        description, found = examples(backend)
        if not found:
            pytest.skip("no deviation is known for this version")
        one_process = description._replace(processes=dict.fromkeys(description.processes, 1))
        stock = ScriptWriter(choice_of(backend), description)
        impatient = ScriptWriter(choice_of(backend), description, HANG_SECONDS)
        patched = ScriptWriter(choice_of("xla-patched"), description)
        right = ScriptWriter(choice_of(REFERENCES[description.environment.profile]), one_process)
        for deviation, failure in found:
            script = (impatient if hangs(deviation) else stock).write(*failure)
            if not shows(ending := sandbox.run(script), failure[2]):
                problems[deviation.id] = ending
            cure = patched if deviation.fixed_by else right
            if (ending := sandbox.run(cure.write(*failure))).status != 0:
                problems[f"{deviation.id}, without the bug"] = ending
    # A script for the ranks imports the most, and so depends most on the order of its imports.
    deviation, failure = max(found, key=lambda entry: entry[1][0].mode == "ranks")
    if not shows(ending := sandbox.run_fresh(stock.write(*failure)), failure[2]):
        problems[f"{deviation.id}, in a new interpreter"] = ending
    assert not problems, "\n".join(
        f"{name}: status {ending.status}\n{ending.output[-1500:]}"
        for name, ending in problems.items()
    )
