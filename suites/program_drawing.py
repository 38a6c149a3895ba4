"""Draws valid programs, and works out which of their tensors have a layout that is fixed."""

from dataclasses import dataclass
from typing import Literal

from spmd_conformance.cases.draw import MEDIUM
from spmd_conformance.programs.inputs import unannotated
from spmd_conformance.spec.features import FEATURES

MAX_LIVE = 7

BASIC = ["clone", "place", "copy", "copy", "reshard", "sync", "sync", "subtract", "double"]
BASIC += ["add_", "negate_", "annotate", "clear"]
VIEWS = ["transpose", "slice", "unsqueeze"]
GSPMD_ONLY = {"annotate", "clear", "to_local", "scan"}
ADDS_NO_TENSOR = {"copy", "reshard", "sync", "add_", "negate_", "annotate", "clear"}

THEMES = {
    "copies": BASIC,
    # With no sync and no new layout between them, every step meets pending work.
    "unsynced": ["clone", "clone", "negate_", "add_", "double", "subtract"],
    "views": BASIC + VIEWS * 2 + ["add_", "negate_"],
    "gradients": [*BASIC, "backward", "backward", "to_local"],
    "everything": [*BASIC, *VIEWS, "backward", "scan", "save_and_load", "save_and_load"],
}


@dataclass
class Live:
    """What is known of a live tensor without running anything."""

    shape: tuple
    memory: object
    view: bool = False
    fixed: bool = False
    """A requirement fixes its layout."""
    split: bool = False
    bare: bool = False
    """It certainly has no annotation."""
    from_bare: bool = False
    """It is a copy of a tensor that had no annotation."""
    read: bool = False
    """A step has read it since the last sync, or since it lost its annotation."""
    unsynced: frozenset = frozenset()
    """What has been done to it since the last sync."""


def draw_program(draw, theme: Literal[tuple(THEMES)]):
    mesh = draw.mesh_for_many_operations()
    style = {"dtypes": ["float32"], "fills": ["small"], "sizes": MEDIUM, "split": True}
    first = draw.tensor(mesh=mesh, ranks=[2, 1, 3], **style)._replace(held=draw.held(5))
    program = Draft(draw, first)
    names = [name for name in THEMES[theme] if draw.gspmd or name not in GSPMD_ONLY]
    names = [name for name in names if name not in FEATURES or name in draw.allowed]

    def one_more_step():
        if not draw.integer(0, 11):
            return False
        # Always the same choices, so that a step keeps its meaning when an earlier one is deleted.
        kin, name, number = draw.integer(0, 7), draw.pick(names), draw.integer(0, 19)
        # Stale caches and shared state show when a step recurs, or when steps meet on one tensor.
        if program.choices and kin >= 6:
            program.add(*program.choices[number % len(program.choices)])
        elif program.choices and kin >= 3:
            program.add(name, program.choices[-1][1])
        else:
            program.add(name, number % len(program.live))
        return True

    while len(program.steps) < 20 and draw.together(one_more_step):
        pass
    return {
        "steps": program.steps,
        "fixed": tuple(tensor.fixed for tensor in program.live),
        "features": tuple(sorted(program.features)),
    }


class Draft:
    def __init__(self, draw, first):
        self.draw, self.first = draw, first
        self.steps, self.live, self.choices = [], [], []
        self.features = set()  # Interactions between steps, for known deviations to select by.
        self.placed(("place", first), first)

    def case(self, shape):
        return self.draw.beside(self.first._replace(shape=shape))._replace(held=self.first.held)

    def placed(self, step, case):
        self.steps.append(step)
        bare = case.mesh is None
        self.live.append(Live(case.shape, object(), fixed=not bare, split=case.split, bare=bare))

    def changed(self, tensor):
        """After an update in place, the compiler chooses the layout of all that share memory."""
        for other in self.live:
            if other.memory is tensor.memory:
                other.fixed = other.bare = False
                other.unsynced |= {"update"}
                if other is not tensor:
                    self.features.add("updates-through-a-view")

    def add(self, name, index):
        """Adds a step of this kind on this tensor, if the live tensors allow one."""
        draw = self.draw
        if len(self.live) >= MAX_LIVE and name not in ADDS_NO_TENSOR:
            return
        self.choices.append((name, index))
        tensor = self.live[index]
        if name in ("sync", "save_and_load"):
            for other in self.live:
                other.read &= other.bare
                other.bare &= not other.unsynced  # A sync gives its results a layout.
                other.unsynced = frozenset()
        tensor.read |= name not in ADDS_NO_TENSOR and name != "place"
        if name == "sync":
            self.steps.append((name,))
        elif name == "place":
            case = self.case(tensor.shape)
            case = unannotated(case) if draw.gspmd and draw.one_in(3) else case
            self.placed((name, case), case)
        elif name == "save_and_load":
            case = self.case(tensor.shape)
            self.placed((name, index, case), case)
            # A replicated tensor is loaded by `copy_` from the host, which only SHOULD keep it so.
            self.live[-1].fixed = case.split or not draw.gspmd
        elif name in ("annotate", "reshard", "clear"):
            self.lay_out(name, index)
        elif name in ("copy", "add_", "subtract"):
            self.combine(name, index)
        elif name == "negate_":
            self.steps.append((name, index))
            self.changed(tensor)
        elif name in VIEWS:
            self.view(name, index)
        else:
            self.steps.append((name, index, self.first) if name == "backward" else (name, index))
            fixed = name == "clone" and tensor.fixed
            self.live.append(Live(tensor.shape, object(), fixed=fixed, split=tensor.split))
            self.live[-1].unsynced = frozenset(["result"])
            if name in ("clone", "to_local"):
                self.live[-1].unsynced = tensor.unsynced | {"copy"}
                self.live[-1].from_bare = tensor.bare or tensor.from_bare

    def lay_out(self, name, index):
        tensor = self.live[index]
        if tensor.view or (name == "annotate" and not tensor.bare):
            return
        self.features.update(f"lays-out-an-unsynced-{what}" for what in tensor.unsynced)
        if tensor.read:
            self.features.add("lays-out-a-tensor-in-use")
        if tensor.unsynced and name != "clear":
            tensor.unsynced |= {"annotation"}
        if name == "clear":
            self.steps.append((name, index))
            tensor.fixed, tensor.bare = False, True
            return
        case = self.case(tensor.shape)
        self.steps.append((name, index, case))
        tensor.fixed, tensor.split, tensor.bare = True, case.split, False
        if not self.draw.gspmd:
            tensor.memory = object()

    def combine(self, name, index):
        tensor = self.live[index]
        partners = [
            number
            for number, other in enumerate(self.live)
            if other.shape == tensor.shape and other.memory is not tensor.memory
        ]
        if not partners:
            self.add("place", index)
            return
        number = partners[self.draw.integer(0, MAX_LIVE) % len(partners)]
        self.live[number].read = True
        self.steps.append((name, index, number))
        if name == "subtract":
            self.live.append(Live(tensor.shape, object(), unsynced=frozenset(["result"])))
            return
        source, kept = self.live[number], tensor.fixed
        self.changed(tensor)
        if name == "copy":
            tensor.unsynced |= {"copy"}
            tensor.from_bare = source.bare or source.from_bare
            if tensor.from_bare:
                self.features.add("copies-from-unannotated")
        if name == "copy" and not self.draw.gspmd:
            tensor.fixed = kept
        elif name == "copy" and source.fixed and source.split and not tensor.view:
            tensor.fixed = tensor.split = True

    def view(self, name, index):
        tensor = self.live[index]
        first, *rest = tensor.shape
        if (name == "slice" and first < 2) or (name == "unsqueeze" and len(rest) > 2):
            return
        shapes = {
            "transpose": (*rest[-1:], *rest[:-1], first),
            "slice": (first - 1, *rest),
            "unsqueeze": (1, first, *rest),
        }
        self.steps.append((name, index))
        self.live.append(Live(shapes[name], tensor.memory, view=True))
