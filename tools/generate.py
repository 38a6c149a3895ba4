"""Writes the files that are derived from the code: `python -m tools.generate`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from spmd_conformance.catalog import all_checks
from spmd_conformance.deviations.model import Deviation, DeviationFile
from spmd_conformance.deviations.selection import bundled
from spmd_conformance.locations import PACKAGE
from spmd_conformance.programs.plan import survey
from spmd_conformance.spec.manifest import MANIFEST, Entry
from spmd_conformance.spec.profiles import PROFILES
from spmd_conformance.spec.requirements import AREAS, REQUIREMENTS

DOCS = PACKAGE.parent / "docs"
SCRIPTS = DOCS / "scripts"

_PRODUCTS = {"xla": "torch_xla", "dtensor": "DTensor", "torchax": "torchax"}
_SECTIONS = (
    "Wrong values, with no error",
    "Other wrong results, with no error",
    "Errors and crashes",
    "Limits: what it refuses on purpose",
)


def manifest() -> str:
    entries = [
        Entry(
            name,
            check.requirement.id,
            check.weight,
            check.profiles,
            check.min_devices,
            {profile: survey(check, profile) for profile in check.profiles},
        )
        for name, check in all_checks().items()
    ]
    return msgspec.json.Encoder().encode_lines(entries).decode()


def requirements_page() -> Iterator[str]:
    yield "# Requirements\n"
    yield "<!-- Written by `python -m tools.generate`. -->\n"
    yield "A backend conforms if it passes every MUST of its profile. A MUST rests on the linked"
    yield "source; a SHOULD is only what users would expect. `pytest -k 'COPY-6'` selects the tests"
    yield "whose requirement id starts that way.\n"
    yield "Each profile has its own level and source. The link says how the source stands:"
    yield "documented, a proposal that was not merged, private, or marked experimental."
    for area in AREAS:
        yield f"\n## {area}\n"
        yield f"| Id | {' | '.join(PROFILES)} | Requirement | Tests |\n|---|---|---|---|---|"
        for item in REQUIREMENTS.values():
            if item.area == area:
                tests = sum(check.requirement is item for check in all_checks().values())
                bases = map(item.bases.get, PROFILES)
                cells = [f"{b.level}, [{b.standing}]({b.source})" if b else "-" for b in bases]
                yield f"| {item.id} | {' | '.join(cells)} | {item.text} | {tests} |"


def deviations_page(file: DeviationFile) -> Iterator[str]:
    yield f"# What {_PRODUCTS[file.backend]} gets wrong\n"
    yield f"<!-- Written from {file.backend}.toml by `python -m tools.generate`. -->\n"
    yield f"{len(file.deviation)} known deviations, seen on emulated CPU devices in versions"
    yield f"{', '.join(file.seen_versions)}. The causes are model-labelled. Each script fails while"
    yield "its bug exists, and needs only the backend: `python docs/scripts/ID.py`."
    for title in _SECTIONS:
        entries = [entry for entry in file.deviation if _section(entry) == title]
        if entries:
            yield f"\n## {title}"
        for entry in entries:
            yield from _deviation(entry, file.seen_versions)


def _section(entry: Deviation) -> str:
    if entry.limit:
        return _SECTIONS[3]
    return _SECTIONS[0 if "values" in entry.kinds else 1 if entry.silent else 2]


def _deviation(entry: Deviation, seen_versions: list[str]) -> Iterator[str]:
    versions = ", ".join(SpecifierSet(entry.versions).filter(seen_versions))
    verb = "Limits" if entry.limit else "Breaks"
    yield f"\n### {entry.id}\n"
    yield entry.reason + f" ([source]({entry.link}))" * bool(entry.link) + "\n"
    yield f"- {verb} {', '.join(entry.requirements)} in {versions}."
    if entry.fixed_by:
        yield f"- Fixed by our [patch](patches.md) `{entry.fixed_by}`."
    script = (SCRIPTS / f"{entry.id}.py").read_text("utf-8")
    yield f"- Found by `{entry.example.test}`.\n\n```python\n{script}```"


def generated_files() -> Iterator[tuple[Path, str]]:
    """Lazy, because deviation files are checked against the manifest."""
    yield MANIFEST, manifest()
    yield DOCS / "requirements.md", "\n".join(requirements_page()) + "\n"
    for file in bundled():
        yield DOCS / f"{file.backend}-deviations.md", "\n".join(deviations_page(file)) + "\n"


if __name__ == "__main__":
    for path, text in generated_files():
        path.write_text(text, "utf-8")
