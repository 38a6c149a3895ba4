"""Turns a piece of a module into a fragment, less what does not affect a run."""

import ast
import builtins
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from spmd_conformance.repro.fragments import MARK, Fragment
from spmd_conformance.repro.library import (
    OURS,
    Copied,
    Definition,
    External,
    Library,
    Symbol,
    is_test_tool,
    refuse_test_tools,
)
from spmd_conformance.repro.modules import Function, NoScript, bound_names, read

_CONFORMANCE = Definition(f"{OURS}.cases.check", "conformance")
_OUR_PATH = re.compile(rf"{OURS}(\.\w+)+(:[\w.]+)?")
_NEWLINE = f"{MARK}newline"
_IMPLICIT = {*dir(builtins), "__class__"} - {"__name__", "__package__", "__spec__"}


def fragment_of(
    library: Library, module: str, node: ast.AST, owner: ast.ClassDef | None = None
) -> Fragment:
    """`owner` is the class that `node` is a member of."""
    rewriter = _Rewriter(library, module)
    if owner:
        rewriter.scopes.append(_Scope(owner.body, owner))
    node = pickle.loads(pickle.dumps(node))  # Several times faster than deepcopy.
    nodes = rewriter.block([node]) if isinstance(node, ast.stmt) else [rewriter.visit(node)]
    text = "\n".join(ast.unparse(ast.fix_missing_locations(new)) for new in nodes)
    # No string spans lines, so the text can be indented.
    rewriter.fragment.text = text.strip().replace(_NEWLINE, "\\n")
    return rewriter.fragment


def has_fields(node: ast.ClassDef) -> bool:
    """Whether its annotations may declare fields, as those of a dataclass do."""
    bases = " ".join(map(ast.unparse, node.bases))
    return bool(node.decorator_list or re.search("NamedTuple|TypedDict|Struct|Model", bases))


class _Scope:
    def __init__(self, body: Sequence[ast.AST], owner: ast.ClassDef | None = None) -> None:
        self.names: dict[str, Symbol | None] = {n: None for b in body for n in bound_names(b)}
        """None for a variable; a symbol for a global, or for an import of a copied module."""
        self.owner = owner
        members = reversed(owner.body) if owner else ()
        self.first_lines = {n: b.end_lineno or 0 for b in members for n in bound_names(b)}


class _Rewriter(ast.NodeTransformer):
    def __init__(self, library: Library, module: str) -> None:
        self.library, self.module = library, module
        self.fragment = Fragment()
        self.scopes: list[_Scope] = []

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()

    def _visible(self) -> list[_Scope]:
        """Innermost first. Nothing nested in a class sees that class's names."""
        return self.scopes[-1:] + [s for s in reversed(self.scopes[:-1]) if not s.owner]

    def _symbol(self, node: ast.expr) -> Symbol | None:
        if isinstance(node, ast.Attribute) and isinstance(base := self._symbol(node.value), Copied):
            return self.library.member(base.module, node.attr)
        if not isinstance(node, ast.Name):
            return None
        for scope in self._visible():
            if node.id in scope.names:
                if scope.owner and isinstance(node.ctx, ast.Load):
                    self.fragment.attributes.add(node.id)
                    if scope.first_lines.get(node.id, 0) >= node.lineno:
                        continue  # `name = name` in a class body reads the global.
                return scope.names[node.id]
        symbol = self.library.lookup(self.module, node.id)
        if symbol is None and node.id not in (*_IMPLICIT, "__name__"):
            raise NoScript(f"{self.module} uses {node.id}, which its source does not define")
        return symbol

    def _refer(self, symbol: Symbol, whole: bool = True) -> str:
        if isinstance(symbol, Copied):
            raise NoScript(f"{self.module} uses the module {symbol.module} as an object")
        local = (n for scope in self._visible() for n, bound in scope.names.items() if not bound)
        return self.fragment.refer(symbol, local, whole)

    def _bound(self, name: str) -> str:
        symbol = self._symbol(ast.Name(name, ast.Store()))
        return self._refer(symbol, whole=False) if symbol else name

    def _in_part(self, node: ast.expr) -> ast.expr:
        symbol = self._symbol(node)
        return ast.Name(self._refer(symbol, whole=False)) if symbol else self.visit(node)

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in body:
            new = self.visit(statement) or []
            kept += new if isinstance(new, list) else [new]
            if kept and isinstance(kept[-1], ast.Return | ast.Raise):
                break
        return kept

    def generic_visit(self, node: Any) -> Any:
        super().generic_visit(node)
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "__name__":
            return ast.Constant(self.module)
        if symbol := self._symbol(node):
            node.id = self._refer(symbol, whole=isinstance(node.ctx, ast.Load))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if symbol := self._symbol(node):
            name = self._refer(symbol)
            return ast.Name(name if isinstance(node.ctx, ast.Load) else f"globals()['{name}']")
        self.fragment.attributes.add(node.attr)
        match node.value:
            case ast.Call(ast.Name("super")):
                self.fragment.inherited.add(node.attr)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        plain_key = isinstance(node.slice, ast.Name | ast.Constant)
        node.value = (self._in_part if plain_key else self.visit)(node.value)
        node.slice = self.visit(node.slice)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node.func:
            case ast.Name("import_module") | ast.Attribute(attr="import_module"):
                if re.search(f"__name__|{OURS}", ast.unparse(node)):
                    raise NoScript(f"{self.module} imports its modules by computed names")
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str):
            if _OUR_PATH.fullmatch(node.value):
                raise NoScript(f"{self.module} names {node.value} in a string")
            self.fragment.strings.add(node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        for part in node.values:
            if isinstance(part, ast.Constant):
                part.value = str(part.value).replace("\n", _NEWLINE)
            else:
                self.visit(part)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.stmt | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.stmt | list[ast.stmt]:
        match node.test:
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [ast.Constant(value)]):
                if known := self.library.constant(self.module, ast.unparse(left)):
                    holds = (known == value) == isinstance(operator, ast.Eq)
                    return self.block(node.body if holds else node.orelse)
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt | None:
        owner = self.scopes[-1].owner if self.scopes else None
        if owner and has_fields(owner) and "ClassVar" not in ast.unparse(node.annotation):
            names = {n.id for n in ast.walk(node.annotation) if isinstance(n, ast.Name)}
            if not (names and names <= _IMPLICIT):
                node.annotation = ast.Name("object")
            node.value = node.value and self.visit(node.value)
            return node
        return self.visit(ast.Assign([node.target], node.value)) if node.value else None

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        for name in node.names:
            symbol = self.library.lookup(self.module, name)
            self.scopes[-1].names[name] = symbol or Definition(self.module, name)
        return ast.Global([self._bound(name) for name in node.names])

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        node.name = node.name and self._bound(node.name)
        return self.generic_visit(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        loaded: dict[str, None] = {}
        for entry in read(self.module).imports_of(node):
            symbol = self.library.target(entry)
            if isinstance(symbol, External) and not self.library.loaded_by(entry):
                refuse_test_tools(entry.module)
                self.fragment.imports.add(entry.module)
                dotted = "." in entry.module and not (entry.member or entry.alias)
                name = entry.name if dotted else self._bound(entry.name)
                alias = ast.alias(entry.member or entry.module, entry.alias)
                alias.asname = entry.alias if name == entry.name else name
                kept.append(
                    ast.ImportFrom(entry.module, [alias], 0)
                    if entry.member
                    else ast.Import([alias])
                )
            elif self.scopes:
                self.scopes[-1].names[entry.name] = symbol
                loaded |= dict.fromkeys(self.library.loaded_by(entry))
            else:
                raise NoScript(f"{self.module} imports {entry.module} under a condition")
        return kept + [ast.Expr(ast.Name(self.fragment.refer(Copied(name)))) for name in loaded]

    visit_ImportFrom = visit_Import

    def _decorators(self, node: Function | ast.ClassDef) -> list[ast.expr]:
        kept = [d for d in node.decorator_list if not self._marks_a_test(self.module, d)]
        return [self.visit(decorator) for decorator in kept]

    def _marks_a_test(self, module: str, node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Name("partial") | ast.Attribute(attr="partial"), [inner, *_]):
                return self._marks_a_test(module, inner)
            case ast.Call(inner) | ast.Attribute(inner) | ast.Assign(value=inner):
                return self._marks_a_test(module, inner)
            case ast.Name(name):
                symbol = self.library.lookup(module, name)
                if isinstance(symbol, Definition):
                    statements = read(symbol.module).definitions[symbol.name]
                    return symbol == _CONFORMANCE or self._marks_a_test(
                        symbol.module, statements[0]
                    )
                return isinstance(symbol, External) and is_test_tool(symbol.module)
        return False

    def _parameters(self, arguments: ast.arguments) -> list[ast.AST]:
        parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        parameters += filter(None, (arguments.vararg, arguments.kwarg))
        for parameter in parameters:
            parameter.annotation = None
        self.generic_visit(arguments)
        return [ast.Name(parameter.arg, ast.Store()) for parameter in parameters]

    def visit_FunctionDef(self, node: Function) -> ast.stmt:
        node.name, node.returns = self._bound(node.name), None
        node.decorator_list = self._decorators(node)
        with self._inside(_Scope([*self._parameters(node.args), *node.body])):
            node.body = self.block(node.body) or [ast.Pass()]
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        with self._inside(_Scope([*self._parameters(node.args), node.body])):
            node.body = self.visit(node.body)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        in_parts = not node.body  # Its members are fragments of their own.
        with self._inside(_Scope(node.body, node)):
            node.body = self.block(node.body) or [ast.Pass()]
        node.name, node.decorator_list = self._bound(node.name), self._decorators(node)
        node.bases = [(self._in_part if in_parts else self.visit)(base) for base in node.bases]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_ListComp(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> ast.expr:
        first = node.generators[0]
        outer, first.iter = self.visit(first.iter), ast.Constant(None)
        with self._inside(_Scope([generator.target for generator in node.generators])):
            self.generic_visit(node)
        first.iter = outer
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp
