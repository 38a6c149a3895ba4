"""Faultless backends that lack something."""

import torch

from spmd_conformance.backends.protocol import Backend
from spmd_conformance.backends.reference import ReferenceBackend


class FewDtypes(ReferenceBackend):
    def to_device(self, tensor):
        if tensor.dtype in (torch.float64, torch.int16):
            raise TypeError(f"this device has no {tensor.dtype}")
        return super().to_device(tensor)


class FewMethods(FewDtypes):
    scan, scan_layers, constrain = Backend.scan, Backend.scan_layers, Backend.constrain
    snapshot, read_snapshot, to_local = Backend.snapshot, Backend.read_snapshot, Backend.to_local
    placements, redistribute = Backend.placements, Backend.redistribute
    full_tensor = Backend.full_tensor
