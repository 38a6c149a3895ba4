"""Turns recorded statements into the code that a person would have written."""

import ast
import builtins
import copy
import itertools
import keyword
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from spmd_conformance.repro.tape import Tape

WIDTH = 100
_INLINED_WIDTH = WIDTH - 8


def tidy(tapes: Sequence[Tape], taken: set[str]) -> str:
    """One program for all ranks. Its variables avoid the names in `taken`."""
    module = ast.Module(_joined(dict(enumerate(map(_statements, tapes)))), [])
    names = {variable: name for tape in tapes[::-1] for variable, name in tape.names.items()}
    kept = {variable for tape in tapes for variable in tape.kept}
    removable = set.intersection(*(tape.removable for tape in tapes))
    while _simplify(module, names, kept, removable):
        pass
    of_adapter = {node.id for node in _names(module)} - set(names)
    _rename(module, names, {*taken, *of_adapter, *dir(builtins), *keyword.kwlist})
    lines = ast.unparse(ast.fix_missing_locations(module)).splitlines()
    return "\n".join(filter(str.strip, lines))


def _statements(tape: Tape) -> list[ast.stmt]:
    blocks = []
    for without_grad, lines in itertools.groupby(tape.lines, lambda line: line.without_grad):
        code = "\n".join(line.code for line in lines)
        guarded = without_grad and code.strip()
        blocks.append(f"with torch.no_grad():\n{textwrap.indent(code, ' ')}" if guarded else code)
    return ast.parse("\n".join(blocks)).body


def _joined(by_rank: dict[int, list[ast.stmt]]) -> list[ast.stmt]:
    """Ranks share their statements for as long as only the numbers in them differ."""
    shared: list[ast.stmt] = []
    for row in zip(*by_rank.values(), strict=False):
        if (statement := _merged(dict(zip(by_rank, row, strict=True)))) is None:
            break
        shared.append(statement)
    alike: list[dict[int, list[ast.stmt]]] = []
    for rank, statements in by_rank.items():
        if rest := statements[len(shared) :]:
            twins = (g for g in alike if _merged({0: rest[0], 1: next(iter(g.values()))[0]}))
            if (group := next(twins, None)) is None:
                alike.append(group := {})
            group[rank] = rest
    for group in alike:
        test = f"rank in {tuple(group)}" if len(group) > 1 else f"rank == {next(iter(group))}"
        shared.append(ast.If(ast.parse(test, mode="eval").body, _joined(group), []))
    return shared


def _merged(by_rank: dict[int, Any]) -> Any:
    """One node that is each rank's, or None. Data that differ become `[...][rank]`."""
    first, *others = nodes = list(by_rank.values())
    if all(ast.dump(node) == ast.dump(first) for node in others):
        return first
    if all(map(_is_data, nodes)):
        pairs = [f"{rank}: {ast.unparse(node)}" for rank, node in by_rank.items()]
        listed = list(by_rank) == list(range(len(nodes)))
        table = f"[{', '.join(map(ast.unparse, nodes))}]" if listed else f"{{{', '.join(pairs)}}}"
        return ast.parse(f"{table}[rank]", mode="eval").body
    if any(type(node) is not type(first) for node in others):
        return None
    merged = copy.copy(first)
    for field, value in ast.iter_fields(first):
        values = [getattr(node, field) for node in nodes]
        columns = values if isinstance(value, list) else [[each] for each in values]
        if len(set(map(len, columns))) > 1:
            return None
        row = []
        for members in zip(*columns, strict=True):
            if all(isinstance(member, ast.AST) for member in members):
                row.append(_merged(dict(zip(by_rank, members, strict=True))))
                if row[-1] is None:
                    return None
            elif len(set(members)) > 1:
                return None
            else:
                row.append(members[0])
        setattr(merged, field, row if isinstance(value, list) else row[0])
    return merged


def _is_data(node: ast.AST) -> bool:
    text = ast.unparse(node) if isinstance(node, ast.expr) else ""
    return bool(re.fullmatch(r"([-\[\](), .\de+]|True|False|torch\.nan|torch\.inf)+", text))


def _simplify(
    module: ast.Module, names: dict[str, str], kept: set[str], removable: set[str]
) -> bool:
    """Drops the variables that are not used, and those that only the next statement uses."""
    uses = Counter(node.id for node in _names(module) if isinstance(node.ctx, ast.Load))
    changed = False
    for holder in ast.walk(module):
        block = getattr(holder, "body", None)
        for at in reversed(range(len(block) if isinstance(block, list) else 0)):
            match block[at]:  # type: ignore[index]
                case ast.Assign([ast.Name(variable)], value) if variable in names:
                    needed = variable in kept
                    if not (needed or uses[variable]):
                        gone = variable in removable and len(block) > 1  # type: ignore[arg-type]
                        block[at : at + 1] = [] if gone else [ast.Expr(value)]  # type: ignore[index]
                        changed = True
                    elif uses[variable] == 1 and not needed:
                        if isinstance(value, ast.Name) and value.id in removable:
                            removable.add(variable)
                        changed |= _inline(block, at, variable, value, variable in removable)
    return changed


def _inline(block: Any, at: int, variable: str, value: ast.expr, movable: bool) -> bool:
    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return value if node.id == variable else node

    for later in range(at + 1, len(block) if movable else min(at + 2, len(block))):
        user = block[later]
        if not hasattr(user, "body") and any(node.id == variable for node in _names(user)):
            joined = ast.fix_missing_locations(Substitute().visit(copy.deepcopy(user)))
            renaming = isinstance(value, ast.Name) or isinstance(
                getattr(user, "value", 0), ast.Name
            )
            if renaming or len(ast.unparse(joined)) <= _INLINED_WIDTH:
                block[later] = joined
                del block[at]
                return True
    return False


def _rename(module: ast.Module, names: dict[str, str], taken: set[str]) -> None:
    given: dict[str, str] = {}
    present = {node.id for node in _names(module)}
    present |= {node.arg for node in ast.walk(module) if isinstance(node, ast.arg)}
    for variable in sorted(present & set(names), key=lambda v: int(v[1:])):
        stem = re.sub(r"\W+", "_", names[variable]).strip("_")
        options = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
        given[variable] = next(option for option in options if option not in taken)
        taken.add(given[variable])
    for node in ast.walk(module):
        for field in ("id", "arg", "name"):
            if (variable := getattr(node, field, "")) in names:
                setattr(node, field, given.get(variable, "_"))


def _names(tree: ast.AST) -> Iterator[ast.Name]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Name))


def wrapped(line: str) -> Iterator[str]:
    """Breaks a long line after commas that stand inside brackets."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    start, fits, depth, prefix = 0, 0, 0, ""
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[][(){}]|, |$""", line):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if (token[0] == ", " and depth) or not token[0]:
            if len(prefix) + token.end() - start > WIDTH and fits > start:
                yield prefix + line[start:fits].rstrip()
                start, prefix = fits, indent
            fits = token.end()
    yield prefix + line[start:]
