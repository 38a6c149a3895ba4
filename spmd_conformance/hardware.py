"""Finds accelerators and their users, without importing a backend and without the network."""

import contextlib
import errno
import importlib
import importlib.metadata
import math
import os
import re
import socket
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from spmd_conformance.errors import InputError
from spmd_conformance.hosts.links import host_count

PCI_DEVICES = Path("/sys/bus/pci/devices")
DEVICE_FILES = Path("/dev")
METADATA_SECONDS = 10

# As torch_xla 2.9.0 lists them in _internal/tpu.py.
_GOOGLE_VENDOR = "0x1ae0"
_TPU_DEVICES = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
# The number in these types' names counts chips. In the others it counts cores, two to a chip.
_COUNTED_IN_CHIPS = ("v5e", "v5litepod", "v6e")

_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"

_claims: dict[str, socket.socket] = {}


def import_torch_alone() -> None:
    """Without device plugins: a checkpoint or a seed could start one, and take a worker's chip."""
    given = os.environ.get(_AUTOLOAD, "1")
    os.environ[_AUTOLOAD] = "0"
    try:
        importlib.import_module("torch")
    finally:
        os.environ[_AUTOLOAD] = given


def count_tpu_chips() -> int:
    return len(_tpu_chips())


def check_present(device_type: str) -> None:
    """Refuses before any backend is imported."""
    if device_type != "TPU":
        return
    if not count_tpu_chips():
        raise InputError("no TPU found: this machine has no TPU chip on its PCI bus")
    check_no_host_missing(os.environ)
    check_tpu_free()


def check_no_host_missing(settings: Mapping[str, str]) -> None:
    """libtpu would wait for the slice's other hosts. `settings` are named as its variables are."""
    for name, claimed in _signs_of_peers(settings) if host_count() == 1 else ():
        unset = f", or unset {name} if it is left over" * (name in os.environ)
        raise InputError(
            f"this run has one host, but {name} is {settings[name].strip()!r}, which means "
            f"{claimed}. Start it on every host with torchrun{unset}."
        )


def check_tpu_free() -> None:
    groups = [(chip / "iommu_group").resolve().name for chip in _tpu_chips()]
    # Chips up to v4 have a driver of their own, and later ones are reached through VFIO.
    files = [*DEVICE_FILES.glob("accel[0-9]*"), *(DEVICE_FILES / "vfio" / name for name in groups)]
    for process, path in _holders(set(map(str, files))):
        raise InputError(
            f"the TPU chips are in use: {process} has {path} open. Wait for it, or end it."
        )


def claim(device_type: str) -> None:
    """Keeps other runs off these devices until this process and its forks end. Linux only."""
    if device_type in _claims:
        return
    # A name in the abstract namespace is seen by every user, and cannot outlive its holders.
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0{_claim_name(device_type)}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        raise _claimed(device_type) from None
    _claims[device_type] = lock


def check_unclaimed(device_type: str) -> None:
    if _claim_sockets(device_type):
        raise _claimed(device_type)


def _claim_name(device_type: str) -> str:
    return f"spmd-conformance-{device_type[:80]}"


def _claim_sockets(device_type: str) -> set[str]:
    rows = map(str.split, Path("/proc/net/unix").read_text(errors="replace").splitlines())
    return {f"socket:[{row[6]}]" for row in rows if row[7:] == [f"@{_claim_name(device_type)}"]}


def _claimed(device_type: str) -> InputError:
    who = next((f" in {process}" for process, _ in _holders(_claim_sockets(device_type))), "")
    return InputError(
        f"the {device_type} chips are in use by another conformance run{who}. "
        "Wait for it, or end it."
    )


def _tpu_chips() -> list[Path]:
    chips = []
    for vendor in PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError):
            if (
                vendor.read_text().strip() == _GOOGLE_VENDOR
                and vendor.with_name("device").read_text().strip() in _TPU_DEVICES
            ):
                chips.append(vendor.parent)
    return chips


def _holders(files: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each process that has one of `files` open, and that file. Only root sees other users'."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            name = (process / "comm").read_text(errors="replace").strip()
            for link in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if (file := str(link.readlink())) in files:
                        yield f"process {process.name} ({name})", file


def _signs_of_peers(settings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each setting that speaks of others, with what it says."""
    for name, noun in [
        ("TPU_WORKER_HOSTNAMES", "hosts"),
        ("TPU_PROCESS_ADDRESSES", "cooperating processes"),
    ]:
        if (count := len(settings.get(name, "").replace(",", " ").split())) > 1:
            yield name, f"{count} {noun}"
    for name, noun in [
        ("TPU_HOST_BOUNDS", "hosts"),
        ("TPU_PROCESS_BOUNDS", "cooperating processes"),
        ("MEGASCALE_NUM_SLICES", "slices"),
    ]:
        if (count := math.prod(map(int, re.findall("[0-9]{1,9}", settings.get(name, ""))))) > 1:
            yield name, f"{count} {noun}"
    kind = settings.get("TPU_ACCELERATOR_TYPE", "").strip().lower()
    if match := re.fullmatch(r"(\w+)-([0-9]{1,9})", kind):
        chips = int(match[2]) // (1 if match[1] in _COUNTED_IN_CHIPS else 2)
        if chips > count_tpu_chips():
            yield "TPU_ACCELERATOR_TYPE", f"{chips} chips, and this host has {count_tpu_chips()}"


def device_plugins() -> list[str]:
    """The distributions that `import torch` loads, to add a device."""
    points = importlib.metadata.entry_points(group="torch.backends")
    return sorted({point.dist.name for point in points if point.dist})
