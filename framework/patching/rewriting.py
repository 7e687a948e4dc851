"""Replacements that leave all other text as it is, and write new lines in the file's own style."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from framework.patching import syntax
from framework.patching.code import Code, Replacement

_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*(#[^\r\n]*)?(\r?\n)")
_SEMICOLON = re.compile(r"[ \t]*;[ \t]*")
_COMMA = re.compile(r"[ \t]*,[ \t]*")

Line = str | ast.stmt  # new text, or a statement to copy with its comment


def replace(code: Code, node: ast.AST, text: str) -> list[Replacement]:
    return _at(code, node, *code.span(node), text)


def wrap(code: Code, node: ast.AST, before: str, after: str) -> list[Replacement]:
    start, end = code.span(node)
    return _at(code, node, start, start, before) + _at(code, node, end, end, after)


def call_on(code: Code, node: ast.AST, method: str) -> list[Replacement]:
    """`method` is such as ".detach()"."""
    return wrap(code, node, "", method) if syntax.is_atom(node) else wrap(code, node, "(", f"){method}")


def add_to(code: Code, node: ast.AST, term: str) -> list[Replacement]:
    """`term` is such as "+ 1e-12"."""
    weaker = (ast.Add, ast.Sub) if term[0] in "+-" else ()
    binds = syntax.is_atom(node) or (isinstance(node, ast.BinOp) and isinstance(node.op, (*weaker, ast.Mult, ast.Div)))
    before, after = ("", f" {term}") if binds else ("(", f") {term}")
    is_free = _stands_alone(code, node) or _is_bracketed(code, node)
    return wrap(code, node, before, after) if is_free else wrap(code, node, f"({before}", f"{after})")


def rename(code: Code, call: ast.Call, name: str) -> list[Replacement]:
    end = code.span(call.func)[1]
    return _at(code, call, end - len(syntax.name_of(call)), end, name)


def unwrap(code: Code, outer: ast.AST, inner: ast.AST) -> list[Replacement]:
    """Leave the x of `f(x)`, `x.f()` or `x.f`."""
    (start, end), (first, last), text = code.span(outer), code.span(inner), code.file_of(outer).text
    if syntax.receiver(outer) is inner:
        dot = text.rindex(".", last, code.span(outer.func if isinstance(outer, ast.Call) else outer)[1])
        gap, line = text[last:dot], text.rfind("\n", 0, dot) + 1
        if "#" not in gap:
            return _at(code, outer, last + len(gap.rstrip()), end, "")
        rest = _REST_OF_LINE.match(text, end)
        is_alone = rest and not rest[1] and not text[line:dot].strip()
        return _at(code, outer, line, rest.end(), "") if rest and is_alone else _at(code, outer, dot, end, "")
    has_comment, has_comma = "#" in text[start:first] + text[last:end], "," in text[last:end].partition("#")[0]
    if has_comment and not has_comma and isinstance(outer, ast.Call):
        return replace(code, outer.func, "")  # its brackets hold the lines together
    is_safe = "\n" not in text[first:last] and (syntax.is_atom(inner) or _stands_alone(code, outer))
    return _at(code, outer, start, first, "(" * (not is_safe)) + _at(code, outer, last, end, ")" * (not is_safe))


def replace_call(code: Code, call: ast.AST, kept: ast.AST, function: str) -> list[Replacement]:
    """Call another function, with one of the arguments."""
    (start, end), (first, last) = code.span(call), code.span(kept)
    return _at(code, call, start, first, f"{function}(") + _at(code, call, last, end, ")")


def spell_out(code: Code, statement: ast.AugAssign) -> list[Replacement]:
    """`x += y` as `x = x + y`."""
    text, value = code.file_of(statement).text, statement.value
    end = code.span(statement.target)[1]
    equals = text.index("=", end)
    sign = text[end:equals].strip()
    binds = syntax.is_atom(value) or isinstance(value, ast.Constant) or _is_bracketed(code, value)
    binds |= sign in "+-" and isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult | ast.Div | ast.MatMult)
    spelled = _at(code, statement, end, equals + 1, f" = {code.text(statement.target)} {sign}")
    return spelled + ([] if binds else wrap(code, value, "(", ")"))


def drop_line(code: Code, node: ast.AST) -> list[Replacement]:
    (start, end), text = code.span(node), code.file_of(node).text
    return _at(code, node, text.rfind("\n", 0, start) + 1, text.index("\n", end) + 1, "")


def set_keyword(code: Code, call: ast.Call, keyword: str, text: str) -> list[Replacement]:
    if given := syntax.argument(call, None, keyword):
        return replace(code, given, text)
    end, source = code.span(call)[1] - 1, code.file_of(call).text
    parts: list[ast.AST] = [*call.args, *call.keywords]
    last = max((code.span(each)[1] for each in parts), default=end)
    at = last if ")" not in source[last:end] else end
    return _at(code, call, at, at, ", " * bool(parts) + f"{keyword}={text}")


def drop_item(code: Code, item: ast.AST, items: Sequence[ast.AST]) -> list[Replacement]:
    """One of several between commas."""
    (start, end), text = code.span(item), code.file_of(item).text
    comma, line = _COMMA.match(text, end), text.rfind("\n", 0, start) + 1
    rest = _REST_OF_LINE.match(text, comma.end() if comma else end)
    if rest and not text[line:start].strip():
        return _at(code, item, line, rest.end(), "")
    if item is items[-1] and items[1:] and "#" not in text[code.span(items[-2])[1] : start]:
        return _at(code, item, text.rindex(",", 0, start), end, "")
    return _at(code, item, start, comma.end() if comma else end, "")


def insert_before(code: Code, anchor: ast.stmt, *lines: Line) -> list[Replacement]:
    if (own := _own_lines(code, anchor)) is None:
        return wrap(code, anchor, "".join(f"{_inline(code, each)}; " for each in lines), "")
    above = re.search(r"(^[ \t]*#.*\n)+\Z", code.file_of(anchor).text[max(own[0] - 2000, 0) : own[0]], re.M)
    at = own[0] - len(above[0]) if above and code.before(anchor) else own[0]  # a comment stays with its statement
    return _at(code, anchor, at, at, _laid_out(code, lines, anchor))


def insert_after(code: Code, anchor: ast.stmt, *lines: Line) -> list[Replacement]:
    if (own := _own_lines(code, anchor)) is None:
        return wrap(code, anchor, "", "".join(f"; {_inline(code, each)}" for each in lines))
    return _at(code, anchor, own[1], own[1], _laid_out(code, lines, anchor))


def remove(code: Code, *statements: ast.stmt) -> list[Replacement]:
    """A loop or a condition that held nothing else goes too."""
    replacements = []
    for each in statements:
        block, parent, (start, end) = code.block(each), code.parent(each), code.span(each)
        text = code.file_of(each).text
        if {*block} <= {*statements} and isinstance(parent, ast.For | ast.If | ast.With) and _can_go(code, parent):
            replacements += remove(code, parent) if each is block[0] else []
        elif {*block} <= {*statements} and each is block[0]:
            replacements += replace(code, each, "pass")
        elif own := _own_lines(code, each):
            replacements += _at(code, each, *own, "")
        elif not _REST_OF_LINE.match(text, end) and (semicolon := _SEMICOLON.match(text, end)):
            replacements += _at(code, each, start, semicolon.end(), "")
        else:
            replacements += _at(code, each, code.span(code.before(each)[-1])[1], end, "")
    return replacements


def take_out(code: Code, holder: ast.With, leaving: Sequence[ast.stmt]) -> list[Replacement]:
    """Move statements out of a `with` block. The others stay in order, under copies of its first line."""
    text, start, body = code.file_of(holder).text, code.span(holder)[0], holder.body
    if _own_lines(code, body[0]) is None and body[0].lineno == holder.lineno:
        return _at(code, holder, start, code.span(body[0])[0], "") if len(leaving) == len(body) else []
    colon = text.index(":", code.span(holder.items[-1].optional_vars or holder.items[-1].context_expr)[1]) + 1
    rest, line = _REST_OF_LINE.match(text, colon), text.rfind("\n", 0, start) + 1
    if rest is None:
        return []
    header, at, is_inside, parts = text[line : rest.end()], rest.end(), False, []
    if rest[1] and len(leaving) == len(body):
        parts.append(f"{text[line:start]}{rest[1]}{rest[2]}")
    for each in body:
        if end_of_line := _REST_OF_LINE.match(text, code.span(each)[1]):
            if each in leaving:
                parts.append(_shifted(code, each, at, end_of_line.end(), _indent(code, holder)))
            else:
                parts.append(header * (not is_inside) + text[at : end_of_line.end()])
            at, is_inside = end_of_line.end(), each not in leaving
    return _at(code, holder, line, at, "".join(parts))


def _at(code: Code, near: ast.AST, start: int, end: int, text: str) -> list[Replacement]:
    return [Replacement(code.file_of(near).path, start, end, text)] if text or start < end else []


def _can_go(code: Code, holder: ast.For | ast.If | ast.With) -> bool:
    return not getattr(holder, "orelse", None) and not code.text(holder).startswith("elif")


def _stands_alone(code: Code, node: ast.AST) -> bool:
    """Whether no operator is applied to it."""
    return isinstance(
        code.parent(node), ast.stmt | ast.keyword | ast.Call | ast.List | ast.Tuple | ast.Dict | ast.Lambda
    )


def _is_bracketed(code: Code, node: ast.AST) -> bool:
    (start, end), text = code.span(node), code.file_of(node).text
    return text[:start].rstrip().endswith("(") and text[end:].lstrip().startswith(")")


def _own_lines(code: Code, statement: ast.stmt) -> tuple[int, int] | None:
    """Its whole lines, unless it shares them with another statement."""
    (start, end), text = code.span(statement), code.file_of(statement).text
    line, rest = text.rfind("\n", 0, start) + 1, _REST_OF_LINE.match(text, end)
    return (line, rest.end()) if rest and not text[line:start].strip() else None


def _indent(code: Code, statement: ast.stmt) -> str:
    text, start = code.file_of(statement).text, code.span(statement)[0]
    line = text[text.rfind("\n", 0, start) + 1 : start]
    return line[: len(line) - len(line.lstrip())]


def _inline(code: Code, line: Line) -> str:
    return line if isinstance(line, str) else code.text(line)


def _laid_out(code: Code, lines: Sequence[Line], anchor: ast.stmt) -> str:
    indent, newline, parts = _indent(code, anchor), code.file_of(anchor).newline, []
    for each in lines:
        if isinstance(each, ast.stmt) and (own := _own_lines(code, each)):
            parts.append(_shifted(code, each, *own, indent).rstrip("\r\n"))
        else:
            parts.append(indent + _inline(code, each))
    return "".join(part + newline for part in parts)


def _shifted(code: Code, statement: ast.stmt, start: int, end: int, indent: str) -> str:
    """The lines in this range at another indentation, but for those inside a string."""
    strings = [code.span(each) for each in ast.walk(statement) if _is_string(code, each)]

    def shift(match: re.Match[str]) -> str:
        return match[0] if any(first < start + match.start() < last for first, last in strings) else indent

    pattern = rf"^{_indent(code, statement)}(?=[ \t]*[^\s])"
    return re.sub(pattern, shift, code.file_of(statement).text[start:end], flags=re.M)


def _is_string(code: Code, node: ast.AST) -> bool:
    is_text = isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    )
    return is_text and next(code.around(node, ast.JoinedStr), None) is None
