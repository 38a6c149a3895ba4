"""Records the script of each known deviation of the installed backend, and tries it.

They go to docs/scripts, from where `python -m tools.generate` puts them on the pages.
A script comes from the newest version that has its bug, so older ones write only their own.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing

from spmd_conformance.backends.registry import BUILT_IN
from spmd_conformance.cases.notation import parse
from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.model import Deviation
from spmd_conformance.deviations.selection import select
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import WorkerExecutor
from spmd_conformance.engine.loading import launch
from spmd_conformance.engine.scripts import Offer
from tools.generate import SCRIPTS

_TIMEOUT = 15


def offers(
    backend: str, wanted: Callable[[Deviation], object] = lambda entry: True
) -> Iterator[tuple[Deviation, Offer]]:
    """Yields each deviation that applies, with the script of its example."""
    choice = BackendChoice(backend, BUILT_IN[backend])
    with (
        closing(launch(choice, 300)) as server,
        closing(WorkerExecutor(choice, server, _TIMEOUT)) as executor,
    ):
        known = select((), True, executor.description.environment)
        checks = CheckRunner(choice, executor, known, timeout=_TIMEOUT)
        with closing(checks.scripts):
            for entry in filter(wanted, known.assumed):
                example = entry.example
                cases = checks.case_runner(all_checks()[example.test], example.devices)
                result = cases.run(parse(example.inputs))
                executor.restart(result.job)
                if entry.id in result.known:
                    yield entry, checks.scripts.offer(result, result.known[entry.id], entry.reason)
                else:
                    yield entry, Offer(None, f"Its example fails otherwise: {result.kind}.")


def main() -> bool:
    parser = argparse.ArgumentParser("python -m tools.bug_scripts", description=__doc__)
    parser.add_argument("backend", choices=["xla", "dtensor", "torchax"])
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--missing", action="store_true", help="keep the scripts that exist")
    arguments = parser.parse_args()

    def wanted(entry: Deviation) -> object:
        kept = arguments.missing and (SCRIPTS / f"{entry.id}.py").exists()
        return re.search(arguments.pattern, entry.id) and not kept

    failed = False
    for entry, (script, caveat) in offers(arguments.backend, wanted):
        print(f"{entry.id:<52} {caveat or f'{len(str(script).splitlines())} lines'}", flush=True)
        failed |= bool(caveat)
        if script and not caveat:
            (SCRIPTS / f"{entry.id}.py").write_text(script, "utf-8")
    return failed


if __name__ == "__main__":
    sys.exit(main())
