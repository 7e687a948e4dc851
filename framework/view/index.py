"""Everything that can be searched for, each with its box and enough to tell it from its namesakes."""

from __future__ import annotations

from os.path import commonprefix

from framework.ir import words
from framework.view import spelling
from framework.view.cards import Group
from framework.view.details import Data
from framework.view.flows import Flows


def search_index(flows: Flows) -> Data:
    """Every entry begins with its name and its box's id. assets/search.js names the other columns."""
    cards, program = flows.outline.cards, flows.analysis.program
    names = dict.fromkeys(var.name for var in program.list_vars() if var.kind != "other")
    return {
        "variables": [[name, cards.of_name[name][0].id if name in cards.of_name else ""] for name in names],
        "ops": [
            [
                op.type,
                card.id,
                spelling.op_place(op),
                card.parent.id if card.parent else "",
                op.scope,
                next(iter(op.output_names), ""),
                card.op is op and not card.stored and flows.has_grad_op(card),
            ]
            for op, card in cards.of_op.items()
        ],
        "groups": [
            [group.title, group.id, group.parent.id, *_scope_and_span(flows, group)]
            for group in flows.outline.groups.values()
            if group.parent
        ],
        "findings": [
            [each.code, card.id, spelling.clipped(each.message, 120)]
            for each in flows.report.diagnostics
            if (card := flows.blamed(each))
        ],
    }


def _scope_and_span(flows: Flows, group: Group) -> tuple[str, str]:
    ops = [card.op for card in flows.outline.inside(group) if card.op]
    if not ops:
        return "", words.count(group.end - group.start, "variable")
    scope = commonprefix([scope.split("/") for scope in {op.scope for op in ops}])
    return "/".join(scope), f"ops {ops[0].index}–{ops[-1].index}"
