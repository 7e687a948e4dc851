"""Visitors' open programs, without Streamlit. The app imports the public API, these names, and no others."""

from framework.diagnostics.diagnostic import Fix
from framework.diagnostics.paths import Why
from framework.diagnostics.rule import find_rule
from framework.diagnostics.text import printable, summary
from framework.diagnostics.what_ifs import what_if_notes
from framework.formats import spec
from framework.ir import words
from framework.ir.words import number_text
from framework.ops.table import find_ops
from framework.patching.patch import Patch
from framework.runtime.places import usable_devices
from framework.teaching.derivations import BackwardStep, Derivation, tensor_text
from framework.teaching.kept_tensors import Kept
from framework.teaching.lessons import lessons
from framework.timeline.series import MEASURES
from framework.timeline.timeline import Timeline
from framework.view import assets
from framework.view.conversation import Conversation
from framework.workbench import editing, links, watched
from framework.workbench.bench import Workbench
from framework.workbench.desk import Desk
from framework.workbench.editing import edit, open_text
from framework.workbench.given_values import add_values, holds_only_values, use_random
from framework.workbench.runs import check_gradient, train
from framework.workbench.settings import MOST_STEPS, read_thresholds
from framework.workbench.state import PATCHED
from framework.workbench.visitors import Visitors, new_secret

__all__ = [
    "MEASURES", "MOST_STEPS", "PATCHED",
    "BackwardStep", "Conversation", "Derivation", "Desk", "Fix", "Kept", "Patch", "Timeline", "Visitors", "Why",
    "Workbench",
    "add_values", "assets", "check_gradient", "edit", "editing", "find_ops", "find_rule", "holds_only_values",
    "lessons", "links", "new_secret", "number_text", "open_text", "printable", "read_thresholds", "spec", "summary",
    "tensor_text", "train", "usable_devices", "use_random", "watched", "what_if_notes",
    "words",
]  # fmt: skip
