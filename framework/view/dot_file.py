"""The view as DOT, for people who want to lay it out or edit it themselves."""

from __future__ import annotations

from collections.abc import Sequence

import graphviz

from framework.ops.definition import GradState
from framework.view import words
from framework.view.cards import Group
from framework.view.faces import Face, Faces, Row, Side
from framework.view.viewer import Viewer

_FILLS = {"error": "#fde8e6", "warning": "#fdf1d6", "grad": "#e3edfb", "param": "#e4f3ec", "absent": "white"}
_EDGES = {"flows": {"color": "#2f6fd0"}, "stopped": {"color": "#7a4fc9", "style": "dashed"}}


def dot_file(viewer: Viewer, sides: Sequence[Side]) -> str:
    faces, _ = viewer.placed()
    dot = graphviz.Digraph("program", graph_attr={"fontname": "Helvetica", "labeljust": "l"})
    dot.attr("node", shape="box", fontname="Helvetica", fontsize="11", color="#8b96a5")
    dot.attr("edge", fontname="Helvetica", fontsize="9", color="#8b96a5")
    for side in sides:
        with dot.subgraph(name=f"cluster_{side}", graph_attr={"label": side, "color": "white"}) as graph:
            labels = _add_group(graph, viewer.outline.root, faces, side)
            for edge in faces.scene.edges:
                kind, tail, head = faces.edge_classes(edge)[0], f"{side}_{edge.tail.id}", f"{side}_{edge.head.id}"
                if side == "forward" and kind != "stored" or side == "grad" and kind == "stored":
                    graph.edge(tail, head, labels[tail], **_EDGES.get(kind, {}))
                elif side == "grad" and kind == "flows":
                    graph.edge(head, tail, labels[tail], **_EDGES[kind])
                elif side == "grad":
                    graph.edge(head, tail, style="dotted", arrowhead="none")
    return str(dot.source)


def _add_group(graph: graphviz.Digraph, group: Group, faces: Faces, side: Side) -> dict[str, str]:
    """Returns the label for the edges that leave each node."""
    labels: dict[str, str] = {}
    for item in group.children:
        name = f"{side}_{item.id}"
        if item.stored and side == "forward":
            continue
        if isinstance(item, Group) and item in faces.scene.frames:
            attributes = {"label": _label([item.title]), "color": "#c9d0da", "style": "rounded"}
            with graph.subgraph(name=f"cluster_{name}", graph_attr=attributes) as inner:
                labels |= _add_group(inner, item, faces, side)
        else:
            face = faces.face(item, side)
            fill = next((colour for kind, colour in _FILLS.items() if kind in face.classes), "#f3f5f8")
            style = "rounded,filled" + ",dashed" * ("absent" in face.classes) + ",bold" * bool(face.tag)
            shape = "octagon" if face.state is GradState.MISSING else "box"
            graph.node(name, _label(_lines(face)), style=style, fillcolor=fill, shape=shape)
            labels[name] = _label([face.label])
    return labels


def _lines(face: Face) -> list[str]:
    def named(rows: list[Row]) -> list[str]:
        return [row.text + " [stop_gradient]" * row.stopped for row in rows]

    state = f"[{face.state.value}]" if face.state not in (None, GradState.HAS_GRAD_MAKER) and face.state else ""
    return [*named(face.above), face.title, state, face.note, *named(face.below), face.pill, face.tag]


def _label(lines: list[str]) -> str:
    """Graphviz reads backslashes and HTML entities in a label, and a whole label in <> as HTML."""
    escaped = [words.legible(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line]
    return graphviz.nohtml("\\n".join(escaped))
