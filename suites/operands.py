"""Draws the operands and arguments of an operator."""

import math
from typing import Literal

from spmd_conformance.cases.draw import LENGTHS, MEMORY
from spmd_conformance.cases.types import TensorCase

from .operators import OPERATORS

FLOATS = ("float32", "bfloat16", "float32", "bfloat16", "float16", "float64")
ALL_LONG = "around 32"
"""Kernels take other paths once a device's part is large in every direction."""
LONG_SEQUENCES = "past 128"
"""Kernels work through rows, queries and keys in blocks."""
INTEGERS = ("int64", "int32", "int16", "int8")


def operands_of(draw, operator: Literal[tuple(OPERATORS)], size=None):
    about = OPERATORS[operator]
    about = about._replace(sizes=[size], values=()) if size else about
    written = [operand.partition(":")[::2] for operand in about.operands.split()]
    mesh = draw.mesh(axes=[1, 2, 2, 2, 3] if draw.gspmd else [1, 2, 2])
    # Any operand may be the only one that is split.
    split = draw.integer(0, len(written) - 1)
    specs = [
        draw.spec(
            mesh,
            len(dims),
            split=at == split,
            sizes=[int(d) if d.isdigit() else None for d in dims],
        )
        for at, (dims, _) in enumerate(written)
    ]
    sizes = _sizes(draw, about, [dims for dims, _ in written], map(mesh.parts, specs))
    kind = draw.pick(about.only or ["ramp", "usual", "usual", *about.values], "values")
    dtype, held = draw.dtype(INTEGERS if kind == "integers" else FLOATS), draw.held(6)
    operands = [
        TensorCase(
            tuple(map(sizes.get, dims)),
            "int64" if fill == "index" else dtype,
            mesh,
            spec,
            _fill(draw, fill or "mixed", kind),
            draw.salt(),
            held,
            memory=draw.memory(MEMORY[:4]),
        )
        for (dims, fill), spec in zip(written, specs, strict=True)
    ]
    arguments = {name: draw.pick(options, name) for name, options in about.arguments.items()}
    return {"operator": operator, "operands": operands, **arguments}


def _sizes(draw, about, dimensions, parts):
    """A size for each letter: a multiple of all its splits, unless the case is to be uneven."""
    multiples = {}
    for letters, counts in zip(dimensions, parts, strict=True):
        for letter, count in zip(letters, counts, strict=True):
            multiples[letter] = math.lcm(multiples.get(letter, 1), count)
    sizes = {digit: int(digit) for digit in multiples if digit.isdigit()}
    letters, uneven = (
        [letter for letter in multiples if letter not in sizes],
        draw.feature("uneven", 2),
    )
    for letter in letters:
        least = 3 if letter.isupper() else 1
        multiple = multiples[letter]
        # Odd sizes are uneven on nearly every mesh; small ones leave shards empty.
        options = (3, 5, 7, 9, 1, 2) if uneven else [multiple * n for n in (2, 3, 1)]
        sizes[letter] = draw.pick([size for size in options if size >= least])
    if (size := draw.pick(about.sizes, "size")) == ALL_LONG:
        for letter in letters[-3:]:
            sizes[letter] = multiples[letter] * draw.pick([33, 32, 40]) - uneven
    elif size == LONG_SEQUENCES:
        # The others stay least, or a case of attention would take seconds.
        sizes |= {letter: multiples[letter] + uneven for letter in letters}
        for letter in [letter for letter in letters if letter in "aBc"]:
            sizes[letter] = multiples[letter] * (128 // multiples[letter] + 2) - uneven
    elif size != "small":
        letter = draw.pick(letters, "long dimension")
        sizes[letter] = multiples[letter] * draw.pick(LENGTHS[size]) - uneven
    return sizes


def _fill(draw, usual, kind):
    if usual == "index":
        return draw.pick(["positive", "large"])
    spread = "spread-positive" if usual == "above" else "spread"
    return {"usual": usual, "spread": spread, "integers": "large"}.get(kind, kind)
