"""Backends that take the hardware paths on a machine that has no hardware."""

import json
import os
import sys
import threading
import uuid
from pathlib import Path

import psutil
import pytest

from spmd_conformance import hardware
from spmd_conformance.backends.protocol import Devices
from spmd_conformance.backends.reference import ReferenceBackend
from spmd_conformance.backends.xla import XlaBackend

EMULATION_VARIABLES = ("CPU_NUM_DEVICES", "JAX_PLATFORMS", "XLA_THREAD_POOL_SIZE")


def new_device_type():
    """Runs on one type exclude each other across the machine, so each test has its own."""
    return f"STANDIN{uuid.uuid4().hex.upper()}"


def pci_tree(folder, chips=4):
    """Some TPU v5e chips, Google's network card, and another vendor's use of the same id."""
    ids = [*[("0x1ae0", "0x0063")] * chips, ("0x1ae0", "0x0042"), ("0x8086", "0x0063")]
    for index, (vendor, device) in enumerate(ids):
        slot = folder / "pci" / f"0000:00:{index:02x}.0"
        slot.mkdir(parents=True)
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "device").write_text(f"{device}\n")
        (slot / "iommu_group").symlink_to(f"../../iommu_groups/{index}")
    return folder / "pci"


@pytest.fixture(name="tpu_host")
def tpu_host_fixture(tmp_path, monkeypatch):
    """This process sees four free chips, and nothing of a real host's."""
    (tmp_path / "dev" / "vfio").mkdir(parents=True)
    monkeypatch.setattr(hardware, "PCI_DEVICES", pci_tree(tmp_path))
    monkeypatch.setattr(hardware, "DEVICE_FILES", tmp_path.resolve() / "dev")
    for name in list(os.environ):
        if name.startswith(("TPU_", "MEGASCALE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")  # Or a run would ask the metadata server.


class FakeTpu(ReferenceBackend):
    """Calls itself a TPU, and has nothing to do with torch_xla."""

    modes_share_workers = False
    reported = "TPU"

    def start(self, setup):
        super().start(setup._replace(devices=4))
        return Devices(self.reported, tuple(f"{self.reported}:{i}" for i in range(4)), False)


class FallsBackToCpu(FakeTpu):
    reported = "CPU"


def _only_cpu(event, arguments):
    if event in ("os.putenv", "os.unsetenv") and arguments[0] == b"PJRT_DEVICE":
        assert arguments[1:] == (b"CPU",), "a stand-in runs torch_xla on CPU only"


class StandIn(XlaBackend):
    """torch_xla's CPU devices as a fixed number of chips. Each start adds a line to `log`."""

    pjrt_device = "CPU"
    option_defaults = {"chips": "2", "log": os.devnull}  # noqa: RUF012

    def __init__(self, device_type, options):
        assert device_type.startswith("STANDIN")
        sys.addaudithook(_only_cpu)  # It cannot be removed, and forks inherit it.
        super().__init__(device_type, options)

    def start(self, setup):
        seen = {
            "mode": setup.mode,
            "variables": [name for name in EMULATION_VARIABLES if name in os.environ],
            "flags": os.environ["XLA_FLAGS"],
            "special_scalars": self.xla._XLAC._get_xla_handle_special_scalars(),
        }
        chips = int(self.options["chips"])
        os.environ["CPU_NUM_DEVICES"] = str(chips)
        if setup.mode == "ranks" and chips > 1:
            self._join_threads_in_lockstep(chips)
        devices = super().start(setup)
        seen |= {
            "pid": os.getpid(),
            "rivals": self._rivals(),
            "emulated_ranks": hasattr(getattr(self, "_ranks", None), "_lockstep"),
            "children": [child.pid for child in psutil.Process().children()],
            "matmul": getattr(self.xla._XLAC, "_xla_get_mat_mul_precision", lambda: None)(),
        }
        with Path(self.options["log"]).open("a") as log:
            print(json.dumps(seen), file=log)
        return devices._replace(type=self.device_type)

    def _rivals(self):
        """The earlier owners of the chips that are still alive."""
        earlier = map(json.loads, Path(self.options["log"]).read_text().splitlines())
        pids = {start["pid"] for start in earlier}
        return [
            process.pid
            for process in psutil.process_iter(["status"])
            if process.pid in pids and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def _join_threads_in_lockstep(self, chips):
        """On CPU there is one process, whose threads meet only with this help."""
        from spmd_conformance.backends import xla_launch, xla_threads

        os.environ["XLA_THREAD_POOL_SIZE"] = str(2 * chips + 2)
        self.xla._XLAC._set_xla_handle_special_scalars(False)
        lockstep = xla_threads.Lockstep(chips)

        def run_case(function, rank):
            try:
                return lockstep.call(function, rank)
            except threading.BrokenBarrierError:
                threading.Event().wait()  # As a chip waits for a rank that has failed.

        xla_launch.run_case = run_case
