"""The view as DOT, for people who want to lay it out or edit it themselves."""

from __future__ import annotations

from collections.abc import Sequence

import graphviz

from framework.ir import GradState
from framework.view import spelling
from framework.view.captions import Caption, Captions, Row, Side
from framework.view.cards import Group
from framework.view.viewer import Viewer

_FILLS = {"error": "#fde8e6", "warning": "#fdf1d6", "grad": "#e3edfb", "param": "#e4f3ec", "absent": "white"}
_EDGES = {"flows": {"color": "#2f6fd0"}, "stopped": {"color": "#7a4fc9", "style": "dashed"}}


def dot_file(viewer: Viewer, sides: Sequence[Side]) -> str:
    captions, _ = viewer.placed()
    dot = graphviz.Digraph("program", graph_attr={"fontname": "Helvetica", "labeljust": "l"})
    dot.attr("node", shape="box", fontname="Helvetica", fontsize="11", color="#8b96a5")
    dot.attr("edge", fontname="Helvetica", fontsize="9", color="#8b96a5")
    for side in sides:
        with dot.subgraph(name=f"cluster_{side}", graph_attr={"label": side, "color": "white"}) as graph:
            labels = _add_group(graph, viewer.outline.root, captions, side)
            for edge in captions.scene.edges:
                kind, tail, head = captions.edge_classes(edge)[0], f"{side}_{edge.tail.id}", f"{side}_{edge.head.id}"
                if side == "forward" and kind != "stored" or side == "grad" and kind == "stored":
                    graph.edge(tail, head, labels[tail], **_EDGES.get(kind, {}))
                elif side == "grad" and kind == "flows":
                    graph.edge(head, tail, labels[tail], **_EDGES[kind])
                elif side == "grad":
                    graph.edge(head, tail, style="dotted", arrowhead="none")
    return str(dot.source)


def _add_group(graph: graphviz.Digraph, group: Group, captions: Captions, side: Side) -> dict[str, str]:
    """Returns the label for the edges that leave each node."""
    labels: dict[str, str] = {}
    for item in group.children:
        name = f"{side}_{item.id}"
        if item.stored and side == "forward":
            continue
        if isinstance(item, Group) and item in captions.scene.frames:
            attributes = {"label": _label([item.title]), "color": "#c9d0da", "style": "rounded"}
            with graph.subgraph(name=f"cluster_{name}", graph_attr=attributes) as inner:
                labels |= _add_group(inner, item, captions, side)
        else:
            caption = captions.caption(item, side)
            fill = next((colour for kind, colour in _FILLS.items() if kind in caption.classes), "#f3f5f8")
            style = "rounded,filled" + ",dashed" * ("absent" in caption.classes) + ",bold" * bool(caption.tag)
            shape = "octagon" if caption.state is GradState.MISSING else "box"
            graph.node(name, _label(_lines(caption)), style=style, fillcolor=fill, shape=shape)
            labels[name] = _label([caption.label])
    return labels


def _lines(caption: Caption) -> list[str]:
    def named(rows: list[Row]) -> list[str]:
        return [row.text + " [stop_gradient]" * row.stopped for row in rows]

    state = (
        f"[{caption.state.value}]" if caption.state not in (None, GradState.HAS_GRAD_MAKER) and caption.state else ""
    )
    return [*named(caption.above), caption.title, state, caption.note, *named(caption.below), caption.pill, caption.tag]


def _label(lines: list[str]) -> str:
    """Graphviz reads backslashes and HTML entities in a label, and a whole label in <> as HTML."""
    escaped = [spelling.legible(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line]
    return graphviz.nohtml("\\n".join(escaped))
