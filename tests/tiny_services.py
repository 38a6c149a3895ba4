"""Services for tests of the fork server. They need no torch, and so start at once."""

import os
import sys
import time


class Echo:
    def describe(self):
        return os.getpid()

    def handle(self, message):
        if message == "leave a child" and not os.fork():
            os.setpgid(0, 0)
            time.sleep(3600)
        return message


def hangs_at_import():
    time.sleep(3600)


def aborts_at_import():
    os.abort()


def exits_at_import():
    sys.exit("no accelerator library")


def raises_at_import():
    raise ImportError("undefined symbol")
