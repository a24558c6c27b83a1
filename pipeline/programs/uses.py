"""Finds the names under `tensorflow` that a Python file uses, from its syntax alone."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_FALLBACK_ERRORS = {"AttributeError", "ImportError", "ModuleNotFoundError"}


@dataclass(frozen=True)
class Use:
    """A use of the name `path` under `tf`, through a variable that stands for the name `alias`."""

    line: int
    path: str
    alias: str = ""


def find_uses(tree: ast.Module) -> list[Use]:
    """Returns the uses, except those that the file guards or supplies itself."""
    finder = _Finder()
    finder.visit(tree)
    # A function runs after the code around it, and so sees the names that are bound below it.
    while finder.functions:
        function, outer, finder.is_guarded = finder.functions.pop()
        parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        finder.aliases = {name: outer[name] for name in outer if name not in parameters}
        finder.visit_all(function.body if isinstance(function.body, list) else [function.body])
    supplied = tuple(f"{path}." for path in finder.supplied)
    uses = {use for use in finder.uses if not f"{use.path}.".startswith(supplied)}
    return sorted(uses, key=lambda use: (use.line, use.path))


class _Finder(ast.NodeVisitor):
    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        self.functions: list[tuple[_Function, dict[str, str], bool]] = []
        self.is_guarded = False
        self.supplied: set[str] = set()
        self.uses: list[Use] = []

    def visit_all(self, nodes: list[ast.stmt] | list[ast.expr], *, guarded: bool = False) -> None:
        before = self.is_guarded
        self.is_guarded = before or guarded
        for node in nodes:
            self.visit(node)
        self.is_guarded = before

    def visit_Import(self, node: ast.Import) -> None:
        for name in node.names:
            path = _under_tensorflow(name.name)
            self._record(node, path)
            package = name.name.partition(".")[0]
            self._bind(name.asname or package, path if name.asname else _under_tensorflow(package))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "" if node.level else node.module
        for name in node.names:
            path = _under_tensorflow(f"{module}.{name.name}".removesuffix(".*"))
            self._record(node, path)
            self._bind(name.asname or name.name, path)

    def visit_Assign(self, node: ast.Assign) -> None:
        path = self._path(node.value)
        self.visit_all([node.value, *node.targets])
        for target in node.targets:
            if isinstance(target, ast.Name):
                self._bind(target.id, path)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id, None)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        path = self._path(node)
        if path and isinstance(node.ctx, ast.Load):
            variable = ast.unparse(node).partition(".")[0]
            self._record(node, path, self.aliases[variable])
            return
        if path:
            self.supplied.add(path)
        self.visit(node.value)

    def visit_Try(self, node: ast.Try) -> None:
        caught = {name for handler in node.handlers for name in _caught_by(handler)}
        # A broad `except` is a fallback around a single step, but not around a whole program.
        is_short = all(isinstance(step, ast.Import | ast.ImportFrom) for step in node.body[1:])
        is_fallback = bool(caught & _FALLBACK_ERRORS) or (is_short and "Exception" in caught)
        self.visit_all(node.body, guarded=is_fallback)
        for handler in node.handlers:
            # A fallback, such as `tf = None`, does not say what the name is when all goes well.
            before = self.aliases.copy()
            self.visit_all(handler.body)
            self.aliases.update(before)
        self.visit_all(node.orelse + node.finalbody)

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        test = ast.unparse(node.test)
        asks_tensorflow = any(
            f"hasattr({alias}" in test or f"{alias}.__version__" in test for alias in self.aliases
        )
        self.visit_all(list(ast.iter_child_nodes(node)), guarded=asks_tensorflow)  # type: ignore[arg-type]

    def visit_FunctionDef(self, node: _Function) -> None:
        self.visit(node.args)
        self.visit_all(getattr(node, "decorator_list", []))
        self.functions.append((node, self.aliases, self.is_guarded))

    def visit_ListComp(self, node: _Comprehension) -> None:
        outer, self.aliases = self.aliases, self.aliases.copy()
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        for generator in node.generators:
            self.visit_all([generator.iter, generator.target, *generator.ifs])
        self.visit_all(results)
        self.aliases = outer

    visit_IfExp = visit_If
    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef
    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _path(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self.aliases.get(node.id)
        if isinstance(node, ast.Attribute) and (parent := self._path(node.value)) is not None:
            return f"{parent}.{node.attr}".lstrip(".")
        return None

    def _bind(self, name: str, path: str | None) -> None:
        if path is None:
            self.aliases.pop(name, None)
        else:
            self.aliases[name] = path

    def _record(self, node: ast.stmt | ast.expr, path: str | None, alias: str = "") -> None:
        if path and not self.is_guarded:
            self.uses.append(Use(node.lineno, path, alias))


def _under_tensorflow(module: str) -> str | None:
    package, _, path = module.partition(".")
    return path if package == "tensorflow" else None


def _caught_by(handler: ast.ExceptHandler) -> Iterator[str]:
    if handler.type is None:
        yield "Exception"
    else:
        yield from (node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name))
