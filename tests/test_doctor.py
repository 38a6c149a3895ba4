"""`doctor`, on made-up installations and on the real one."""

import argparse
import importlib.util
import json
import os
import sys
import sysconfig

import pytest
from standins import new_device_type, tpu_host_fixture  # noqa: F401
from support import python

from spmd_conformance import doctor, hardware
from spmd_conformance.doctor import probe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these faults are Linux's")

WORKING_XLA = "real_devices = lambda: ['CPU:0', 'CPU:1']"
TPU_PLUGIN = "[torch_xla.plugins]\ntpu = torch_xla:Plugin\n"


@pytest.fixture
def consult(capsys):
    def run(*words):
        parser = argparse.ArgumentParser()
        doctor.add_arguments(parser)
        code = doctor.run(parser.parse_args(words))
        return code, " ".join(capsys.readouterr().out.split())

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Only the standard library and these packages exist. At first they are sound."""
    site = tmp_path / "site"
    site.mkdir()
    library = sysconfig.get_path("stdlib")
    monkeypatch.setattr(sys, "path", [str(site), library, f"{library}/lib-dynload"])
    monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path / "pci")

    def package(name, version="1.0", source="", points=""):
        folder = site / f"{name}-0.dist-info"
        folder.mkdir(exist_ok=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (folder / "entry_points.txt").write_text(points)
        (site / f"{name}.py").write_text(source)

    package("torch", "2.9.0")
    return package


@pytest.fixture
def sound(install):
    install("torch_xla", "2.9.0", WORKING_XLA, TPU_PLUGIN)
    install("jax")
    install("flax")
    return install


def test_the_real_installation(consult):
    code, output = consult("--device-type", "cpu")
    assert (code, output.endswith("No faults found.")) == (0, True), output
    assert "dtensor ready" in output
    assert ("started CPU:0, CPU:1" in output) == bool(importlib.util.find_spec("torch_xla"))


def test_importing_it_loads_no_backend():
    loaded = python("-c", "import sys, spmd_conformance.doctor; print(*sys.modules)").stdout.split()
    assert "spmd_conformance.doctor" in loaded
    assert not {"torch", "torch_xla", "pytest"} & set(loaded)


def test_without_torch_xla_nothing_is_wrong(install, consult):
    code, output = consult()
    assert code == 0
    assert "torch_xla not installed" in output
    assert "xla needs torch_xla" in output


@pytest.mark.parametrize(
    ("torch", "source", "said"),
    [
        ("2.8.0", "raise ImportError('undefined symbol')", "pip install 'torch==2.9.*'"),
        ("2.9.1", "raise ImportError('libpython3.so: no file')", "needs a shared libpython"),
        ("2.9.0", "import os; os.abort()", "does not start on CPU: (Aborted)"),
        ("2.9.0", "raise SystemExit", "the import ended the process"),
        ("2.9.0", r"raise OSError('\x1b[2J')", r"OSError: \x1b[2J"),
    ],
)
def test_a_failing_import_is_explained(sound, consult, torch, source, said):
    sound("torch", torch)
    sound("torch_xla", "2.9.0", source)
    code, output = consult()
    assert (code, said in output, output.endswith("1 fault found.")) == (1, True, True), output
    assert "xla unusable" in output


def test_a_hanging_import_is_given_up(sound, consult, monkeypatch):
    monkeypatch.setattr(probe, "SECONDS", 0.5)
    sound("torch", "2.9.0", "import time; time.sleep(100)")
    code, output = consult()
    assert (code, "torch does not import: no answer within 0.5 s" in output) == (1, True)


def test_a_vendors_build_may_use_another_torch(sound, consult):
    sound("torch", "2.11.0")
    sound("torch_xla", "2.9.0+git1234", WORKING_XLA)
    assert consult()[0] == 0


@pytest.mark.parametrize(
    ("version", "missing"), [("2.7.0", []), ("2.8.1", ["jax"]), ("2.9.0", ["jax", "flax"])]
)
def test_scan_needs_jax_and_flax(install, consult, version, missing):
    install("torch_xla", version, WORKING_XLA)
    code, output = consult()
    assert [name for name in ("jax", "flax") if f"{name} is missing" in output] == missing
    assert code == bool(missing)


def test_torch_xla_is_kept_on_cpu_and_off_the_network(tpu_host, sound, consult, tmp_path):
    seen = tmp_path / "seen"
    source = f"""
import json, os, pathlib
at_import = dict(os.environ)
os.environ["PJRT_DEVICE"] = "VENDOR"
def real_devices():
    pathlib.Path({str(seen)!r}).write_text(json.dumps([at_import, os.environ["PJRT_DEVICE"]]))
    return ["CPU:0"]
"""
    sound("torch_xla", "2.9.0", source, TPU_PLUGIN)
    consult("--device-type", "TPU")
    at_import, at_start = json.loads(seen.read_text())
    assert at_import["PJRT_DEVICE"] == at_start == "CPU"
    assert at_import["TPU_SKIP_MDS_QUERY"]
    assert at_import["TPU_ACCELERATOR_TYPE"]


def test_the_faults_of_a_tpu_host(tpu_host, sound, consult, monkeypatch):
    with monkeypatch.context() as patch, (hardware.DEVICE_FILES / "accel0").open("w"):
        patch.setenv("TPU_WORKER_HOSTNAMES", "a.example,b.example")
        code, output = consult()
    assert (code, output.endswith("3 faults found.")) == (1, True), output
    assert "TPU 4 chips" in output
    assert "Cure: pip install 'torch_xla[tpu]==2.9.0'" in output
    assert "which means 2 hosts. Cure: Start it on every host" in output
    assert f"chips are in use: process {os.getpid()}" in output
    sound("libtpu")
    importlib.invalidate_caches()
    assert consult()[0] == 0


def test_the_hardware_that_was_asked_for_is_checked(sound, consult):
    assert "FAULT: no TPU found" in consult("--device-type", " tpu")[1]
    kind = new_device_type()
    hardware.claim(kind)
    code, output = consult("--device-type", kind)
    assert code == 1
    assert f"no plugin for {kind}" in output
    assert "in use by another conformance run" in output


def test_third_party_backends_are_listed_but_not_imported(sound, consult):
    points = "[spmd_conformance.backends]\nAcme = acme:B\nxla = acme:X\nlost = nowhere.a:B\n"
    sound("acme", source="raise SystemExit('imported')", points=points)
    code, output = consult()
    assert (code, output.endswith("2 faults found.")) == (1, True), output
    assert "acme acme:B (third party" in output
    assert "the name xla of acme:X is taken" in output
    assert "there is no module 'nowhere'" in output
