"""Ends processes, and says how they ended."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import psutil

_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}


def describe_ending(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {_SIGNAL_NAMES.get(-code, f'signal {-code}')}"


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def clear_away(supervisor: int, folder: Path) -> None:
    """Kills the supervisor's descendants, which stay in its session even when orphaned."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        alive = False
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid != supervisor and os.getsid(pid) == supervisor:
                    os.kill(pid, signal.SIGKILL)
                    alive |= not has_ended(pid)
        if not alive:
            break
        time.sleep(0.005)
    shutil.rmtree(folder, ignore_errors=True)
