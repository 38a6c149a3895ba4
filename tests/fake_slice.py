"""A pytest plugin that makes its process a host of a TPU slice: see `standins.pci_tree`."""

import os
from pathlib import Path

from spmd_conformance import hardware
from spmd_conformance.hosts import place

hardware.PCI_DEVICES = Path(os.environ["FAKE_SLICE_FOLDER"], "pci")
hardware.DEVICE_FILES = Path(os.environ["FAKE_SLICE_FOLDER"], "dev")
place.SLICE_PORT = int(os.environ["FAKE_SLICE_PORT"])
