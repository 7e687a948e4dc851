"""The view as DOT, for people who want to lay it out or edit it themselves."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import graphviz

from framework.ir import GradState
from framework.view import assets, legend, spelling
from framework.view.captions import SIDE_TITLES, Caption, Captions, Row, Side
from framework.view.cards import Group
from framework.view.headline import headline
from framework.view.scene import Edge
from framework.view.viewer import Viewer

# The first class that a box has gives its colour, from colours.css. Words or an edge's style say the same.
_FILLS = {
    "error": "--error-soft",
    "warning": "--warning-soft",
    "starved": "--starved-soft",
    "grad": "--flow-soft",
    "param": "--weight-soft",
}
_BORDERS = {"error": "--error", "warning": "--warning", "starved": "--starved", "lit": "--lit", "grad": "--flow"}
_EDGES = {"flows": ("--flow", "bold"), "stopped": ("--stop", "dashed")}
_EDGE_WORDS = {"edge-flows": "bold edge", "edge-idle": "thin edge", "edge-stopped": "dashed edge", "lit": "double edge"}


def dot_file(viewer: Viewer, sides: Sequence[Side]) -> str:
    captions, _ = viewer.placed()
    lines, used = [line for _, line in headline(viewer, 90)], legend.marks_in_use(captions, sides)
    lines += [f"{look}: {legend.ENTRIES[name][1]}" for name, look in _EDGE_WORDS.items() if name in used]
    dot = graphviz.Digraph("program")
    dot.attr(label=_label([*lines, " ", " "], "\\l"), labelloc="t", labeljust="l", fontname="Helvetica", fontsize="12")
    dot.attr("node", shape="box", fontname="Helvetica", fontsize="11")
    dot.attr("edge", fontname="Helvetica", fontsize="9")
    for side in sides:
        with dot.subgraph(name=f"cluster_{side}", graph_attr={"label": SIDE_TITLES[side], "color": "white"}) as graph:
            _add_group(graph, viewer.outline.root, captions, side)
            for edge in captions.edges(side):
                _add_edge(graph, edge, captions, side)
            boxes = captions.boxes(side)
            last = [box for box in boxes if not box.stored and not captions.scene.leaving[box]][-1:]
            heads = {edge.head for edge in captions.scene.edges}
            for above, below in product(last, (box for box in boxes if box.stored and box not in heads)):
                graph.edge(f"{side}_{above.id}", f"{side}_{below.id}", style="invis")
    return str(dot.source)


def _add_edge(graph: graphviz.Digraph, edge: Edge, captions: Captions, side: Side) -> None:
    """Both sides run from the inputs down to the loss, as on the canvas. On the grad side only the arrows turn."""
    classes, theme = captions.edge_classes(edge), assets.light_theme()
    colour, style = _EDGES.get(classes[0], ("--line", "solid"))
    upward = side == "grad" and not edge.head.stored
    attributes = {"color": theme[colour], "style": style}
    if upward:
        attributes["dir"] = "back" if "flows" in classes else "none"
    if "lit" in classes:
        attributes["color"] += f":{theme['--lit']}"
    if edge.loops_back:
        attributes["constraint"] = "false"
    label = captions.label(dict.fromkeys(value for value, _, _ in edge.reads), "grad" if upward else "forward")
    graph.edge(f"{side}_{edge.tail.id}", f"{side}_{edge.head.id}", _label([label and f" {label}"]), **attributes)


def _add_group(graph: graphviz.Digraph, group: Group, captions: Captions, side: Side) -> None:
    theme = assets.light_theme()
    for item in group.children:
        name = f"{side}_{item.id}"
        if item.stored and side == "forward":
            continue
        if isinstance(item, Group) and item in captions.scene.frames:
            style = "rounded,dashed" if item.owner else "rounded"
            attributes = {"label": _label([item.title]), "color": theme["--line"], "style": style}
            with graph.subgraph(name=f"cluster_{name}", graph_attr=attributes) as inner:
                _add_group(inner, item, captions, side)
        else:
            caption = captions.caption(item, side)
            classes = {*caption.classes, *(name for row in caption.above for name in row.classes if name == "starved")}
            fill = next((colour for kind, colour in _FILLS.items() if kind in classes), "--card")
            border = next((colour for kind, colour in _BORDERS.items() if kind in classes), "--line")
            style = "rounded,filled" + (",bold" if caption.tag else ",dotted" * ("absent" in classes))
            lines = [*_lines(caption), "" if captions.scene.leaving[item] else caption.label]
            graph.node(name, _label(lines), style=style, fillcolor=theme[fill], color=theme[border])


def _lines(caption: Caption) -> list[str]:
    def marked(name: str, classes: list[str]) -> list[str]:
        return [f"[{legend.ENTRIES[name][1]}]"] * (name in classes)

    def named(row: Row) -> list[str]:
        gauge = str(row.gauge or "")
        return [row.text + " [stop_gradient]" * row.stopped, *marked("starved", row.classes), gauge]

    classes = caption.classes
    states = [
        f"[{state.value}]"
        for state in caption.states
        if state is not GradState.HAS_GRAD_MAKER and "unmet" not in classes
    ]
    return [
        *(line for row in caption.above for line in named(row)),
        caption.title,
        *states,
        *marked("unmet", classes),
        caption.note,
        *(marked("starved", classes) if "group" in classes else ()),
        str(caption.gauge or ""),
        *(line for row in caption.below for line in named(row)),
        caption.pill,
        *marked("current", classes),
        *(f"{severity}: {caption.tag}" for severity in ("error", "warning", "note") if severity in classes),
    ]


def _label(lines: list[str], between: str = "\\n") -> str:
    """Graphviz reads backslashes and HTML entities in a label, and a whole label in <> as HTML."""
    escaped = [spelling.legible(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line]
    return graphviz.nohtml(between.join(escaped))
