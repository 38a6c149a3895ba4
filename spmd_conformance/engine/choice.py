"""Which backend a run is about. Importing this does not import torch."""

from typing import NamedTuple


class BackendChoice(NamedTuple):
    name: str
    target: str
    """`module:Class`."""
    device_type: str = "CPU"
    options: tuple[tuple[str, str], ...] = ()
    without: tuple[str, ...] = ()
    """The features that the user leaves out of the claim. The adapter may add to them."""
    claims_lacking: bool = False
    """Whether the user claims even what the device is known to lack."""

    @property
    def hardware(self) -> bool:
        """Hardware has a fixed number of devices, and one owner at a time."""
        return self.device_type != "CPU"

    @property
    def inline(self) -> bool:
        """The reference cannot crash, so it needs no workers and runs where there is no fork."""
        return self.target.startswith("spmd_conformance.backends.reference:")
