"""The values of a tensor case, chosen so that a lost, moved or rounded element shows."""

import math

import numpy as np
import torch

from spmd_conformance.cases.types import TensorCase


def values(case: TensorCase) -> torch.Tensor:
    """A new host tensor.

    distinct  non-zero integers of mixed sign, all different as far as the dtype allows
    small     non-zero integers from -8 to 8, so that sums and products are exact
    positive  integers from 1 to 16
    mixed     all different, in random order, between -1 and 1
    above     likewise between 0.5 and 1.5, and `below` negated: a padding zero would be the
              minimum or the maximum
    extreme   the dtype's full width, with NaN, infinities and -0.0 among floats
    """
    dtype = getattr(torch, case.dtype)
    position = np.arange(math.prod(case.shape)) + case.salt * 37
    if dtype == torch.bool:
        flat = (position * position + position // 3) % 7 % 2
    elif case.fill == "extreme":
        flat = _extreme(position, dtype)
    elif case.fill == "distinct":
        period = {1: 113, 2: 251}.get(dtype.itemsize, 1_000_003)
        flat = (position % period + 1) * (1 - position % 2 * 2)
    elif case.fill in ("small", "positive"):
        flat = (position * 7 + position // 16 * 5 + position // 49) % 16 + 1
        flat = np.where(flat > 8, 8 - flat, flat) if case.fill == "small" else flat
    else:
        order = np.argsort(position**2 * 7919 % 1_000_003 * 104_729 % 10_007, kind="stable")
        unit = (order + 0.1 + case.salt % 251 / 1000) / max(len(order), 1)
        flat = {"mixed": 2 * unit - 1, "above": unit + 0.5, "below": -unit - 0.5}[case.fill]
    return torch.from_numpy(flat).to(dtype).reshape(case.shape).clone()


def _extreme(position: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    if not dtype.is_floating_point:
        limits, offset = torch.iinfo(dtype), position % torch.iinfo(dtype).max
        return np.where(position % 2, limits.min + offset, limits.max - offset)
    special = np.array([np.nan, np.inf, -np.inf, -0.0, torch.finfo(dtype).max])
    full_mantissa = (position % 4001 + 1) * (1 - position % 2 * 2) * math.pi
    return np.where(position % 3 == 0, special[position // 3 % 5], full_mantissa)
