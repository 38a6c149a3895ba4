"""Says how a process ended."""

import os
import signal

_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}


def describe_ending(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {_SIGNAL_NAMES.get(-code, f'signal {-code}')}"
