"""The values of a tensor case, chosen so that a lost, moved or rounded element shows.

They are made by torch calls alone, so that a script can record how a large tensor came about.
Stored examples rest on them: add a fill, and change none.
"""

import math

import torch
from torch import Tensor

from spmd_conformance.cases.types import TensorCase


def values(case: TensorCase) -> Tensor:
    """A new host tensor.

    distinct  non-zero integers of mixed sign, all different as far as the dtype allows
    small     non-zero integers from -8 to 8, so that sums and products are exact
    positive  integers from 1 to 16
    ramp      evenly spaced, from about 0.5 to 1.5: the easiest to read
    mixed     all different, in random order, between -1 and 1
    above     likewise between 0.5 and 1.5, and `below` negated: a padding zero would be the
              minimum or the maximum
    extreme   the dtype's full width, with NaN, infinities and -0.0 among floats
    """
    dtype = getattr(torch, case.dtype)
    flat = _flat(case, dtype, math.prod(case.shape))
    return (flat if flat.dtype == dtype else flat.to(dtype)).reshape(case.shape).clone()


def _flat(case: TensorCase, dtype: torch.dtype, count: int) -> Tensor:
    position = torch.arange(case.salt * 37, case.salt * 37 + count)
    if dtype == torch.bool:
        return (position * position + position // 3) % 7 % 2
    if case.fill == "ramp":
        return torch.linspace(0.5 + case.salt % 8 / 16, 1.5, count)
    if case.fill == "extreme":
        return _extreme(position, dtype)
    if case.fill == "distinct":
        period = {1: 113, 2: 251}.get(dtype.itemsize, 1_000_003)
        return (position % period + 1) * (1 - position % 2 * 2)
    if case.fill in ("small", "positive"):
        flat = (position * 7 + position // 16 * 5 + position // 49) % 16 + 1
        return torch.where(flat > 8, 8 - flat, flat) if case.fill == "small" else flat
    order = (position**2 * 7919 % 1_000_003 * 104_729 % 10_007).argsort(stable=True)
    unit = (order.double() + 0.1 + case.salt % 251 / 1000) / max(count, 1)
    scale, shift = {"mixed": (2, -1), "above": (1, 0.5), "below": (-1, -0.5)}[case.fill]
    return unit * scale + shift


def _extreme(position: Tensor, dtype: torch.dtype) -> Tensor:
    if not dtype.is_floating_point:
        limits, offset = torch.iinfo(dtype), position % torch.iinfo(dtype).max
        return torch.where(position % 2 == 1, offset + limits.min, limits.max - offset)
    special = [math.nan, math.inf, -math.inf, -0.0, torch.finfo(dtype).max]
    full_mantissa = ((position % 4001 + 1) * (1 - position % 2 * 2)).double() * math.pi
    chosen = torch.tensor(special, dtype=torch.float64)[position // 3 % 5]
    return torch.where(position % 3 == 0, chosen, full_mantissa)
