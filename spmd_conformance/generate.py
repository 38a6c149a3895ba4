"""Writes the files that are derived from the code: `python -m spmd_conformance.generate`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from spmd_conformance.catalog import all_checks
from spmd_conformance.locations import PACKAGE
from spmd_conformance.spec.manifest import MANIFEST, Entry
from spmd_conformance.spec.requirements import AREAS, REQUIREMENTS

DOCS = PACKAGE.parent / "docs"


def manifest() -> str:
    entries = [
        Entry(name, check.requirement.id, check.weight, check.profiles, check.min_devices)
        for name, check in all_checks().items()
    ]
    return msgspec.json.Encoder().encode_lines(entries).decode()


def requirements_page() -> Iterator[str]:
    yield "# Requirements\n"
    yield "<!-- Written by `python -m spmd_conformance.generate`. -->\n"
    yield "A backend conforms if it passes every MUST of its profile. A MUST rests on the linked"
    yield "source; a SHOULD is only what users would expect. `pytest -k 'COPY-6'` selects the tests"
    yield "whose requirement id starts that way."
    for area in AREAS:
        yield f"\n## {area}\n"
        yield "| Id | Level | Profiles | Requirement | Tests |\n|---|---|---|---|---|"
        for item in REQUIREMENTS.values():
            if item.area == area:
                tests = sum(check.requirement is item for check in all_checks().values())
                cells = [f"[{item.id}]({item.source})", item.level, ", ".join(item.profiles)]
                yield f"| {' | '.join(cells)} | {item.text} | {tests} |"


def generated_files() -> Iterator[tuple[Path, str]]:
    """Lazy, because deviation files are checked against the manifest."""
    yield MANIFEST, manifest()
    yield DOCS / "requirements.md", "\n".join(requirements_page()) + "\n"


if __name__ == "__main__":
    for path, text in generated_files():
        path.write_text(text, "utf-8")
