import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TESTS, environment, python
from synthetic import certificate_of, command, passing, saved, spoiled

from spmd_conformance.deviations import model
from spmd_conformance.reports import storage

FIXTURES = TESTS / "fixtures"
READERS = {
    "verify": lambda path: ["verify", path],
    "diff": lambda path: ["diff", FIXTURES / "report-1.json", path],
    "report": lambda path: ["report", path],
    "merge": lambda path: ["merge", path, "--out", path.with_name("out.json")],
    "draft": lambda path: ["draft", path, "--out", path.with_name("out.toml")],
}


def damaged(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


BAD_FILES = {
    "empty": (lambda text: " \n", "the file is empty"),
    "truncated": (lambda text: text[: len(text) // 2], "cut short"),
    "joined with cat": (lambda text: text + text, "cut short or damaged"),
    "a list": (lambda text: "[1]", "not a report or certificate"),
    "other JSON": (lambda text: '{"name": "x"}', "not a report or certificate"),
    "a page": (lambda text: "<!doctype html>", "not a report or certificate"),
    "deviations": (lambda text: 'format = "x"\n', "not a report or certificate"),
    "deeply nested": (lambda text: '{"a":' + "[" * 200_000, "not a report or certificate"),
    "another format": (damaged(format="sarif"), "its format is 'sarif'"),
    "newer": (damaged(version=3, report=7), "format version 3 is newer than this release reads"),
    "no such version": (damaged(version=0), "there is no format version 0"),
    "wrong field": (lambda text: text.replace('"pass"', '"fine"'), "$.report.results[0].status"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
@pytest.mark.parametrize("reader", READERS)
def test_a_bad_file_is_named_with_the_cause(tmp_path, reader, fault):
    spoil, cause = BAD_FILES[fault]
    [path] = saved(tmp_path, certificate_of(passing([1])))
    path.write_text(spoil(path.read_text()))
    code, out, err = command(*READERS[reader](path))
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"spmd-conformance {reader}: {path}: ")
    assert cause in err
    assert list(tmp_path.iterdir()) == [path]


def test_files_that_cannot_be_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(storage.MAX_BYTES + 1)
    assert "larger than the limit of 128 MiB" in command("report", tmp_path / "huge").err
    assert "No such file" in command("report", tmp_path / "absent").err
    assert "a report, not a certificate" in command("verify", *saved(tmp_path, passing())).err


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    certificate = certificate_of(spoiled(passing()))
    [path] = saved(tmp_path, certificate)
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert storage.read_certificate(path) == certificate


@pytest.mark.parametrize("name", ["report-1.json", "certificate-1.json", "report-2.json"])
def test_stored_samples_still_open(tmp_path, name):
    sample = FIXTURES / name
    stored = json.loads(sample.read_text())
    assert len(storage.read_report(sample).results) == len(stored.get("report", stored)["results"])
    assert command("diff", sample, sample).code == 0
    assert command("report", sample, "--out", tmp_path / "page.html").code == 0
    assert 'class="tile' in (tmp_path / "page.html").read_text()


def test_the_stored_certificate_is_of_another_suite():
    code, out, _ = command("verify", FIXTURES / "certificate-1.json")
    assert code == 1
    assert "it comes from another suite" in out


def test_the_stored_deviations_still_open():
    [entry] = model.read(FIXTURES / "deviations-1.toml").deviation
    assert entry.requirements == ["COPY-1"]


@pytest.mark.parametrize("kind", ["report", "certificate"])
def test_the_published_schema_is_current(kind):
    page = ROOT / "docs" / f"{kind}.schema.json"
    cure = f"spmd-conformance schema {kind} > docs/{page.name}"
    assert json.loads(command("schema", kind).out) == json.loads(page.read_text()), cure


@pytest.mark.parametrize("reader", ["verify", "report", "diff"])
@pytest.mark.parametrize(
    ("device", "encoding", "cause"),
    [("/dev/null", "ascii", "is ascii"), ("/dev/full", "utf-8", "No space left")],
)
def test_output_that_cannot_be_written_is_an_error(tmp_path, reader, device, encoding, cause):
    if not Path(device).exists():
        pytest.skip(f"there is no {device}")
    [path] = saved(tmp_path, certificate_of(passing(backend="café")))
    with Path(device).open("w") as out:
        done = subprocess.run(
            [sys.executable, "-m", "spmd_conformance", *READERS[reader](path)],
            env=environment(PYTHONIOENCODING=encoding),
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_reading_commands_import_nothing_slow(tmp_path):
    [path] = saved(tmp_path, certificate_of(passing()))
    for words in (["--help"], ["verify", path], ["diff", path, path]):
        done = python("-X", "importtime", "-m", "spmd_conformance", *words)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert "argparse" in imported
        assert not imported & {"torch", "numpy", "pytest", "hypothesis", "jinja2"}
