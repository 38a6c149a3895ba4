"""The values of a tensor case, chosen so that a lost, moved or rounded element shows.

They are made by torch calls alone, so that a script can record how a large tensor came about.
None of the calls may round differently from process to process, as `pow` and `linspace` do.
Stored examples rest on these values: add a fill, and change none.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from spmd_conformance.cases.types import TensorCase

# A huge tensor repeats a block, which is far quicker. Its length is prime, unlike a tile's.
_MAX_COMPUTED, _BLOCK = 500_000, 8191
_RANGES = {"mixed": (2, -1), "above": (1, 0.5), "below": (-1, -0.5), "logits": (200, -100)}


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
    wide      floats of every magnitude that the dtype holds in full; for integers, as `large`
    spread    magnitudes from 1e-7 to 1e7, of mixed sign, and `spread-positive`; fewer in float16
    large     integers of mixed sign that no float of their width holds
    special   as `mixed`, with a NaN and infinities here and there
    masked    logits between -100 and 100, of which some are -inf; `logits` has none
    halves    multiples of 0.5 from -3.5 to 4: zeros, ties, and halves to round
    offset    as `mixed`, around a mean whose square swallows their variance
    subnormal floats from the least that the dtype holds upwards; for integers, as `distinct`
    sample    the case's own `data`. Where they run out they repeat, floats a little smaller
    """
    if case.memory == "expanded" and case.shape and case.shape[0] > 1:
        row = values(case._replace(shape=(1, *case.shape[1:]), memory="contiguous"))
        return row.expand(case.shape).clone(memory_format=torch.contiguous_format)
    dtype = getattr(torch, case.dtype)
    count = math.prod(case.shape)
    flat = _flat(case, dtype, count if count <= _MAX_COMPUTED else _BLOCK)
    flat = flat if flat.dtype == dtype else flat.to(dtype)
    if count > _MAX_COMPUTED:
        flat = flat.repeat(count // _BLOCK + 1)[:count]
    return flat.reshape(case.shape).clone()


def as_view(case: TensorCase, whole: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """`whole` in the case's kind of memory: a view of what `move` makes of a larger tensor."""
    if case.memory == "transposed" and whole.dim() > 1:
        return move(whole.transpose(0, -1).contiguous()).transpose(0, -1)
    if case.memory == "channels-last" and whole.dim() > 1:
        return move(whole.movedim(1, -1).contiguous()).movedim(-1, 1)
    if case.memory == "sliced":
        return move(torch.stack([whole, torch.ones_like(whole)], -1))[..., 0]
    if case.memory == "narrowed" and whole.dim():
        return move(torch.cat([whole, torch.ones_like(whole)], -1))[..., : whole.shape[-1]]
    if case.memory == "offset":
        return move(torch.stack([torch.ones_like(whole), whole]))[1]
    if case.memory == "expanded" and whole.dim():
        return move(whole[:1].clone()).expand(whole.shape)
    return move(whole)


def _flat(case: TensorCase, dtype: torch.dtype, count: int) -> Tensor:
    if case.fill == "sample":
        return _sample(case.data, dtype, count)
    position = torch.arange(case.salt * 37, case.salt * 37 + count)
    if dtype == torch.bool:
        return (position * position + position // 3) % 7 % 2
    if case.fill == "ramp":
        return torch.arange(count) / max(count, 1) + (0.5 + case.salt % 8 / 16)
    if case.fill == "extreme":
        return _extreme(position, dtype)
    if case.fill == "subnormal" and dtype.is_floating_point:
        least = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        return ((position % 101 + 1) * (1 - position % 2 * 2)).double() * least
    if case.fill in ("distinct", "subnormal"):
        period = {1: 113, 2: 251}.get(dtype.itemsize, 1_000_003)
        return (position % period + 1) * (1 - position % 2 * 2)
    if case.fill in ("small", "positive", "halves"):
        flat = (position * 7 + position // 16 * 5 + position // 49) % 16 + 1
        if case.fill == "halves":
            return (flat - 8) / 2
        return torch.where(flat > 8, 8 - flat, flat) if case.fill == "small" else flat
    if case.fill == "large" or (case.fill == "wide" and not dtype.is_floating_point):
        base = {1: 64, 2: 2**12, 4: 2**24, 8: 2**53}[dtype.itemsize]
        return (position * 7919 % (base // 2 - 1) + base + 1) * (1 - position % 2 * 2)
    order = (position**2 * 7919 % 1_000_003 * 104_729 % 10_007).argsort(stable=True)
    unit = (order.double() + 0.1 + case.salt % 251 / 1000) / max(count, 1)
    if case.fill in ("wide", "spread", "spread-positive"):
        most = math.log2(torch.finfo(dtype).max) - 3
        most = most if case.fill == "wide" else min(most / 3, 24)
        power = (unit * 2 - 1) * most
        magnitude = (power % 1 + 1) * power.floor().exp2()
        return magnitude if case.fill == "spread-positive" else magnitude * (1 - position % 2 * 2)
    if case.fill == "special":
        special = torch.tensor([math.inf, math.nan, -math.inf])[order % 3]
        return torch.where(order % max(count // 4, 4) == 1, special, unit * 2 - 1)
    if case.fill == "masked":
        return (unit * 200 - 100).masked_fill(order % 5 == 1, -math.inf)
    if case.fill == "offset":
        return unit * 2 + (torch.finfo(dtype).eps ** -0.5 // 1)
    scale, shift = _RANGES[case.fill]
    return unit * scale + shift


def _sample(data: tuple[float, ...], dtype: torch.dtype, count: int) -> Tensor:
    given = torch.tensor(list(data), dtype=dtype)
    if count == len(data):
        return given
    repeated = given.repeat(count // len(data) + 1)[:count]
    return (
        repeated * (1 - torch.arange(count) / (8 * count)) if dtype.is_floating_point else repeated
    )


def _extreme(position: Tensor, dtype: torch.dtype) -> Tensor:
    if not dtype.is_floating_point:
        limits, offset = torch.iinfo(dtype), position % torch.iinfo(dtype).max
        return torch.where(position % 2 == 1, offset + limits.min, limits.max - offset)
    special = [math.nan, math.inf, -math.inf, -0.0, torch.finfo(dtype).max]
    full_mantissa = ((position % 4001 + 1) * (1 - position % 2 * 2)).double() * math.pi
    chosen = torch.tensor(special, dtype=torch.float64)[position // 3 % 5]
    return torch.where(position % 3 == 0, chosen, full_mantissa)
