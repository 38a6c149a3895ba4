"""Gets a failure its script, and tries the script before it is offered."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.engine.case_runner import CaseResult
from spmd_conformance.engine.executors import Executor, InlineExecutor
from spmd_conformance.engine.outcomes import error_summary
from spmd_conformance.engine.service import RECORDED_VARIABLES
from spmd_conformance.programs.observations import Observed
from spmd_conformance.programs.program import Job
from spmd_conformance.repro.script import HANG_SECONDS, Bug, script
from spmd_conformance.repro.tape import NoScript
from spmd_conformance.repro.trial import Trial

_START_SECONDS = 180
_STEADY_CHARACTERS = 120  # Further on, a compiler's error quotes its graph, which varies.


class Offer(NamedTuple):
    script: str | None
    caveat: str = ""


class Scripts:
    """`timeout` is the run's limit for one case."""

    def __init__(self, backend: Executor, reference: InlineExecutor, timeout: float) -> None:
        self._backend, self._reference, self._timeout = backend, reference, timeout
        self._templates = dict(backend.description.script_source)
        if variables := {n: os.environ[n] for n in RECORDED_VARIABLES if n in os.environ}:
            preamble = f"import os\nos.environ.update({variables})\n".replace("$", "$$")
            self._templates["preamble"] = preamble + self._templates.get("preamble", "")
        self._trial: Trial | None = None

    def offer(
        self,
        case: CaseResult,
        mismatch: Mismatch,
        about: str,
        earlier: Sequence[Job] = (),
        tried: bool = True,
    ) -> Offer:
        environment, job = self._backend.description.environment, case.job
        where = f"{job.devices} {environment.device_type} device{'s' * (job.devices != 1)}"
        heading = f"{next(iter(environment.packages))} {environment.version}, {where}: {about}"
        bug = Bug(heading, job, case.expected, case.observed, mismatch, earlier)
        try:
            passing = []
            for text in self._candidates(bug):
                if not tried or self._shows(text, mismatch):
                    return Offer(text)
                passing.append(text)
        except Exception as error:  # Whatever becomes of its script, the failure stands.
            why = str(error) if isinstance(error, NoScript) else error_summary(error)
            return Offer(None, f"There is no repro script: {why}.")
        return Offer(passing[0], "We ran its script, and it does not fail in this way.")

    def _candidates(self, bug: Bug) -> Iterator[str]:
        """Some bugs show only in one device's shard, and some only when the value is gathered."""
        right = bug.expected.get(bug.mismatch.subject)
        shard_first = isinstance(right, Observed) and right.demand.layout
        for by_shard in (shard_first, not shard_first):
            with self._reference.session(bug.job) as reference:
                text = script(bug, self._templates, reference, by_shard)
            yield text

    def _shows(self, text: str, mismatch: Mismatch) -> bool:
        self._backend.release_hardware()
        self._trial = self._trial or Trial(self._templates.get("preamble", ""), _START_SECONDS)
        failure = self._trial.failure(text, max(self._timeout, 2 * HANG_SECONDS))
        return bool(failure and re.search(_sign_of(mismatch), " ".join(failure.split())))

    def close(self) -> None:
        if self._trial:
            self._trial.close()
            self._trial = None


def _sign_of(mismatch: Mismatch) -> str:
    """What a script says if it fails of this bug, and not of a mistake of its own."""
    if mismatch.kind == "raises":  # Its longest words that are the same on each rank and run.
        opening = mismatch.summary[:_STEADY_CHARACTERS]
        return re.escape(max(re.split(r"[\d:]+", opening), key=len).strip())
    if mismatch.kind == "crash":
        return "".join(re.findall(r"SIG[A-Z]+", mismatch.summary))
    if mismatch.kind == "timeout":  # The script's own time limit ends it so.
        return r"(exit code|status) 1\b"
    # Gathering shards of the wrong size may end in any way.
    return "" if mismatch.kind == "shards" else "AssertionError"
