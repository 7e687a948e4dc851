"""The user's files, parsed: which nodes a line holds, and which range of text a node is."""

from __future__ import annotations

import ast
import itertools
import os
import re
import sysconfig
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Any, Protocol, TypeVar

import asttokens

from framework.ir import Source
from framework.ir.dialect import Terms
from framework.patching import syntax
from framework.patching.patch import encoding_of

T = TypeVar("T", bound=ast.AST)


@dataclass(frozen=True)
class Replacement:
    file: str
    start: int  # characters
    end: int
    text: str


@dataclass(frozen=True)
class Candidate:
    title: str
    replacements: list[Replacement]
    changes_loss: bool = False  # the loss then measures something else, and cannot be compared with the old one
    is_searched: bool = False  # one value of several, of which the best is wanted


class Remedy(Protocol):
    def candidates(self, code: Code) -> Iterable[Candidate]: ...


class SourceFile:
    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.encoding = path, encoding_of(content)
        text = content.decode(self.encoding)
        if re.search("\r(?!\n)", text):
            raise ValueError("a diff knows no line that ends in a lone CR")
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.lent = self.newline * (not text.endswith("\n"))  # so that the last line is like any other
        self.text = text + self.lent
        self.tree = _parse(self.text)
        self.ranges = asttokens.ASTText(self.text, self.tree)
        self.imports: dict[str, str] = {}  # what each imported name stands for
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                top = alias.name.partition(".")[0]
                whole = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                self.imports[alias.asname or top] = whole if alias.asname or isinstance(node, ast.ImportFrom) else top


def is_installed(path: str) -> bool:
    return f"-packages{os.sep}" in path or path.startswith(sysconfig.get_path("stdlib") + os.sep)


class Code:
    """`read` gives a file's bytes, if they are to be had. `paths` are the files that are known to take part."""

    def __init__(self, read: Callable[[str], bytes | None], paths: Iterable[str], say: Terms) -> None:
        self._read, self._paths, self.say = read, [*paths], say
        self._files: dict[str, SourceFile | None] = {}
        self._homes: dict[ast.AST, tuple[SourceFile, ast.AST]] = {}

    def file(self, path: str) -> SourceFile | None:
        """Nothing for an installed library's, or for one that this Python cannot parse."""
        if path not in self._files:
            content = None if is_installed(path) else self._read(path)
            try:
                self._files[path] = file = SourceFile(path, content) if content else None
            except (SyntaxError, ValueError, LookupError, RecursionError):
                self._files[path] = file = None
            if file:
                nodes = ast.walk(file.tree)
                self._homes |= {child: (file, node) for node in nodes for child in ast.iter_child_nodes(node)}
        return self._files[path]

    # Finding nodes

    def statements_at(self, place: Source | None) -> list[ast.stmt]:
        """Those whose own text, without their blocks, covers the line."""
        if place is None or (file := self.file(place.file)) is None:
            return []
        near = (each for each in ast.walk(file.tree) if isinstance(each, ast.stmt))
        near = (each for each in near if each.lineno <= place.line <= (each.end_lineno or 0))
        return sorted((each for each in near if place.line <= _last_own_line(each)), key=syntax.position)

    def nodes_at(self, place: Source | None, kind: type[T]) -> list[T]:
        """In the order in which they are computed."""
        return [node for each in self.statements_at(place) for node in syntax.in_order(each) if isinstance(node, kind)]

    def calls_at(self, place: Source | None, *names: str) -> list[ast.Call]:
        return [each for each in self.nodes_at(place, ast.Call) if syntax.name_of(each) in names]

    def along(self, place: Source | None) -> list[ast.stmt]:
        """The line's statements, then its callers'."""
        return [statement for frame in frames(place) for statement in self.statements_at(frame)]

    def meeting(self, one: Source | None, other: Source | None) -> tuple[ast.stmt, ast.stmt] | None:
        """The two lines, or the calls that lead to them, in the innermost function that has both."""
        pairs = itertools.product(self.along(one), self.along(other))
        return next(((a, b) for a, b in pairs if self.scope(a) is self.scope(b)), None)

    def everywhere(self, kind: type[T]) -> list[T]:
        """Also in the modules that those files import from beside them, such as one of settings."""
        files = [*filter(None, map(self.file, self._paths))]
        beside = (
            os.path.join(os.path.dirname(file.path), *name.split(".")[:length]) + ".py"
            for file in files
            for name in file.imports.values()
            for length in range(1, name.count(".") + 2)
        )
        files = [*dict.fromkeys([*files, *filter(None, map(self.file, beside))])]
        return [node for file in files for node in ast.walk(file.tree) if isinstance(node, kind)]

    # Around a node

    def file_of(self, node: ast.AST) -> SourceFile:
        return self._homes[node][0]

    def parent(self, node: ast.AST) -> ast.AST:
        return self._homes[node][1]

    def around(self, node: ast.AST, kind: type | UnionType) -> Iterator[Any]:
        """From the inside out, up to the node's function."""
        while node in self._homes:
            node = self.parent(node)
            if isinstance(node, kind):
                yield node
            if isinstance(node, syntax.SCOPES):
                return

    def scope(self, node: ast.AST) -> Any:
        return next(self.around(node, syntax.SCOPES))

    def statement(self, node: ast.AST) -> ast.stmt:
        return node if isinstance(node, ast.stmt) else next(self.around(node, ast.stmt))

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        lists = (held for _, held in ast.iter_fields(self.parent(statement)) if isinstance(held, list))
        return next(held for held in lists if statement in held)

    def before(self, statement: ast.stmt) -> list[ast.stmt]:
        return (block := self.block(statement))[: block.index(statement)]

    def after(self, statement: ast.stmt) -> list[ast.stmt]:
        return (block := self.block(statement))[block.index(statement) + 1 :]

    def beside(self, node: ast.AST, other: ast.AST) -> ast.stmt:
        """The statement around `node` in the innermost block that holds `other` too."""
        outwards = [self.statement(node), *self.around(self.statement(node), ast.stmt)]
        return next((each for each in outwards if any(syntax.holds(s, other) for s in self.block(each))), outwards[0])

    def label(self, node: ast.expr) -> str:
        """The name that this value is given to."""
        parent = self.parent(node)
        match parent:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value) if value is node:
                return syntax.name_of(target)
            case ast.Tuple(elts=values):
                match self.parent(parent):
                    case ast.Assign(targets=[ast.Tuple(elts=targets)]) if (
                        len(targets) == len(values) and targets is not values
                    ):
                        return syntax.name_of(targets[values.index(node)])
            case ast.keyword(arg="default"):
                options = [
                    each.value for each in getattr(self.parent(parent), "args", ()) if isinstance(each, ast.Constant)
                ]
                long = [each for each in options if str(each).startswith("--")] or options or [""]
                return str(long[0]).lstrip("-").replace("-", "_")
            case ast.keyword(arg=str(name)):
                return name
            case ast.Dict(keys=keys, values=values) if node in values:
                key = keys[values.index(node)]
                return str(key.value) if isinstance(key, ast.Constant) else ""
            case ast.arguments(args=names, defaults=defaults) if node in defaults:
                return [*parent.posonlyargs, *names][defaults.index(node) - len(defaults)].arg
            case ast.arguments(kwonlyargs=names, kw_defaults=given) if node in given:
                return names[given.index(node)].arg
        return ""

    def tensor_of(self, call: ast.Call) -> ast.expr | None:
        """The x of `x.sqrt()`, `torch.sqrt(x)` or `self.softmax(x)`."""
        return syntax.receiver(call) if self.is_method(call) else syntax.argument(call, 0, "input", "x")

    def is_method(self, call: ast.Call) -> bool:
        root = held = syntax.receiver(call)
        while isinstance(root, ast.Attribute):
            root = root.value
        is_module = isinstance(root, ast.Name) and root.id in self.file_of(call).imports
        return held is not None and not is_module and ast.unparse(held) != "self"

    # Text

    def span(self, node: ast.AST) -> tuple[int, int]:
        return self.file_of(node).ranges.get_text_range(node, padded=False)

    def text(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.file_of(node).text[start:end]

    def quoted(self, node: ast.AST) -> str:
        """For a title."""
        text = ast.unparse(node).partition("\n")[0]
        return f"`{text if len(text) <= 50 else text[:49] + '…'}`"

    def spelled(self, name: str, near: ast.AST) -> str:
        """The framework's `name`, such as "nn.functional.softmax", by way of that file's imports."""
        whole = f"{self.say.package}.{name}"
        imports = self.file_of(near).imports.items()
        ways = [alias + whole[len(path) :] for alias, path in imports if f"{whole}.".startswith(f"{path}.")]
        return min(ways, key=len, default=whole)

    def applied(self, candidate: Candidate) -> dict[str, bytes]:
        """The new content of the files that it changes. Nothing if that would be no Python."""
        contents: dict[str, bytes] = {}
        for path in {each.file for each in candidate.replacements}:
            file = self.file(path)
            assert file is not None
            own = sorted((each for each in candidate.replacements if each.file == path), key=lambda r: (r.start, r.end))
            if any(first.end > second.start for first, second in itertools.pairwise(own)):
                return {}
            text = file.text
            for each in reversed(own):
                text = text[: each.start] + each.text + text[each.end :]
            try:
                _parse(text)
            except SyntaxError:
                return {}
            contents |= {path: text.removesuffix(file.lent).encode(file.encoding)} if text != file.text else {}
        return contents


def frames(place: Source | None) -> list[Source]:
    """Innermost first."""
    return [place, *reversed(place.callers)] if place else []


def _last_own_line(statement: ast.stmt) -> int:
    if not hasattr(statement, "body"):
        return statement.end_lineno or 0
    ends = (each.end_lineno or 0 for each in syntax.in_order(statement) if isinstance(each, ast.expr))
    return max(ends, default=statement.lineno)


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about the user's escape sequences
        return ast.parse(text)
