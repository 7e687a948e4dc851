"""What the rest of the script does with a value that an edit would change. A bounded trial may never get there."""

from __future__ import annotations

import ast
import re

from framework.patching import rewriting, syntax
from framework.patching.code import Code, Replacement
from framework.patching.syntax import name_of

LOSS = re.compile("loss|crit|entropy|nll|kl|cost|mse|objective", re.I)
_MODEL = re.compile("model|net|clf|classifier", re.I)
_ORDER_ONLY = ("argmax", "argsort", "indices", "shape", "size", "device", "dtype")
_SAME_NUMBERS = ("data", "detach", "cpu", "numpy", "view", "reshape", "squeeze", "flatten", "float", "clone")


def readers(code: Code, statement: ast.stmt) -> list[ast.expr]:
    """Where the names that the statement binds are read, further down in its function."""
    later = (
        each for each in syntax.statements(code.scope(statement)) if syntax.position(each) > syntax.position(statement)
    )
    names = (node for each in later for node in syntax.in_order(each) if isinstance(node, ast.Name))
    return [each for each in names if each.id in syntax.writes(statement) and isinstance(each.ctx, ast.Load)]


def needs_probabilities(code: Code, scores: ast.expr) -> bool:
    """Whether the model that gives a loss these scores is also called for more than a loss or a choice of class."""
    makers = syntax.feeding(code.statement(scores), code.scope(scores))[-2:-1] if isinstance(scores, ast.Name) else []
    made = (each for root in (scores, *makers) for each in ast.walk(root) if isinstance(each, ast.Call))
    called = {ast.unparse(each.func) for each in made if _is_plain_call(code, each)}
    calls = (each for each in code.everywhere(ast.Call) if _is_plain_call(code, each))
    return any(
        reads_the_numbers(code, each)
        for each in calls
        if ast.unparse(each.func) in called
        or (isinstance(each.func, ast.Name) and _is_model_parameter(code, each.func))
        if getattr(code.scope(each), "name", "") != "forward"
    )


def reads_the_numbers(code: Code, node: ast.expr) -> bool:
    """False if the value goes only into a loss, or if only the order of its numbers counts."""
    parent = code.parent(node)
    user = (
        code.parent(parent)
        if isinstance(parent, ast.Attribute) and name_of(code.parent(parent)) == parent.attr
        else parent
    )
    name = name_of(user)
    if isinstance(user, ast.Assign) and isinstance(user.targets[0], ast.Name):
        return any(reads_the_numbers(code, each) for each in readers(code, user))
    if isinstance(user, ast.Expr) or name in _ORDER_ONLY or LOSS.search(name) or name.startswith("accura"):
        return False
    if name in ("max", "topk"):
        return not _takes_the_indices(code.parent(user))
    return not (name in _SAME_NUMBERS and isinstance(user, ast.expr)) or reads_the_numbers(code, user)


def detach_for_numpy(code: Code, statement: ast.stmt) -> list[Replacement]:
    """Once the statement's result has a gradient, torch refuses to hand it to NumPy as it is."""
    changes = []
    for name in readers(code, statement):
        method = code.parent(name)
        if name_of(method) == "cpu":
            method = code.parent(code.parent(method))
        if isinstance(method, ast.Attribute) and method.attr == "numpy":
            changes += rewriting.call_on(code, name, ".detach()")
    return changes


def _is_plain_call(code: Code, node: ast.Call) -> bool:
    """Of a variable or an attribute, and not of a tensor's method or a library's function."""
    if isinstance(node.func, ast.Name):
        return node.func.id not in code.file_of(node).imports and not LOSS.search(node.func.id)
    return name_of(syntax.receiver(node)) == "self"


def _is_model_parameter(code: Code, name: ast.Name) -> bool:
    function = code.scope(name)
    parameters = [each.arg for each in function.args.args] if isinstance(function, ast.FunctionDef) else []
    return name.id in parameters and bool(_MODEL.search(name.id))


def _takes_the_indices(user: ast.AST) -> bool:
    match user:
        case ast.Attribute(attr="indices") | ast.Subscript(slice=ast.Constant(value=1)):
            return True
        case ast.Assign(targets=[ast.Tuple(elts=[ast.Name(id="_"), _])]):
            return True
    return False
