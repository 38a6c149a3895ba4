"""Samples from torch's OpInfo database, as plain data that needs no database to run.

In a sample's arguments, a text that starts with @ stands for an operand or another object.
"""

import contextlib
import logging
import math
import operator
import random
import re
import warnings
from functools import cache, partial
from typing import NamedTuple

import hypothesis
import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from spmd_conformance.cases.types import TensorCase
from spmd_conformance.cases.values import values

DTYPES = ("float32", "bfloat16", "int64", "bool")
_MAX_STORED, _MAX_ELEMENTS = 127, 4096
_OBJECTS = {
    "...": ...,
    "inf": math.inf,
    "-inf": -math.inf,
    "int64": torch.int64,
    "bool": torch.bool,
}
# Their results are uninitialized, or lie in memory that a sharded tensor does not have.
_WITHOUT_A_VALUE = re.compile(r"empty|as_strided|resize|to_sparse|jiterator|torch\.")
# These compute in complex numbers, which no profile demands.
_COMPLEX = re.compile(r"fft\.\w*fft[2n]?$|stft|eig(vals)?$")
# The signs of their vectors are the implementation's choice.
_NOT_UNIQUE = re.compile(r"(svd|eigh|\bqr|geqrf)$")
# Of equal elements, these may pick any.
_PICKING = re.compile("sort|topk|kthvalue|median|mode|cumm|pool|arg")
# The operand that must be in order. Scaling a sample up repeats its values.
_SORTED = {"bucketize": 1, "searchsorted": 0}


class Sample(NamedTuple):
    operands: tuple[TensorCase, ...]
    arguments: list
    keywords: dict


def call(name, operands, arguments, keywords, in_place=False):
    """The operator's results, as a list."""

    def decoded(value):
        if not (isinstance(value, str) and value.startswith("@")):
            return value
        if ":" in value:
            return slice(*(int(bound) if bound else None for bound in value[1:].split(":")))
        return operands[int(value[1:])] if value[1:].isdigit() else _OBJECTS[value[1:]]

    (first, *rest), keywords = tree_map(decoded, (arguments, keywords))
    if in_place:
        results = getattr(first.clone(), f"{name}_")(*rest, **keywords)
    elif callable(function := _in_torch(name)):
        results = function(first, *rest, **keywords)
    else:
        results = getattr(first, name)
        results = results(*rest, **keywords) if callable(results) else results
    return tree_leaves(results)


def _in_torch(name):
    with contextlib.suppress(AttributeError):
        return operator.attrgetter(name)(torch)
    return None


@contextlib.contextmanager
def _apart():
    """The database seeds every generator, freezes torch's flags and loads a Hypothesis profile."""
    states = random.getstate(), np.random.get_state()
    profile, threads = hypothesis.settings.get_current_profile_name(), torch.get_num_threads()
    silenced = logging.root.manager.disable
    flags = getattr(torch.backends, "__allow_nonbracketed_mutation")()
    with flags, torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.disable()
        torch.set_num_threads(1)
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(0)
        try:
            yield
        finally:
            logging.disable(silenced)
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_num_threads(threads)
            hypothesis.settings.load_profile(profile)


@cache
def entries():
    """By name. An operator has an entry for each of its variants."""
    with _apart():
        from torch.testing._internal.common_methods_invocations import op_db
    found = {}
    for entry in sorted(op_db, key=lambda entry: (entry.name, entry.variant_test_name)):
        if not any(kind.search(entry.name) for kind in (_WITHOUT_A_VALUE, _COMPLEX, _NOT_UNIQUE)):
            found.setdefault(entry.name, []).append(entry)
    return found


@cache
def samples(name, dtype):
    """Those that have a dimension to split and can be written down. Not all of them are usable."""
    found, wanted = [], getattr(torch, dtype)
    for entry in entries()[name]:
        if entry.supports_dtype(wanted, "cpu"):
            with _apart():
                # `sample_inputs` would also inspect the stack, which takes ten times as long.
                every = entry.sample_inputs_func(entry, "cpu", wanted, False)
                found += filter(None, map(_plain, every))
    # Its second operand must stay on the host.
    return [sample for sample in found if name != "tensor_split" or len(sample.operands) == 1]


def _plain(sample):
    operands = []

    def encoded(value):
        if isinstance(value, torch.Tensor):
            operands.append(_operand(value))
            return f"@{len(operands) - 1}"
        if isinstance(value, slice):
            bounds = (value.start, value.stop, value.step)
            return "@" + ":".join("" if bound is None else str(bound) for bound in bounds)
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        return "@" + {known: name for name, known in _OBJECTS.items()}[value]

    try:
        keywords = {name: value for name, value in sample.kwargs.items() if name != "device"}
        given = [sample.input, *sample.args], keywords
        arguments, keywords = tree_map(encoded, given, is_leaf=lambda part: isinstance(part, slice))
    except (KeyError, TypeError, ValueError):
        return None
    splittable = any(size > 1 for operand in operands for size in operand.shape)
    # Indices were made for the very values that stand beside them.
    cut = any(len(x.data) < math.prod(x.shape) for x in operands)
    intact = not (cut and any("int" in x.dtype for x in operands))
    return Sample(tuple(operands), arguments, keywords) if splittable and intact else None


def _operand(tensor):
    dtype, count = str(tensor.dtype).removeprefix("torch."), tensor.numel()
    most = _MAX_ELEMENTS if tensor.is_floating_point() else 2 * _MAX_STORED
    if dtype not in (*DTYPES, "int32") or tensor.layout != torch.strided or not 0 < count <= most:
        raise ValueError("no operand")
    data = tensor.flatten().tolist()
    if tensor.is_floating_point():
        data = [float(f"{number:.6g}") for number in data[:_MAX_STORED]]
    if not all(map(math.isfinite, data)):
        raise ValueError("no operand")
    return TensorCase(tuple(tensor.shape), dtype, fill="sample", data=tuple(data))


def is_usable(name, sample, in_place=False, gradients=0):
    """Whether the call is valid and has one right result, which the oracle finds in float64."""
    first = values(sample.operands[0])
    if _PICKING.search(name) and len(first.unique()) < first.numel():
        return False
    if name in _SORTED and sample.keywords.get("sorter") is None:
        sequence = values(sample.operands[min(_SORTED[name], len(sample.operands) - 1)])
        if not torch.equal(sequence, sequence.sort().values):
            return False
    with _apart():
        before = torch.get_rng_state()
        try:
            plain, wide = (_results(name, sample, in_place, gradients, w) for w in (False, True))
        except Exception:
            return False
        is_random = not torch.equal(before, torch.get_rng_state())
        dtypes = {"int64", "int32", "bool", *(x.dtype for x in sample.operands)}
        same_count = 0 < len(plain) == len(wide)
        return same_count and not is_random and all(map(partial(_agree, dtypes), plain, wide))


def _results(name, sample, in_place, gradients, widened):
    """And the gradients of each order."""
    tensors = [values(x) for x in sample.operands]
    tensors = [t.double() if widened and t.is_floating_point() else t for t in tensors]
    leaves = [t.requires_grad_(bool(gradients)) for t in tensors if t.is_floating_point()]
    results = last = call(name, tensors, *sample[1:], in_place)
    for _ in range(gradients):
        loss = sum((t * t).sum() for t in last if t.requires_grad)
        last = torch.autograd.grad(loss, leaves, create_graph=True)
        results = [*results, *last]
    return results


def _agree(dtypes, plain, wide):
    if (
        not isinstance(plain, torch.Tensor)
        or plain.layout != torch.strided
        or plain._is_zerotensor()
    ):
        return False
    fits = 0 < plain.numel() <= 16 * _MAX_ELEMENTS and plain.shape == wide.shape
    if not (fits and str(plain.dtype).removeprefix("torch.") in dtypes):
        return False
    if not plain.is_floating_point():
        return torch.equal(plain, wide)
    # A singular matrix, say, leaves no digit right.
    slack = torch.finfo(plain.dtype).eps ** 0.5 * max(
        wide.nan_to_num(0, 0, 0).abs().max().item(), 1
    )
    return wide.dtype == torch.float64 and plain.double().allclose(wide, 0, slack, equal_nan=True)
