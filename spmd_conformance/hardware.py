"""Finds accelerators without importing a backend, and without the network."""

import contextlib
from pathlib import Path

from spmd_conformance.errors import InputError

PCI_DEVICES = Path("/sys/bus/pci/devices")

# As torch_xla 2.9.0 lists them in _internal/tpu.py.
_GOOGLE_VENDOR = "0x1ae0"
_TPU_DEVICES = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def count_tpu_chips() -> int:
    chips = 0
    for vendor in PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError):
            chips += (
                vendor.read_text().strip() == _GOOGLE_VENDOR
                and vendor.with_name("device").read_text().strip() in _TPU_DEVICES
            )
    return chips


def check_present(device_type: str) -> None:
    """Refuses before any backend is imported."""
    if device_type == "TPU" and not count_tpu_chips():
        raise InputError("no TPU found: this machine has no TPU chip on its PCI bus")
