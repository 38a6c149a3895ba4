"""Imports torch and torch_xla in another process, since a broken pair can abort or hang."""

import os
import signal
import subprocess
import sys
from typing import NamedTuple

SECONDS = 180

_SAFE_VARIABLES = {
    "PJRT_DEVICE": "CPU",
    "CPU_NUM_DEVICES": "2",
    "JAX_PLATFORMS": "cpu",
    # On a host with chips, the import asks the metadata server for their type unless it is given.
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v4-8",
    # Vendors' packages would be loaded, and might start their devices.
    "XLA_REGISTER_INSTALLED_PLUGINS": "0",
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}

_MARK = "spmd-doctor:"
_START = f"""
import os, sys
sys.path[:] = sys.argv[1:]
import torch
print("\\n{_MARK}torch", flush=True)
"""
_XLA = f"""
import torch_xla
os.environ["PJRT_DEVICE"] = "CPU"  # Importing it runs Neuron's set-up, if that is installed.
print("\\n{_MARK}" + ", ".join(torch_xla.real_devices()), flush=True)
"""


class Probe(NamedTuple):
    torch_imports: bool
    devices: str | None
    """The emulated devices that torch_xla started."""
    error: str | None


def probe(with_xla: bool) -> Probe:
    command = [sys.executable, "-c", _START + _XLA * with_xla, *sys.path]
    try:
        ended = subprocess.run(
            command,
            env={**os.environ, **_SAFE_VARIABLES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
            check=False,
        )
        output, error = ended.stdout, _error(ended)
    except subprocess.TimeoutExpired as late:
        output, error = late.stdout or b"", f"no answer within {SECONDS} s"
    lines = output.decode(errors="replace").splitlines()
    marks = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
    if not error and len(marks) <= with_xla:
        error = "the import ended the process"
    return Probe(bool(marks), marks[1] if marks[1:] else None, error)


def _error(ended: subprocess.CompletedProcess[bytes]) -> str | None:
    if not (code := ended.returncode):
        return None
    last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    return f"{last_line} ({ending})".strip()
