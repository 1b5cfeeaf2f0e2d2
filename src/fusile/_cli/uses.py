"""Finds the frameworks' names that a source file uses, without running it.

A variable stands for a set of meanings, since `xp = cupy if gpu else numpy` may be either. A
meaning is a framework's dotted name, or the path of one of the project's modules. Statements are
followed in order, and a function's body once the scope around it is complete.
"""

from __future__ import annotations

import ast
import builtins
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from fusile._cli import sources
from fusile.compat import _importing

Meanings: TypeAlias = frozenset[str | Path]
Scope: TypeAlias = ChainMap[str, Meanings]
_Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_NOTHING: Meanings = frozenset()
_FOREIGN = "?"  # among the star imports, one whose names are not known
_ALWAYS_DEFINED = {
    *dir(builtins),
    *("xrange", "unicode", "basestring", "long", "raw_input", "reduce", "unichr", "reload"),
    *("display", "get_ipython"),
}


class Use(NamedTuple):
    cell: int
    line: int
    name: str
    is_module: bool = False


class Project:
    """Reads each file once, when it is checked or when another imports it."""

    def __init__(self) -> None:
        self._files: dict[Path, File] = {}
        self.added: set[str] = set()  # names that the project itself gives a framework

    def checked(self, path: Path) -> File:
        file = self.file(path)
        file.follow_functions()
        return file

    def file(self, path: Path) -> File:
        if (path := path.resolve()) not in self._files:
            self._files[path] = File(self, path)  # first, since imports may go in circles
            self._files[path].follow_top_level()
        return self._files[path]

    def member(self, owner: str | Path, name: str) -> Meanings:
        if isinstance(owner, str):
            return frozenset([f"{owner}.{name}"])
        found = self.file(path).globals.get(name) if (path := _source_of(owner)) else None
        return found or frozenset(x for x in [owner / name] if _is_module(x))


def _source_of(module: Path) -> Path | None:
    return next(filter(Path.is_file, [module / "__init__.py", Path(f"{module}.py")]), None)


def _is_module(path: Path) -> bool:
    return path.is_dir() or _source_of(path) is not None


class File(ast.NodeVisitor):
    """Visiting an expression gives its meanings, or None."""

    def __init__(self, project: Project, path: Path) -> None:
        self.uses: list[Use] = []
        self.globals: dict[str, Meanings] = {}
        self.stars: list[str] = []
        self._trees, self.problems = sources.read(path)
        self._project, self._path, self._cell = project, path, 0
        self._scope: Scope = ChainMap(self.globals)
        self._around: Scope | None = None  # in a class, the scope that its functions see
        self._declared: set[str] = set()  # as global
        self._functions: list[tuple[_Function, Scope, int]] = []
        self._unknown: list[Use] = []
        self._bound: set[str] = set()

    def follow_top_level(self) -> None:
        """That is all that a file which imports this one needs."""
        with self._within_depth():
            for cell, tree in self._trees.items():
                self._cell = cell
                self.visit(tree)
        self._trees = {}

    def follow_functions(self) -> None:
        self._functions.sort(key=lambda entry: not _sets_globals(entry[0]))
        for entry in self._functions:  # it grows meanwhile
            with self._within_depth():
                self._enter(*entry)
        self._functions = []
        if self.stars and _FOREIGN not in self.stars:  # nothing else can have defined them
            unknown = [x for x in self._unknown if x.name not in self._bound]
            self.uses += [x._replace(name=f"{self.stars[-1]}.{x.name}") for x in unknown]

    @contextmanager
    def _within_depth(self) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            self.problems.append(sources.Problem(self._cell, 0, "it is nested too deeply"))

    def _meanings(self, node: ast.AST | None) -> Meanings:
        return (node and self.visit(node)) or _NOTHING

    def _use(self, meanings: Meanings, line: int, is_module: bool = False) -> Meanings:
        self.uses += [Use(self._cell, line, x, is_module) for x in meanings if isinstance(x, str)]
        return meanings

    def _members(self, owners: Meanings, name: str) -> Meanings:
        return _NOTHING.union(*[self._project.member(x, name) for x in owners])

    def _bind(self, name: str | None, meanings: Meanings = _NOTHING) -> None:
        if name in self._declared:
            self.globals[name] = self.globals.get(name, _NOTHING) | meanings
        elif name:
            self._scope[name] = meanings
        self._bound.add(name or "")

    # Imports

    def _module(self, name: str, level: int = 0) -> Meanings:
        """A program may be started from any folder above it, or add one to its path."""
        parts, folders = name.split(".") if name else [], self._path.parents
        if not level and parts[0] in _importing.PLACES:
            return frozenset([name])
        paths = [x.joinpath(*parts) for x in (folders[level - 1 : level] if level else folders)]
        return frozenset([*filter(_source_of, paths), *filter(Path.is_dir, paths)][:1])

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = self._use(self._module(alias.name), alias.lineno, is_module=True)
            first = alias.name.partition(".")[0]
            self._bind(alias.asname or first, module if alias.asname else self._module(first))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = self._use(self._module(node.module or "", node.level), node.lineno, True)
        for alias in node.names:
            if alias.name == "*":
                self._import_all(next(iter(module), None))
            else:
                member = self._members(module, alias.name)
                self._bind(alias.asname or alias.name, self._use(member, alias.lineno))

    def _import_all(self, module: str | Path | None) -> None:
        names: dict[str, Meanings] = {}
        if isinstance(module, Path) and (path := _source_of(module)):
            other = self._project.file(path)
            names = {name: x for name, x in other.globals.items() if name[0] != "_"}
            self.stars += other.stars + [_FOREIGN] * bool(other.problems)
        elif isinstance(module, str) and (found := _importing.resolve(module)):
            public = getattr(found, "__all__", None) or [x for x in dir(found) if x[0] != "_"]
            names = {name: frozenset([f"{module}.{name}"]) for name in public}
            self.stars.append(module)
        else:
            self.stars.append(_FOREIGN)
        for name, meanings in names.items():
            self._bind(name, meanings)

    # Expressions

    def visit_Name(self, node: ast.Name) -> Meanings | None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)
        elif node.id not in self._scope and node.id not in _ALWAYS_DEFINED and node.id[0] != "_":
            self._unknown.append(Use(self._cell, node.lineno, node.id))
        return self._scope.get(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> Meanings:
        members = self._members(self._meanings(node.value), node.attr)
        if isinstance(node.ctx, ast.Store):
            self._project.added.update(x for x in members if isinstance(x, str))
        return self._use(members, node.end_lineno or node.lineno)

    def visit_Call(self, node: ast.Call) -> Meanings | None:
        match node:
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name))]):
                return self._use(self._members(self._meanings(owner), name), node.lineno)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Meanings:
        self.visit(node.test)
        return self._meanings(node.body) | self._meanings(node.orelse)

    def visit_BoolOp(self, node: ast.BoolOp) -> Meanings:
        return _NOTHING.union(*map(self._meanings, node.values))

    # Assignments

    def _assign(self, targets: Iterable[ast.expr], value: ast.expr | None) -> Meanings:
        is_several = isinstance(value, ast.Tuple | ast.List)
        parts = list(map(self._meanings, value.elts)) if is_several else []  # type: ignore[union-attr]
        whole = _NOTHING if is_several else self._meanings(value)
        for target in targets:
            pairs: Iterable[tuple[ast.expr, Meanings]] = [(target, whole)]
            if isinstance(target, ast.Tuple | ast.List) and len(target.elts) == len(parts):
                pairs = zip(target.elts, parts)
            for place, meanings in pairs:
                self._bind(place.id, meanings) if isinstance(place, ast.Name) else self.visit(place)
        return whole

    def visit_Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit(node.annotation)
        self._assign([node.target] if node.value else [], node.value)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Meanings:
        return self._assign([node.target], node.value)

    def visit_Global(self, node: ast.Global) -> None:
        self._declared.update(node.names)

    def visit_ExceptHandler(self, node: Any) -> None:
        self._bind(getattr(node, "name", None) or getattr(node, "rest", None))
        self.generic_visit(node)

    visit_MatchAs = visit_MatchStar = visit_MatchMapping = visit_ExceptHandler

    # Branches

    def _run(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            self._meanings(node)

    def _either(self, *branches: Sequence[ast.AST]) -> None:
        own = self._scope.maps[0]
        before, after = dict(own), dict[str, Meanings]()
        for branch in branches:
            self._run(branch)
            after |= {name: x | after.get(name, _NOTHING) for name, x in own.items()}
            own.clear()
            own.update(before)
        own.update(after)

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._either(node.body, node.orelse)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self._run([node.iter, node.target])
        self._either(node.body, node.orelse)

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        self._run(node.body)
        self._either(node.orelse, *[[handler] for handler in node.handlers])
        self._run(node.finalbody)

    def visit_Match(self, node: ast.Match) -> None:
        self.visit(node.subject)
        self._either([], *[[case] for case in node.cases])

    visit_While, visit_AsyncFor, visit_TryStar = visit_If, visit_For, visit_Try

    # Scopes

    def visit_ListComp(self, node: Any) -> None:
        outer, self._scope = self._scope, self._scope.new_child()
        for loop in node.generators:
            self._run([loop.iter, loop.target, *loop.ifs])
        self._run([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        self._scope = outer

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._run([*node.decorator_list, *node.bases, *node.keywords])
        outer = self._scope, self._around
        self._around = self._scope if self._around is None else self._around
        self._scope = self._around.new_child()
        self._run(node.body)
        self._scope, self._around = outer
        self._bind(node.name)

    def visit_FunctionDef(self, node: _Function) -> None:
        self._run([*getattr(node, "decorator_list", ()), node.args, getattr(node, "returns", None)])
        self._bind(getattr(node, "name", None))
        scope = self._scope if self._around is None else self._around
        self._functions.append((node, scope, self._cell))

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def _enter(self, function: _Function, scope: Scope, cell: int) -> None:
        self._scope, self._declared, self._cell = scope.new_child(), set(), cell
        given = function.args
        positional = given.posonlyargs + given.args
        for argument in filter(None, [*positional, *given.kwonlyargs, given.vararg, given.kwarg]):
            self._bind(argument.arg)
        if getattr(function, "name", None) == "hybrid_forward" and len(positional) > 1:
            self._bind(positional[1].arg, frozenset(["mxnet.ndarray"]))  # Gluon's `F`
        self._run(function.body if isinstance(function.body, list) else [function.body])


def _sets_globals(function: _Function) -> bool:
    return any(isinstance(node, ast.Global) for node in ast.iter_child_nodes(function))
