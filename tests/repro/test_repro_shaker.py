"""Code that is copied into a script does what it did in its modules."""

import importlib
import itertools
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from spmd_conformance.repro.fragments import Fragment
from spmd_conformance.repro.layout import Layout
from spmd_conformance.repro.library import Definition, Library
from spmd_conformance.repro.literals import literal
from spmd_conformance.repro.modules import NoScript
from spmd_conformance.repro.shaker import Selection

from spmd_conformance.cases.types import MeshCase, TensorCase

NUMBERS = itertools.count()


def evaluated(fragment, package="nothing"):
    selection = Selection(Library(package, frozenset([package]), ()), [fragment])
    layout = Layout(selection, ["result"])
    lines = [*layout.imports(), *layout.definitions(), f"result = {fragment.render(layout.names)}"]
    scope = {"__name__": "__main__"}
    exec("\n".join(lines), scope)
    return scope["result"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes modules into a new package, and returns its name."""

    def write(**modules):
        name = f"shaken_{next(NUMBERS)}"
        (tmp_path / name).mkdir()
        for module, source in {"__init__": "", **modules}.items():
            (tmp_path / name / f"{module}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        return name

    return write


def shaken_main(name):
    fragment = Fragment()
    fragment.text = fragment.refer(Definition(f"{name}.a", "main"))
    return evaluated(fragment, name)


PROGRAMS = {
    "one name in two modules": {
        "a": "from .b import g\ndef f(): return 1\ndef main(): return f(), g()",
        "b": "def f(): return 2\ndef g(): return f()",
    },
    "a local hides the copied name": {
        "a": "from . import b\ndef main():\n f = 5\n return [b.f() + f for g in [b.g()]]",
        "b": "def f(): return 2\ndef g(): return 3",
    },
    "a function named like a module or a builtin": {
        "a": "import copy\nfrom .b import f\ndef main(): return copy.copy(max(1, 2)), f()",
        "b": "def copy(): return 3\ndef max(): return 4\ndef f(): return copy(), max()",
    },
    "two imports under one name": {
        "a": "from math import pow\nfrom .b import f\ndef main(): return repr(pow(2, 2)), f()",
        "b": "from operator import pow\ndef f(): return repr(pow(2, 2))",
    },
    "an import in a function runs then, and once": {
        "a": """
            from .log import LOG
            def get():
                from .b import value as v
                return v
            def main():
                LOG.append("first")
                return get(), get(), LOG
        """,
        "b": "import os.path\nfrom .log import LOG\nLOG.append(os.path.sep)\nvalue = len(LOG)",
        "log": "LOG: list[str] = []",
    },
    "an import for its effect": {
        "a": "from . import b\nfrom .log import LOG\ndef main(): return LOG",
        "b": "from .log import LOG\nfor n in range(2): LOG.append(n)",
        "log": "LOG = []",
    },
    "a decorator that registers": {
        "a": "from . import b\nfrom .log import LOG\ndef main(): return [f() for f in LOG]",
        "b": "from .log import note\n@note\ndef f(): return 7",
        "log": "LOG = []\ndef note(f):\n LOG.append(f)\n return f",
    },
    "globals that change": {
        "a": """
            from . import b
            count = 0
            def main():
                global count
                count += 1
                b.count = 10
                return count, b.get()
        """,
        "b": "count = 5\ndef get(): return count",
    },
    "classes": {
        "a": """
            from dataclasses import dataclass
            from typing import ClassVar, NamedTuple
            from .b import Unknown
            size = 3
            @dataclass
            class A:
                kind: ClassVar[str] = "k"
                x: Unknown
                size: int = size
            class B(NamedTuple):
                y: "Unknown" = 2
                def one(self): return 1
                other = one
            def main(): return A(1).size, A.kind, B().other(), B().y
        """,
        "b": "Unknown = int",
    },
    "a fallback import": {
        "a": "try:\n import no_such_module as m\nexcept ImportError:\n m = 4\ndef main(): return m",
    },
    "strings that span lines": {
        "a": "def main():\n from .b import f\n return f('x')",
        "b": 'def f(x):\n """Gone."""\n return f"""a\n{x}\nb""", """c\nd""", __name__',
    },
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_copied_code_gives_the_same(package, name):
    written = package(**PROGRAMS[name])
    assert shaken_main(written)() == importlib.import_module(f"{written}.a").main()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import pytest\ndef main(): pytest.skip()", "needs pytest"),
        ("def main():\n import hypothesis", "needs hypothesis"),
        ("from . import b\ndef main(): return vars(b)", "as an object"),
        ("from .b import *\ndef main(): return f()", "uses f, which its source does not define"),
        ("def main(): return __file__", "uses __file__"),
        ("def main(): return 'spmd_conformance.reference.scan'", "in a string"),
        ("import importlib\ndef main(): importlib.import_module('.b', __name__)", "computed names"),
    ],
)
def test_code_that_cannot_stand_alone_is_refused(package, source, cause):
    with pytest.raises(NoScript, match=cause):
        shaken_main(package(a=source, b="def f(): pass"))


def written_and_read(value):
    fragment = Fragment()
    fragment.text = literal(fragment, value)
    return evaluated(fragment)


@given(
    arrays.arrays(
        st.sampled_from(["bool", "uint8", "int64", "float16", "float32", "float64"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_are_exact(array):
    if array.dtype.kind == "f":
        array[np.isnan(array)] = np.nan  # Nothing compares a NaN's payload.
    again = written_and_read(array)
    assert (again.shape, again.dtype) == (array.shape, array.dtype)
    assert again.tobytes() == array.tobytes()


@pytest.mark.parametrize(
    "array",
    [
        np.array([np.nan, np.inf, -np.inf, -0.0, 0.1, 1e-45], "float32"),
        np.array([0x15AE43FD], "uint32").view("float32"),  # Its short digits round twice.
        np.array([-(2**63), 2**63 - 1]),
    ],
)
def test_extreme_numbers_are_exact(array):
    assert written_and_read(array).tobytes() == array.tobytes()


@given(st.text(), st.floats())
def test_inputs_are_exact(text, number):
    mesh = MeshCase((1,), (text,), (0,))
    inputs = {text: [TensorCase((), text, mesh, (text,)), (number,), None, {}, text * 30]}
    assert repr(written_and_read(inputs)) == repr(inputs)
