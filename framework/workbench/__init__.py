"""One visitor's open program, without Streamlit. The app imports the public API, these names, and no others."""

from framework.diagnostics.diagnostic import Fix
from framework.diagnostics.paths import Why
from framework.diagnostics.rule import find_rule
from framework.diagnostics.text import printable, summary
from framework.formats import spec
from framework.ir import words
from framework.ops.table import find_ops
from framework.runtime.places import usable_devices
from framework.teaching.derivations import BackwardStep, Derivation, number_text, tensor_text
from framework.teaching.kept_tensors import Kept
from framework.teaching.lessons import lessons
from framework.view import assets
from framework.view.conversation import Conversation
from framework.workbench.bench import Workbench
from framework.workbench.editing import edit, open_text
from framework.workbench.given_values import add_values, holds_only_values, use_random
from framework.workbench.runs import check_gradient, train

__all__ = [
    "BackwardStep", "Conversation", "Derivation", "Fix", "Kept", "Why", "Workbench", "add_values", "assets",
    "check_gradient", "edit", "find_ops", "find_rule", "holds_only_values", "lessons", "number_text", "open_text",
    "printable", "spec", "summary", "tensor_text", "train", "usable_devices", "use_random", "words",
]  # fmt: skip
