"""The error that users see as one line."""


class InputError(Exception):
    """An option, file or installation cannot be used. The message names the cause."""
