"""The script for one failure."""

import ast
import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from string import Template
from typing import Any, NamedTuple

from spmd_conformance.backends.protocol import Backend
from spmd_conformance.cases.notation import facts
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.programs.inputs import place
from spmd_conformance.programs.observations import Label
from spmd_conformance.programs.program import Job, name_on_rank
from spmd_conformance.repro.assertions import Assertions
from spmd_conformance.repro.backend_calls import RecordedBackend, RecordedRank, Speller
from spmd_conformance.repro.definitions import Definitions
from spmd_conformance.repro.tape import NoScript, Tape
from spmd_conformance.repro.tidying import WIDTH, tidy, wrapped
from spmd_conformance.repro.torch_calls import TorchCalls
from spmd_conformance.spec.profiles import DTENSOR

HANG_SECONDS = 20
_MAX_EARLIER_CASES = 5


class Bug(NamedTuple):
    heading: str
    job: Job
    expected: dict[str, Any]
    observed: dict[str, Any]
    mismatch: Mismatch
    earlier: Sequence[Job] = ()
    """The case fails only after these, in the same process."""


def script(bug: Bug, templates: Mapping[str, str], reference: Backend, by_shard: bool) -> str:
    """`templates` are the adapter's `script_source`. `reference` has the case's device count."""
    if bug.job.mode not in templates:
        raise NoScript(f"the adapter's `script_source` has no entry {bug.job.mode!r}")
    if len(bug.earlier) > _MAX_EARLIER_CASES or any(j.mode != bug.job.mode for j in bug.earlier):
        raise NoScript("it needs too many earlier cases, or ones of another kind")
    if "wrapper" not in facts(bug.job.case).get("any.held", ()) and "plain_to_host" in templates:
        templates = {**templates, "to_host": templates["plain_to_host"]}
    definitions = Definitions(bug.job.test.__module__.rpartition(".")[0] or bug.job.test.__module__)
    ranked = bug.job.mode == "ranks" or reference.profile == DTENSOR
    ranks: Sequence[int | None] = range(bug.job.devices) if ranked else [None]
    tapes = [_record(bug, templates, reference, definitions, rank, by_shard) for rank in ranks]
    preamble, frame = templates.get("preamble", ""), templates[bug.job.mode]
    imports = sorted(definitions.imports - set(preamble.splitlines()))
    taken = {*re.findall(r"\w+(?=,|$)", "\n".join([preamble, *imports]), re.M), *definitions.copied}
    body = tidy(tapes, taken | _identifiers(frame.replace("$", "")) | {"folder"})
    if bug.mismatch.kind == "timeout":
        imports.append("import faulthandler")
        body = f"faulthandler.dump_traceback_later({HANG_SECONDS}, exit=True)\n{body}"
    main = re.sub(r"(?m)^( *)\$body$", lambda m: textwrap.indent("\0", m[1]), frame)
    main = Template(main).substitute(devices=bug.job.devices)
    main = re.sub(r"( *)\0", lambda m: textwrap.indent(body, m[1]), main)
    if "folder" in _identifiers(body):
        main = f"folder = tempfile.mkdtemp()\n{main}"
    code = "\n\n".join([*(text.strip() for text in definitions.copied.values()), main])
    head = [*Template(preamble).substitute(devices=bug.job.devices).splitlines(), *imports]
    lines = [*_needed(head, code), "", *code.splitlines()]
    return "\n".join([*_comment(bug.heading), *(p for line in lines for p in wrapped(line))]) + "\n"


def _record(
    bug: Bug,
    templates: Mapping[str, str],
    reference: Backend,
    definitions: Definitions,
    rank: int | None,
    by_shard: bool,
) -> Tape:
    tape, job = Tape(), bug.job
    calls, spell = TorchCalls(tape, definitions), Speller(templates, tape, job.devices)
    spmd: Any = RecordedBackend(reference, spell, calls, rank or 0)
    if job.mode == "ranks":
        spmd = RecordedRank(spell, calls, rank or 0, job.devices)
    for each in (*bug.earlier, job):
        program = each.program(reference.profile)
        with calls:
            inputs = place(spmd, program.inputs)
            calls.constants.clear()
            for name, value in inputs.items():
                tape.keep(value, name)
            outputs = program.body(spmd, **inputs)
        for name, value in outputs.items():
            tape.keep(value, name)
    labels = bug.mismatch.subject and isinstance(bug.expected.get(bug.mismatch.subject), Label)
    if job.mode == "spmd" and not labels:
        tape.do(spell("sync"))
    assertions = Assertions(spell, rank, by_shard)
    for output, value in outputs.items():
        name = name_on_rank(output, rank or 0) if job.mode == "ranks" else output
        mismatch = bug.mismatch if name == bug.mismatch.subject else None
        right, seen = bug.expected[name], bug.observed.get(name)
        if mismatch or not (bug.mismatch.subject or isinstance(right, Label)):
            for code in assertions.of(value, program.demand(output), right, seen, mismatch):
                tape.do(code)
    return tape


def _needed(head: list[str], code: str) -> Iterator[str]:
    """The preamble, without the imports that nothing uses."""
    statements: list[Any] = ast.parse("\n".join(head)).body
    used = _identifiers("\n".join([*head, code]))
    for imports, run in itertools.groupby(statements, _is_import):
        lines = []
        for statement in run:
            if _is_import(statement):
                statement.names = [a for a in statement.names if (a.asname or a.name) in used]
            if getattr(statement, "names", True):
                lines.append(ast.unparse(statement))
        yield from sorted(set(lines), key=lambda line: (line[0] == "f", line)) if imports else lines


def _is_import(statement: Any) -> Any:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _identifiers(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _comment(text: str) -> list[str]:
    """Nothing in it can end the comment, or declare an encoding for the file."""
    shown = "".join(c if c.isprintable() else " " for c in text)
    shown = re.sub(r"coding(?=[:=])", "coding ", shown)
    return [f"# {line}" for line in textwrap.wrap(shown, WIDTH - 2, max_lines=3)]
