"""From a text to its program, or to the first line that is wrong."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings

from framework.formats.kinds import SCRIPT_MARKS, Kind
from framework.formats.text.draft import Draft, drafting
from framework.formats.text.errors import BeyondSubset, TextError
from framework.formats.text.statements import StatementReader
from framework.ir import Program
from framework.ir.capture import Skipped
from framework.ir.program import program_guard

_CALL = re.compile(
    r"^[ \t]*[^\W\d]\w*+[\w, ]{0,100}+[ \t]*=[ \t(\[]*"
    r"(data|parameter|range|arange|full|tensor|randn|rand|zeros|ones|Parameter|Linear)[ \t]*\(",
    re.MULTILINE,
)
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.MULTILINE)  # around a program pasted from a chat or an issue
_ONLY_IN_SCRIPTS = re.compile(r"^[ \t]*(?:(?:def|class|if|while) |try:|[!%]\w)|\.optim", re.MULTILINE)


def looks_like_text_program(text: str) -> bool:
    """For a text with imports, only reading it can tell."""
    text = _cleaned(text)
    return bool(_CALL.search(text)) and not SCRIPT_MARKS.search(text)


def read_text(text: str, file_name: str) -> Program:
    text = _cleaned(text)
    # Who brought a script is also told what to do with one.
    advice = Kind.SCRIPT.value if SCRIPT_MARKS.search(text) else ""
    is_script = bool(_ONLY_IN_SCRIPTS.search(text))
    tree = _parsed(text, advice if is_script or file_name.endswith(".py") else "")
    program = Program()
    program.sources[file_name] = text
    with program_guard(program), drafting(Draft(program, _main_library(tree))) as draft:
        reader = StatementReader(draft, file_name, text.split("\n"))
        try:
            reader.read_all(tree.body)
        except TextError as error:
            if is_script or (isinstance(error.__cause__, BeyondSubset) and "Did you mean" not in error.message):
                raise TextError(error.line, f"{error.message.partition(': ')[2]} {advice}") from None
            raise error from None
        program.loss = reader.loss_name()
        program.flag_statements = {var.name: said for var, said in reader.flag_statements.items()}
        draft.drop_spent()
        if reader.nameless_leaves:
            program.optimized = {var.name for var in program.all_parameters() if var not in reader.nameless_leaves}
        if draft.libraries and all(
            each.stop_gradient and not each.is_parameter for each in program.list_vars() if each.source
        ):
            draft.note(
                "no weights", "Nothing requires a gradient. Pass requires_grad=True, or set w.stop_gradient = False."
            )
            program.unchecked.append(Skipped("gradients", "nothing requires one"))
    if not program.global_block().ops:
        last = len(text.rstrip().split("\n"))
        raise TextError(last, f"The program has no op. Add one, such as loss = mean(x). {advice}")
    return program


def _cleaned(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\xa0", " ").rstrip("\x1a")
    return textwrap.dedent(_FENCE.sub("", text))


def _parsed(text: str, advice: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        problem = f"{error.msg.rstrip('?.')}. The text form has Python's syntax. {advice}"
        raise TextError(error.lineno or 1, problem) from None
    except (ValueError, RecursionError, MemoryError):
        raise TextError(1, "The text is nested too deeply, or holds characters that are not text.") from None


def _main_library(tree: ast.Module) -> str | None:
    """Whose `F`, `nn` and methods are meant where nothing else says so. None for a text that names no library."""
    named = set()
    for node in ast.walk(tree):
        match node:
            case ast.alias(str(path)) | ast.ImportFrom(str(path)) | ast.Attribute(ast.Name(path)):
                named.add(path.partition(".")[0])
    if named.isdisjoint(("torch", "F", "nn", "paddle", "np", "numpy", "math")):
        return None
    if "paddle" in named and "torch" not in named:
        return "paddle"
    return "numpy" if named & {"np", "numpy"} and not named & {"torch", "F", "nn"} else "torch"
