"""How far rounding may move each element of a result.

The body runs unsharded in float64, and then again with a little noise on all that each operator
reads and writes. How much an element moves tells the size of the terms that made it, whatever
the operators are. Rounding, in any order, moves it by a like multiple of its dtype's precision.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from spmd_conformance.cases.notation import leaves
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.programs.program import Job, run
from spmd_conformance.programs.unsharded import Unsharded
from spmd_conformance.spec.profiles import Profile

TOLERANCES = {"float64": 2**-41, "float32": 2**-16, "float16": 2**-8, "bfloat16": 2**-6}
"""Of the terms' size: 4,096, 256, 8 and 4 roundings. Long sums are made in the wider types."""

_NOISE, _JUMP = 2**-30, 2**-14
# Devices may flush the smallest floats to zero, also inside an operator that then scales them.
FLUSHED = 2**-116
# One sample can be small by chance. They are taken only as long as some element is too far off.
_SAMPLES = 16

aten = torch.ops.aten
# Inside these, terms cancel that are larger than their operands and their result show.
IN_STEPS: Any = get_decompositions(
    [
        *(aten._log_softmax, aten._log_softmax_backward_data, aten._softmax_backward_data),
        *(
            aten.gelu,
            aten.gelu_backward,
            aten.silu,
            aten.silu_backward,
            aten.native_layer_norm_backward,
        ),
    ]
)
# These round nothing, and their backward passes look for the elements that equal the result.
_SELECTING = {aten.amax, aten.amin, aten.max, aten.min, aten.median, aten.nanmedian}


class Rounding:
    """For one case. `precision` is the widest float type that the device computes in."""

    def __init__(self, job: Job, profile: Profile, precision: str) -> None:
        self._job, self._profile, self._precision = job, profile, precision
        self._runs: dict[tuple[int, str], dict[str, Any]] = {}

    def ranges(self, name: str, rounded: np.ndarray, dtype: str) -> Iterator[tuple[Any, Any]]:
        """Ever wider ranges around each element, as middle and margin. The last one counts.

        `rounded` is the reference's result, computed in `dtype`.
        """
        tolerance = max(TOLERANCES[dtype], TOLERANCES[self._precision])
        # Terms may be added one after another: in 16 bits only the devices' parts, or else all.
        shapes = [x.shape for x in leaves([*self._job.case.values()]) if isinstance(x, TensorCase)]
        devices, longest = self._job.devices, max(itertools.chain([0], *shapes))
        if "16" in dtype:  # One rounding for each of up to 8 devices. More of them partly cancel.
            tolerance *= max(1, min(devices / 4, math.sqrt(devices / 2)))
        else:
            tolerance *= math.sqrt(max(1, devices / 8, longest / 128))
        least = max(
            FLUSHED, *(torch.finfo(getattr(torch, d)).tiny for d in (dtype, self._precision))
        )
        yield rounded, _size(rounded) * tolerance / 2
        exact = self._output(name, 0, "float64")
        terms = _size(exact)
        # Noise can tip a step, such as `floor` or a tie. That jump is no rounding error.
        jump = np.inf if dtype == "float64" else _JUMP * terms.max(initial=1)
        for sample in range(1, _SAMPLES + 1):
            with np.errstate(invalid="ignore"):
                moved = _size(self._output(name, sample, dtype) - exact)
                terms = np.maximum(terms, np.where(moved > jump, 0, moved) / _NOISE)
                margin = np.maximum(terms * tolerance + least, 2 * _size(rounded - exact))
            # What overflows in the dtype is right to be infinite.
            yield np.where(np.isfinite(rounded), exact, rounded), margin

    def _output(self, name: str, sample: int, dtype: str) -> np.ndarray:
        if (sample, dtype) not in self._runs:
            noise = _Noise(sample, dtype)
            oracle = Unsharded(self._profile, self._job.devices, noise.widened)
            self._runs[sample, dtype] = run(oracle, self._job, around_body=noise)
        return self._runs[sample, dtype][name].reading.shards[0].data


def _size(array: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(array, posinf=0, neginf=0), dtype=np.float64)


class _Noise(TorchDispatchMode):
    """Sample 0 has none."""

    def __init__(self, sample: int, dtype: str) -> None:
        super().__init__()
        self._sample, self._tolerance = sample, TOLERANCES[dtype]
        self._tiny = torch.finfo(getattr(torch, dtype)).tiny

    def widened(self, host: Tensor) -> Tensor:
        """Ranks call this from their own threads, which the mode does not reach."""
        return (self._moved(host.double()) if host.is_floating_point() else host).clone()

    def _moved(self, tensor: Tensor) -> Tensor:
        if not (self._sample and tensor.dtype == torch.float64):
            return tensor
        if tensor._is_zerotensor():  # Second derivatives use these, which have no memory to read.
            return tensor
        plain = tensor.detach()
        # From the bits, so that equal elements move alike and ties stay ties.
        mixed = plain.view(torch.int64) + self._sample
        for _ in range(3):
            mixed = (mixed ^ (mixed >> 31)) * 0x2545F4914F6CDD1D
        share = mixed.double() / 2.0**63
        size = plain.abs().nan_to_num(posinf=0)
        # What is too small for the dtype may be lost altogether.
        size = torch.where(size < self._tiny, size / self._tolerance, size)
        return tensor + share * size * _NOISE

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._sample or op.is_view or op.overloadpacket in _SELECTING:
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            result = op(*args, **kwargs)
            tree_map_only(Tensor, lambda written: written.copy_(self._moved(written)), args[0])
            return result
        if op in IN_STEPS:
            with self:
                return IN_STEPS[op](*args, **kwargs)
        if op is not aten.native_batch_norm.default:  # It updates operands, though not by schema.
            args = tree_map_only(Tensor, self._moved, args)
        return tree_map_only(Tensor, self._moved, op(*args, **kwargs))
