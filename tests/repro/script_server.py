"""Imports the modules named as arguments, then runs each script named on standard input in a fork.

It answers with the exit status. The script's output goes to a file beside the script.
"""

import importlib
import os
import runpy
import sys
import traceback
from contextlib import suppress


def run(path):
    log = os.open(f"{path}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    status = 99  # Neither of the two that a script may give.
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    del sys.path[0]
    for name in sys.argv[1:]:
        with suppress(ImportError):
            importlib.import_module(name)
    for line in sys.stdin:
        pid = os.fork() or run(line.strip())
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
