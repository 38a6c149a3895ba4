"""A faultless backend that lacks two dtypes."""

import torch

from spmd_conformance.backends.reference import ReferenceBackend


class FewDtypes(ReferenceBackend):
    def to_device(self, tensor):
        if tensor.dtype in (torch.float64, torch.int16):
            raise TypeError(f"this device has no {tensor.dtype}")
        return super().to_device(tensor)
