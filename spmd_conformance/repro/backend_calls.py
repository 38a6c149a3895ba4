"""Records the backend calls of a body, in the words that the backend's adapter gives."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import isfunction, signature
from string import Template
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from spmd_conformance.backends.protocol import Backend, Groups, State
from spmd_conformance.cases.notation import placements_text
from spmd_conformance.cases.types import MeshCase, Partial
from spmd_conformance.repro.tape import NoScript, Source, Tape
from spmd_conformance.repro.torch_calls import TorchCalls

_NAME_OF_RESULT = {"placements": "placements", "snapshot": "snapshot"}


class Speller:
    def __init__(self, templates: Mapping[str, str], tape: Tape, devices: int) -> None:
        self._templates, self.tape, self._devices = templates, tape, devices
        self._meshes: dict[tuple[MeshCase, str], str] = {}

    def template(self, call: str) -> str:
        if call not in self._templates:
            raise NoScript(f"the adapter's `script_source` has no entry {call!r}")
        return self._templates[call]

    def __call__(self, call: str, /, **values: Any) -> str:
        text = self.template(call)
        if "$placements" in text:
            given = values.get("placements") or values["mesh"].placements(values["spec"])
            values["placements"] = Source(placements_text(given))
        if "mesh" in values:
            values["mesh"] = self.mesh(values["mesh"])
        used = {name: self.tape.source(v) for name, v in values.items() if f"${name}" in text}
        return Template(text).substitute(used, devices=self._devices)

    def mesh(self, mesh: MeshCase, of_a_style: bool = False) -> Source:
        call = "mesh of a style" if of_a_style and "mesh of a style" in self._templates else "mesh"
        if (mesh, call) not in self._meshes:
            grid = list(mesh.devices)
            for size in reversed(mesh.shape[1:]):
                grid = [grid[at : at + size] for at in range(0, len(grid), size)]  # type: ignore[misc]
            code = self(call, ids=list(mesh.devices), shape=mesh.shape, names=mesh.names, grid=grid)
            self._meshes[mesh, call] = variable = self.tape.variable("mesh")
            self.tape.kept.add(variable)
            self.tape.do(f"{variable} = {code}")
        return Source(self._meshes[mesh, call])


class RecordedBackend:
    """Each call also runs on the reference, so that the body gets tensors of the right shapes."""

    def __init__(self, reference: Backend, spell: Speller, calls: TorchCalls, rank: int) -> None:
        self._reference, self._spell, self._calls, self._rank = reference, spell, calls, rank
        self._tape = spell.tape
        self.profile = reference.profile

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        method = getattr(self._reference, name)
        if self._calls.is_paused:  # The reference runs a scan's body again.
            return method(*arguments)
        code = self._spell(name, **signature(method).bind(*arguments).arguments)
        return self._run(code, partial(method, *arguments), _NAME_OF_RESULT.get(name, "t"))

    def _run(self, code: str, on_reference: Callable[[], Any], name: str = "t") -> Any:
        try:
            with self._calls.paused():
                result = self._calls.distinct(on_reference())
        except BaseException:  # A refusal may be just what is demanded.
            self._tape.do(code)
            raise
        return self._tape.do(code) if result is None else self._tape.assign(result, code, name)

    def _named(self, state: State) -> State:
        """The call may change it, so the script needs it as a variable."""
        if self._tape.knows(state):
            return state
        return self._tape.assign(state, self._tape.source(state), "state")

    def folder(self, name: str = "checkpoint") -> Any:
        path = self._reference.folder(name)
        self._tape.know(path, f"folder + {f'/{name}'!r}")
        return path

    def fell_back(self) -> bool:
        return False

    def load(self, state: State, folder: Any) -> None:
        self._call("load", self._named(state), folder)

    def save_async(self, state: State, folder: Any) -> Callable[[State], None]:
        saving = self._call("save_async", self._named(state), folder)
        self._tape.names[self._tape.source(saving)] = "saving"

        def restore(target: State) -> None:
            code = self._spell("restore", saving=saving, state=self._named(target), folder=folder)
            self._run(code, partial(saving, target))

        return restore

    def to_local_by_rank(self, tensor: Tensor, partial_gradient: bool) -> dict[int, Tensor]:
        summed = [Partial("sum") if p is None else p for p in self._reference.placements(tensor)]
        wanted = Source(placements_text(summed)) if partial_gradient else None
        code = self._spell("to_local_by_rank", tensor=tensor, grad_placements=wanted)
        on_reference = partial(self._reference.to_local_by_rank, tensor, partial_gradient)
        return {self._rank: self._run(code, lambda: on_reference()[self._rank], "local")}

    def scan(self, body: Callable[[Any, Any], Any], init: Any, xs: Any) -> Any:
        with self._calls.paused():
            arguments = tree_map(Tensor.detach, init), tree_map(lambda rows: rows[0], xs)
        name = self._define("step", body, dict(zip(("carry", "x"), arguments, strict=True)))
        code = self._spell("scan", body=name, init=init, xs=xs)
        return self._run(code, partial(self._reference.scan, body, init, xs), "scanned")

    def compile(
        self, function: Callable[..., Any], compiler: str, whole: bool = True
    ) -> Callable[..., Any]:
        def call(*arguments: Tensor) -> Any:
            with self._calls.paused():
                stand_ins = {
                    name: t.clone() for name, t in zip("abcdefgh", arguments, strict=False)
                }
            name = self._define("function", function, stand_ins)
            compiled = self._spell(f"compile {compiler}", function=name)
            code = f"{compiled}({self._tape.arguments(arguments, {})})"
            return self._run(code, partial(function, *arguments))

        return call

    def distribute(self, style: str, subject: Any, mesh: MeshCase, options: dict[str, Any]) -> Any:
        tape, definitions = self._tape, self._calls.definitions
        source = self._spell.template(f"style {style}")
        name = style.replace("-", "_")
        definitions.copied[name] = source
        if isfunction(subject):
            tape.know(subject, definitions.refer(subject))
        given = {
            key: Source(placements_text(value)) if key.endswith("placements") else value
            for key, value in options.items()
        }
        arguments = tape.arguments([subject, self._spell.mesh(mesh, of_a_style=True)], given)
        # The reference returns its subject, and a function must keep its own name.
        twin = partial(subject) if isfunction(subject) else subject
        on_reference = partial(self._reference.distribute, style, twin, mesh, options)
        is_model = isinstance(subject, torch.nn.Module)
        return self._run(f"{name}({arguments})", on_reference, "model" if is_model else "t")

    def _define(self, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Source:
        """Records a call of `function` as a function of the script."""
        tape, name = self._tape, self._tape.variable(name)
        parameters = list(map(tape.variable, arguments))
        for argument, parameter in zip(arguments.values(), parameters, strict=True):
            tape.know(argument, parameter)
        outside, tape.lines = tape.lines, []
        tape.do(f"return {tape.source(function(*arguments.values()))}")
        inside, tape.lines = "\n".join(line.code for line in tape.lines), outside
        tape.do(f"def {name}({', '.join(parameters)}):\n{textwrap.indent(inside, '    ')}")
        return Source(name)


class RecordedRank:
    """Nothing is exchanged: a body's course does not depend on what it receives."""

    def __init__(self, spell: Speller, calls: TorchCalls, index: int, size: int) -> None:
        self._spell, self._calls, self._tape = spell, calls, spell.tape
        self.index, self.size = index, size
        self.dist = _Echo(spell.tape, "dist")

    def to_device(self, host: Tensor) -> Tensor:
        return self._result(host, self._spell("to_device", host=host))

    def group(self, groups: Groups) -> Any:
        index = [self.index in group for group in groups].index(True)
        code = self._spell("group", groups=list(map(list, groups)), index=index)
        group = self._tape.assign(object(), code, "group")
        self._tape.keep(group, "group")
        return group

    def all_gather(
        self, tensor: Tensor, dim: int, groups: Sequence[Any] | None, pin_layout: bool
    ) -> Tensor:
        lists = groups and list(map(list, groups))
        code = self._spell(
            "all_gather", tensor=tensor, dim=dim, groups=lists, pin_layout=pin_layout
        )
        return self._result(tensor, code)

    def functional(self, name: str, tensor: Tensor, *arguments: Any) -> Tensor:
        given = Source(self._tape.arguments((tensor, *arguments), {}))
        code = self._spell("functional", name=Source(name), arguments=given)
        with self._calls.paused():
            result = tensor.sum()  # It fits any shape, and leads back to `tensor`.
        return self._tape.assign(result, code)

    def _result(self, like: Tensor, code: str) -> Tensor:
        with self._calls.paused():
            result = torch.empty_like(like)
        return self._tape.assign(result, code)


class _Echo:
    """Writes down the methods that are called on it, and on what they return."""

    def __init__(self, tape: Tape, code: str) -> None:
        self._tape, self._code = tape, code

    def __getattr__(self, name: str) -> Callable[..., "_Echo"]:
        def call(*arguments: Any, **options: Any) -> _Echo:
            given = {key: value for key, value in options.items() if value is not None}
            variable = self._tape.variable("work")
            self._tape.do(
                f"{variable} = {self._code}.{name}({self._tape.arguments(arguments, given)})"
            )
            return _Echo(self._tape, variable)

        return call
