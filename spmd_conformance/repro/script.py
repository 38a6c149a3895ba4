"""The script for one failure."""

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from spmd_conformance.backends.readings import Reading, Shard
from spmd_conformance.cases.check import Check
from spmd_conformance.compare import aspects
from spmd_conformance.compare.mismatches import Mismatch, tolerance_of
from spmd_conformance.compare.observations import Label, Observed
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.description import Description
from spmd_conformance.engine.diagnosis import Diagnosis
from spmd_conformance.engine.jobs import Job, merge_observations
from spmd_conformance.engine.messages import heading
from spmd_conformance.engine.service import RECORDED_VARIABLES
from spmd_conformance.repro import expectations, runtime
from spmd_conformance.repro.fragments import Fragment
from spmd_conformance.repro.layout import Layout
from spmd_conformance.repro.library import OURS, Library
from spmd_conformance.repro.literals import Source, call, literal, name_of
from spmd_conformance.repro.modules import NoScript, locate, package_of
from spmd_conformance.repro.shaker import Selection

DEFAULT_SECONDS = 60

_OWN_NAMES = ("case", "earlier_cases", "check", "by_process", "observed", "adapter")
_OBSERVED = Source("observed")
_WHOLE_PROGRAM = ("raises", "crash", "timeout")


class ScriptWriter:
    """`timeout` is the run's limit for one case, in seconds."""

    def __init__(
        self, choice: BackendChoice, description: Description, timeout: float = DEFAULT_SECONDS
    ) -> None:
        self._choice, self._timeout = choice, timeout
        self._environment, self._processes = description.environment, description.processes

    def write(self, check: Check, found: Diagnosis, mismatch: Mismatch) -> str:
        """Raises NoScript if the code that ran cannot stand alone."""
        job = found.verdict.job
        jobs = [job, *found.earlier]
        library = self._library(jobs)
        case, earlier = _case(job), _earlier_cases(found.earlier)
        comparison = self._comparison(check, found, mismatch)
        main = self._main(library, found, mismatch)
        selection = Selection(library, [case, earlier, main, comparison])
        layout = Layout(selection, _OWN_NAMES)
        suites = [m for m in library.import_order([job.program.__module__]) if _is_suite(m, job)]
        imports = [*self._variables(selection), *layout.imports()]
        blocks = [
            self._header(check, found, mismatch) + "\n\n" + "\n".join(dict.fromkeys(imports)),
            case.render(layout.names),
            *layout.take_functions(suites),
            earlier.render(layout.names),
            comparison.render(layout.names),
            "# The rest is what the above calls: test values, the adapter and the comparison.",
            *layout.definitions(),
            _block('if __name__ == "__mp_main__":  # A spawned process.', layout.late_imports),
            main.render(layout.names),
        ]
        return "\n\n\n".join(filter(None, blocks)) + "\n"

    def _library(self, jobs: Sequence[Job]) -> Library:
        adapter = self._choice.target.partition(":")[0]
        packages = {package_of(job.program.__module__) for job in jobs}
        if not self._is_the_backends(package_of(adapter)):
            packages.add(package_of(adapter))
        constants = {"spmd.profile": str(self._environment.profile)}
        # A subclass may drive emulated devices under another device type's name.
        if package_of(adapter) == OURS or not self._choice.hardware:
            constants["self.device_type"] = self._choice.device_type
        if len({job.mode for job in jobs}) == 1:
            constants |= dict.fromkeys(("job.mode", "setup.mode", "self.setup.mode"), jobs[0].mode)
        return Library(adapter, frozenset(packages), tuple(constants.items()))

    def _is_the_backends(self, package: str) -> bool:
        """A copy of the code under test would keep its bug for ever, so the script imports it."""
        recorded = {re.sub(r"[-.]", "_", name.lower()) for name in self._environment.packages}
        origin = getattr(locate(package), "origin", None) or ""
        return package.lower() in recorded or bool(re.search(r"(site|dist)-packages", origin))

    def _header(self, check: Check, found: Diagnosis, mismatch: Mismatch) -> str:
        environment = self._environment
        packages = {k: v for k, v in environment.packages.items() if k != "hypothesis"}
        versions = ", ".join(f"{name} {version}" for name, version in packages.items())
        paragraphs = [
            heading(check.requirement, environment, found.verdict.job.devices),
            f"Seen with Python {environment.python}, {versions}:",
            f"{mismatch.kind}: {mismatch}",
            "This script prints what is expected and what is observed. It exits with status 1 "
            "while the bug exists, and 0 once it is fixed. The input and the program come first. "
            f"The program calls the backend through {self._choice.target.partition(':')[2]}.",
        ]
        if found.earlier:
            paragraphs.append("The case fails only after earlier_cases(), so those run first.")
        if not found.recurred:
            paragraphs.append("The failure did not recur in a new process, so this may pass.")
        return "\n".join(map(_comment, paragraphs))

    def _variables(self, selection: Selection) -> list[str]:
        """Those that the user set, and the device, which torch_xla guesses if it is not named."""
        recorded = self._environment.variables
        if "PJRT_DEVICE" not in recorded and "torch_xla" not in map(
            package_of, selection.used.imports
        ):
            return []
        variables = {name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ}
        variables["PJRT_DEVICE"] = recorded.get("PJRT_DEVICE", self._choice.device_type)
        return ["import os", *(f"os.environ[{k!r}] = {v!r}" for k, v in variables.items())]

    def _comparison(self, check: Check, found: Diagnosis, mismatch: Mismatch) -> Fragment:
        fragment = Fragment()
        merged = "by_process[0]"
        if self._processes[found.verdict.job.devices] > 1:
            merged = call(fragment, merge_observations, Source("by_process"))
        tests = literal(fragment, list(self._expectations(fragment, check, found, mismatch)))
        fragment.text = _block(
            "def check(by_process):", [f"observed = {merged}", f"return {tests}"]
        )
        return fragment

    def _expectations(
        self, fragment: Fragment, check: Check, found: Diagnosis, mismatch: Mismatch
    ) -> Iterator[Source]:
        """Only what failed, so that another bug on the same case does not outlive the fix."""
        expected, devices = found.verdict.expected, found.verdict.job.devices

        def expect(function: Any, *arguments: Any, **options: Any) -> Source:
            return call(fragment, function, _OBSERVED, *arguments, **options)

        if mismatch.kind == "snapshot":
            yield expect(expectations.expect_snapshot, name_of(fragment, check.snapshot), devices)
            return
        names = [mismatch.subject]
        if mismatch.kind in _WHOLE_PROGRAM:  # A wrong value in place of the error is no fix.
            names = [name for name, right in expected.items() if not isinstance(right, Label)]
        for name in names:
            right = expected.get(name)
            if name not in expected:
                yield expect(expectations.expect_nothing, name)
            elif isinstance(right, Label):
                yield expect(expectations.expect_label, name, right, devices)
            elif isinstance(right, Observed):
                aspect = getattr(aspects, mismatch.kind, aspects.values)
                tolerance = tolerance_of(right, self._environment.precision)
                options = {"tolerance": tolerance} if tolerance and aspect is aspects.values else {}
                reading = _reading(fragment, right.reading)
                yield expect(
                    expectations.expect_tensor, name, name_of(fragment, aspect), reading, **options
                )
            else:
                yield expect(expectations.expect_result, name, right)

    def _main(self, library: Library, found: Diagnosis, mismatch: Mismatch) -> Fragment:
        fragment, choice = Fragment(), self._choice
        first, *inner = choice.target.partition(":")[2].split(".")
        fragment.attributes.update(inner)
        if not library.copies(library.adapter):
            raise NoScript(f"module {library.adapter} has no source file")
        kind = ".".join([fragment.refer(library.member(library.adapter, first)), *inner])
        made = call(fragment, Source(kind), choice.device_type, dict(choice.options))
        lines = [f"adapter = {made}"]
        processes, timed_out = (
            self._processes[found.verdict.job.devices],
            mismatch.kind == "timeout",
        )
        seconds = self._timeout if timed_out else max(self._timeout, DEFAULT_SECONDS)
        if timed_out or processes > 1:  # Or imports might use up the time.
            fragment.attributes.add("preload")
            lines.append("adapter.preload()")
        options: dict[str, Any] = {"seconds": seconds}
        if found.earlier:
            earlier = Source("earlier_cases()")
            options["before"] = call(fragment, runtime.replay, earlier, processes, seconds)
        arguments = map(Source, ("adapter", "case()", "check"))
        lines.append(
            f"raise SystemExit({call(fragment, runtime.reproduce, *arguments, **options)})"
        )
        fragment.text = _block('if __name__ == "__main__":', lines)
        return fragment


def _is_suite(module: str, job: Job) -> bool:
    package = job.program.__module__.rpartition(".")[0]
    return module == job.program.__module__ or (
        package != OURS and module.startswith(f"{package}.")
    )


def _case(job: Job) -> Fragment:
    fragment = Fragment()
    fragment.text = _block("def case():", [f"return {_job(fragment, job)}"])
    return fragment


def _earlier_cases(jobs: Sequence[Job]) -> Fragment:
    fragment = Fragment()
    if jobs:
        listed = literal(fragment, [_job(fragment, job) for job in jobs])
        fragment.text = _block("def earlier_cases():", [f"return {listed}"])
    return fragment


def _job(fragment: Fragment, job: Job) -> Source:
    return Source(literal(fragment, job._replace(program=name_of(fragment, job.program))))  # type: ignore[arg-type]


def _reading(fragment: Fragment, reading: Reading) -> Source:
    """Each tile is written once, however many devices hold it."""
    groups: dict[tuple[Any, ...], list[Shard]] = {}
    for shard in reading.shards:
        key = (shard.indices, shard.dtype, shard.data.shape, shard.data.tobytes())
        groups.setdefault(key, []).append(shard)
    tiles = []
    for group in groups.values():
        first, holders = group[0], {shard.device: shard.replica for shard in group}
        tile = call(fragment, expectations.tile, first.indices, holders, first.dtype, first.data)
        tiles.append(Source(f"*{tile}"))
    return Source(literal(fragment, reading._replace(shards=tuple(tiles))))  # type: ignore[arg-type]


def _block(head: str, lines: Sequence[str]) -> str:
    return f"{head}\n" + textwrap.indent("\n".join(lines), "    ") if lines else ""


def _comment(text: str) -> str:
    """Nothing in it can end the comment, or declare an encoding for the file."""
    shown = "".join(c if c.isprintable() else " " for c in text)
    shown = re.sub(r"coding(?=[:=])", "coding ", shown)
    return "\n".join(f"# {line}" for line in textwrap.wrap(shown, 98))
