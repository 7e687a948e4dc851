"""Place a scene's boxes with Graphviz. It is given sizes and ids only, never a name from the program."""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from framework.view.cards import Group, Item
from framework.view.scene import Edge, Scene

Point = tuple[float, float]
Size = tuple[float, float]
GAP = 34  # between rows: room for an arrow and a shape
ABOVE_FRAME = 18  # Graphviz puts a cluster right under the box before it, over that box's label
MOST_CURVES = 350  # routing curves around boxes is what takes Graphviz long
MOST_AT_A_BOX = 64  # and longest where many run side by side, as from one input to every head
_GRAPHVIZ = threading.Lock()  # the library keeps global state, and each visitor has a thread


@dataclass(frozen=True, slots=True)
class Rect:
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Layout:
    """y grows downward. A curve is the control points of cubic Béziers, from tail to head."""

    rects: dict[Item, Rect]
    curves: dict[Edge, list[Point]]


def lay_out(scene: Scene, sizes: Mapping[Item, Size]) -> Layout:
    """`sizes` has each box's size, and that of each frame's heading."""
    import pygraphviz

    routed = _routed(scene.edges)
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(string=_dot(scene, sizes, routed))
        placed = json.loads(graph.draw(format="json0", prog="dot"))
        graph.close()
    top = float(placed["bb"].split(",")[3])
    objects = {each["name"]: each for each in placed.get("objects", [])}
    rects: dict[Item, Rect] = {}
    for box in scene.boxes:
        (x, y), (width, height) = _point(objects[box.id]["pos"], top), sizes[box]
        rects[box] = Rect(x - width / 2, y - height / 2, width, height)
    for frame in scene.frames:
        left, low, right, high = map(float, objects[f"cluster_{frame.id}"]["bb"].split(","))
        rects[frame] = Rect(left, top - high + ABOVE_FRAME, right - left, high - low - ABOVE_FRAME)
    curves = {edge: _direct(rects[edge.tail], rects[edge.head]) for edge in scene.edges}
    for each in placed.get("edges", []):
        if each.get("id") and "pos" in each:
            edge, points = routed[int(each["id"])], [_point(text, top) for text in each["pos"].split()]
            curves[edge] = points[::-1] if edge.loops_back else points
    return Layout(rects, curves)


def _routed(edges: list[Edge]) -> list[Edge]:
    """The shortest. The others are drawn straight, after the boxes are placed."""
    routed, ends = [], Counter[Item]()
    for edge in sorted(edges, key=lambda edge: abs(edge.head.start - edge.tail.start)):
        ends.update((edge.tail, edge.head))
        routed += [edge] * (max(ends[edge.tail], ends[edge.head]) <= MOST_AT_A_BOX)
    return routed[:MOST_CURVES]


def _dot(scene: Scene, sizes: Mapping[Item, Size], edges: list[Edge]) -> str:
    lines = [
        f"digraph {{ graph [ranksep={GAP / 72:.3f}, nodesep=0.36, nslimit=20, mclimit=0.6, labeljust=l]",
        'node [shape=box, fixedsize=true, label=""] edge [dir=none]',
    ]
    frames = set(scene.frames)

    def add(group: Group) -> None:
        for item in group.children:
            width, height = sizes[item]
            if isinstance(item, Group) and item in frames:
                height += ABOVE_FRAME
                heading = f'<table border="0"><tr><td width="{width:.0f}" height="{height:.0f}"></td></tr></table>'
                lines.append(f"subgraph cluster_{item.id} {{ margin=12; label=<{heading}>")
                add(item)
                lines.append("}")
            else:
                lines.append(f"{item.id} [width={width / 72:.3f}, height={height / 72:.3f}]")

    add(scene.outline.root)
    for number, edge in enumerate(edges):
        if edge.loops_back:  # laid out forward, so that Graphviz never has a cycle to break
            lines.append(f"{edge.head.id} -> {edge.tail.id} [id={number}, tailport=e, headport=e]")
        else:
            spine = isinstance(edge.tail, Group) or edge.tail.op is not None
            lines.append(f"{edge.tail.id} -> {edge.head.id} [id={number}, tailport=s, weight={4 if spine else 1}]")
    lines += [
        f"{above.id} -> {below.id} [style=invis, minlen={1 + (below.stored > above.stored)}]"
        for above, below in _stacked(scene, edges)
    ]
    return "\n".join([*lines, "}"])


def _stacked(scene: Scene, edges: list[Edge]) -> list[tuple[Item, Item]]:
    """Pairs to put one under the other: the stored passes under the loss, and boxes that no edge holds."""
    heads, tails = {edge.head for edge in edges}, {edge.tail for edge in edges}
    forward, stored = ([box for box in scene.boxes if box.stored == wanted] for wanted in (False, True))
    last = [box for box in forward if box in heads][-1:] or forward[-1:]
    pairs = [(above, box) for above in last for box in stored if box not in heads]
    for boxes in (forward, stored):
        loose = [box for box in boxes if box not in heads and box not in tails]
        pairs += zip(loose, loose[2:], strict=False)
    return pairs


def _direct(tail: Rect, head: Rect) -> list[Point]:
    start, end = (tail.x + tail.width / 2, tail.y + tail.height), (head.x + head.width / 2, head.y)
    return [start, (start[0], start[1] + GAP), (end[0], end[1] - GAP), end]


def _point(text: str, top: float) -> Point:
    x, y = text.split(",")[-2:]
    return float(x), top - float(y)
