"""Every check has a script, for every backend."""

import ast
import subprocess
import sys

import pytest
from scripts import HERE, RAISED, Sandbox, supposed_failure, writer_for
from support import REFERENCES, drawing

from spmd_conformance.catalog import all_checks
from spmd_conformance.compare.mismatches import Mismatch

DEVICES = 4


@pytest.fixture(scope="module")
def failures():
    """One case of each check, with the profile that it was drawn for."""
    return [
        (profile, check, supposed_failure(check, inputs, DEVICES, profile))
        for check in all_checks().values()
        for profile in check.profiles
        for inputs in [check.draw(drawing(DEVICES, profile))]
    ]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    with Sandbox(folder).serving("torch.distributed.checkpoint", "torch._dynamo") as sandbox:
        yield sandbox


def failure_of(failures, name):
    return next((check, found) for _, check, found in failures if check.name == name)


def imported(script):
    for node in ast.walk(ast.parse(script)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_scripts_define_every_name_and_import_only_the_backend(failures, tmp_path):
    pytest.importorskip("ruff")
    writers = {
        "xla": (writer_for("xla"), "gspmd", {"torch_xla"}),
        "xla-patched": (writer_for("xla-patched"), "gspmd", {"torch_xla", "packaging"}),
        "xla-tpu": (writer_for("xla", device_type="TPU"), "gspmd", {"torch_xla", "requests"}),
        "dtensor": (writer_for("dtensor", "dtensor", DEVICES), "dtensor", set()),
    }
    for backend, (writer, wanted, packages) in writers.items():
        one_per_program = {}
        for number, (profile, check, found) in enumerate(failures):
            # The variants of a program differ only in the suites' code, whatever the adapter.
            if profile == wanted and ("-" not in backend or check.program not in one_per_program):
                script = one_per_program[check.program] = writer.write(check, found, RAISED)
                (tmp_path / f"{backend}-{number}.py").write_text(script, "utf-8")
        for script in one_per_program.values():
            compile(script, backend, "exec")
            assert set(imported(script)) - sys.stdlib_module_names <= {"torch", "numpy", *packages}
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F821"]
    done = subprocess.run([*ruff, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[:3000]


def test_every_program_passes_as_a_script_on_the_reference(failures, sandbox):
    writers = {profile: writer_for(name, profile) for profile, name in REFERENCES.items()}
    cases = {check.program: (profile, check, found) for profile, check, found in failures[::-1]}
    for profile, check, found in cases.values():
        status, output = sandbox.run(writers[profile].write(check, found, RAISED))
        assert (status, output.split()[-1]) == (0, "PASSED"), f"{check.name}\n{output}"


def test_a_script_leaves_out_what_its_case_does_not_reach(failures):
    check, found = failure_of(failures, "test_propagation.py::test_operator[softmax]")
    script = writer_for("xla").write(check, found, Mismatch("values", "result", "wrong"))
    assert "x.softmax(0)" in script
    assert "def shard(" in script
    for unneeded in (
        "conv2d",
        "RankThreads",
        "def save(",
        "def layout(",
        "preload",
        "@conformance",
    ):
        assert unneeded not in script
    assert script.index("def case(") < script.index("def test_operator(") < script.index("\nclass ")


def test_the_device_is_named_before_torch_xla_is_imported(failures, monkeypatch):
    monkeypatch.setenv("XLA_USE_BF16", "1")
    monkeypatch.setenv("SOME_TOKEN", "secret")
    check, found = next((c, found) for _, c, found in failures if c.mode == "ranks")
    script = writer_for("xla").write(check, found, RAISED)
    for line in ("os.environ['PJRT_DEVICE'] = 'CPU'", "os.environ['XLA_USE_BF16'] = '1'"):
        assert script.index(line) < script.index("import torch")
    assert "secret" not in script


@pytest.mark.parametrize(("backend", "status"), [("reference", 0), ("repro_faults:WrongLayout", 1)])
def test_a_snapshot(failures, sandbox, monkeypatch, backend, status):
    monkeypatch.syspath_prepend(HERE)
    (sandbox.folder / "bug").touch()
    check, found = next((c, found) for _, c, found in failures if c.snapshot)
    ending = sandbox.run(writer_for(backend).write(check, found, Mismatch("snapshot", "", "")))
    assert ending.status == status
    assert "expected:\ncarry {devices=[4]0,1,2,3}" in ending.output
    assert ("observed:\ncarry {replicated}" in ending.output) == bool(status)
