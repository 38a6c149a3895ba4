"""What a backend may leave out of its claim. Everything else is the core, which it may not."""

import difflib
from collections.abc import Iterable

from spmd_conformance.errors import InputError

Features = frozenset[str]

CORE = "core"
FEATURES = {
    "float64": "64-bit floats",
    "float16": "IEEE half precision",
    "int8": "8-bit integers, with and without a sign",
    "int16": "16-bit integers",
    "uneven": "dimensions that do not divide evenly, with short and empty shards",
    "zero-size": "tensors with no elements",
    "device-order": "meshes whose devices are not in ascending order",
    "many-axes": "meshes of three or more axes",
    "signed-zero": "data movement keeps the sign of a zero",
    "non-contiguous": "transposed, sliced, offset and expanded tensors",
    "wrapper": "gspmd: computing with the wrapper that sharding returns, and its DTensor methods",
    "to_local": "gspmd: `to_local` as it was proposed",
    "scan": "gspmd: `scan` and `scan_layers`",
    "snapshot": "gspmd: the sharded CPU state dict",
    "partial": "dtensor: tensors that are made with a `Partial` placement",
    "strided": "dtensor: tensors that are made with a strided shard",
    "unequal-groups": "collectives in subgroups of unequal size",
    "point-to-point": "`send` and `recv`, with and without a handle",
    "uneven-messages": "collectives whose tensors or parts differ in size",
    "reduce-avg": "`ReduceOp.AVG`",
    "reduce-bitwise": "`ReduceOp.BAND`, `BOR` and `BXOR`",
    "functional-collectives": "the collectives that return a new tensor, and their gradients",
    "compile": "code under `torch.compile`, and in torch_xla's eager mode",
    "second-derivative": "gradients of gradients",
    "local-code": "code on each device's own part: `local_map`, `from_local`, manual sharding",
    "sub-meshes": "dtensor: tensors on one axis of a mesh, or on a flattened mesh",
    "fsdp": "fully sharded models, and input loaders",
    "tensor-parallel": "models whose layers are split, with sequence and loss parallelism",
    "more-operators": "the operators outside the core",
}
EVERYTHING: Features = frozenset(FEATURES)

OF_DTYPE = {
    **{dtype: dtype for dtype in ("float64", "float16", "int8", "int16")},
    "uint8": "int8",
}


def named(texts: Iterable[str]) -> Features:
    """The features in lists as people type them."""
    by_spelling = {name.replace("_", "-"): name for name in FEATURES}
    words = [word for text in texts for word in text.lower().replace(",", " ").split()]
    for word in words:
        if word == CORE:
            raise InputError("the core cannot be left out")
        if word.replace("_", "-") not in by_spelling:
            close = difflib.get_close_matches(word, FEATURES, n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise InputError(f"unknown feature {word!r}{hint}: choose from {', '.join(FEATURES)}")
    return frozenset(by_spelling[word.replace("_", "-")] for word in words)
