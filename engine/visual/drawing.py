"""draw: the graph as boxes that hold data and gradients, joined by local derivatives."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from engine.value import Value
from engine.visual.folding import Arrow, Diagram, diagrams, room
from engine.visual.graph import Graph, kind
from engine.visual.groups import Group
from engine.visual.nonfinite import origin
from engine.visual.picture import Picture
from engine.visual.text import counted, figure, in_dot

MOST_NODES = 60
WIDEST = 1150  # points. In a column of 900 px, the smallest text then has over 9 px.
TALLEST, TALLEST_FOLD = 4000, 2000
MOST_ADVISED = 500
FONT = "Helvetica,Arial,sans-serif"
INK, MUTED, LINE = "#1f2328", "#59636e", "#8c959f"
# (ink, fill). Blue and orange stay apart under each common kind of colour blindness.
POSITIVE, NEGATIVE = ("#0063a3", "#dcecf9"), ("#b34700", "#fde5cf")
ZERO, UNKNOWN, BROKEN = (MUTED, "#eceef0"), (MUTED, "#ffffff"), ("#000000", "#ffe83d")
ORIGIN = "#c4001a"
_SHAPES = {
    "result": {"style": "filled,rounded"},
    "input": {},
    "parameter": {"peripheries": "2"},
    "constant": {"style": "filled,dashed", "margin": "0.1,0.04"},
}

Gradient = Callable[[Value], float | None]
Slopes = Callable[[Value], dict[int, float | None]]


def draw(
    y: Value, *, max_nodes: int | None = None, constants: bool = True, direction: str | None = None
) -> Picture:
    """Draw the graph behind `y`, turned and folded until it can be read on a page.

    With `max_nodes` or `direction` it is folded only to that many boxes, by default 60.
    `direction` is the way of the forward pass: "LR" for left to right, or "TB", "RL" or "BT".
    `constants=False` leaves out the boxes of plain numbers.
    """
    if max_nodes is not None and (not isinstance(max_nodes, int) or max_nodes < 1):
        raise ValueError(f"max_nodes must be a whole number from 1 up, not {max_nodes!r}")
    graph = Graph(y, "draw", constants=constants)
    marks = origin(graph, graph.grad)
    for diagram in diagrams(graph, max_nodes or MOST_NODES):
        ways = ("LR", "TB") if direction is None else (direction,)
        tried = []
        for way in ways:
            tried.append(drawing := picture(graph, diagram, graph.grad, way, marks))
            width, height = drawing.size()
            if width <= WIDEST and height <= (TALLEST_FOLD if diagram.folded_by else TALLEST):
                return drawing
        if max_nodes or direction:
            break
    return min(tried, key=Picture.size)


def colours(x: float | None) -> tuple[str, str]:
    """Return the ink and the fill for a number's sign."""
    if x is None or not math.isfinite(x):
        return UNKNOWN if x is None else BROKEN
    return POSITIVE if x > 0 else NEGATIVE if x < 0 else ZERO


def picture(
    graph: Graph, diagram: Diagram, grad: Gradient, direction: str, marks: dict[Value, str]
) -> Picture:
    """Draw a diagram, with `marks` on some nodes. The ids are `box{k}` and `arrow{k}`."""
    if direction not in ("LR", "TB", "RL", "BT"):
        raise ValueError(f'direction must be "LR", "TB", "RL" or "BT", not {direction!r}')
    font = {"fontname": FONT, "fontcolor": INK, "color": LINE}
    gap = "0.6" if diagram.folded_by == "neuron" else "0.25"  # room for all-to-all arrows
    drawing = Picture(
        "gradwalk",
        format="svg",
        graph_attr={"rankdir": direction, "bgcolor": "white", "pad": "0.2", "ranksep": gap},
        node_attr={"shape": "box", "style": "filled", "margin": "0.08,0.05", "width": "0"} | font,
        edge_attr={"arrowsize": "0.7", "fontsize": "12", "penwidth": "1.3", "weight": "8"} | font,
    )
    # Once the root has a gradient, a node that has none was left out and is not still waiting.
    absent = "not yet" if grad(graph.root) is None else "none"
    ids = {box: f"box{k}" for k, box in enumerate(diagram.boxes)}
    marked = {diagram.box_of[node]: text for node, text in marks.items()}
    for box, name in ids.items():
        mark = marked.get(box, "")
        if isinstance(box, Group):
            looks = _group(graph, box, diagram.outputs[box], grad, absent, mark)
        else:
            looks = _node(graph, box, grad(box), absent, mark)
        border = {"color": ORIGIN, "penwidth": "5"} if mark else {}
        drawing.node(name, id=name, height="0", **looks | border)
    slopes = cache(graph.slopes)
    for k, arrow in enumerate(diagram.arrows):
        looks = _arrow(graph, arrow, slopes)
        drawing.edge(ids[arrow.source], ids[arrow.target], id=f"arrow{k}", **looks)
    caption = _caption(graph, diagram, slopes)
    drawing.attr(label=caption, fontname=FONT, fontsize="12", fontcolor=MUTED)
    return drawing


def _text(text: str, colour: str = INK, size: int = 14, bold: bool = False) -> str:
    inner = f"<b>{in_dot(text)} </b>" if bold else f"{in_dot(text)} "
    return f'<font color="{colour}" point-size="{size}">{inner}</font>'


def _card(title: str, detail: str, rows: Sequence[tuple[str, str, str]], mark: str) -> str:
    """Lay out a title over rows of (heading, text, ink). The stepper rewrites the last two rows."""
    lines = [_text(title, size=15, bold=True), *([_text(detail, MUTED, 12)] if detail else [])]
    lines += [_text(mark, ORIGIN, bold=True)] if mark else []
    cells = [f'<td colspan="2">{line}</td>' for line in lines] + [
        f'<td align="right">{_text(heading, MUTED, 12)}</td>'
        f'<td align="left" width="64">{_text(text, ink, bold=True)}</td>'
        for heading, text, ink in rows
    ]
    return _table(cells)


def _stack(*lines: str) -> str:
    return _table([f"<td>{line}</td>" for line in lines], spacing=2)


def _table(rows: Sequence[str], spacing: int = 0) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table border="0" cellspacing="{spacing}" cellpadding="1">{body}</table>>'


def _paint(grad: float | None, broken: bool) -> dict[str, str]:
    if broken:
        return {"fillcolor": BROKEN[1], "color": BROKEN[0], "penwidth": "2.5"}
    return {"fillcolor": colours(grad)[1]}


def _node(graph: Graph, node: Value, grad: float | None, absent: str, mark: str) -> dict[str, str]:
    data, shape = graph.data[node], _SHAPES[kind(node)]
    if kind(node) == "constant":
        text = f"{graph.name(node)} = {figure(data)}" if node.label else figure(data)
        label = _card(text, "", [], mark) if mark else f"<{_text(text, MUTED)}>"
        return shape | _paint(None, not math.isfinite(data)) | {"label": label}
    detail = kind(node) if node.op is None else f"= {graph.expression(node)}"
    if figure(node._data) != figure(data):
        detail += f", now {figure(node._data)}"
    rows = [
        ("data", graph.figure(node, data), INK),
        ("grad", absent if grad is None else graph.figure(node, grad), colours(grad)[0]),
    ]
    broken = not (math.isfinite(data) and math.isfinite(grad or 0))
    return shape | _paint(grad, broken) | {"label": _card(graph.name(node), detail, rows, mark)}


def _group(
    graph: Graph, group: Group, outputs: Iterable[Value], grad: Gradient, absent: str, mark: str
) -> dict[str, str]:
    def grads(nodes: Iterable[Value]) -> list[float]:
        return [g for node in nodes if (g := grad(node)) is not None]

    def row(heading: str, numbers: list[float]) -> tuple[str, str, str]:
        return heading, _span(numbers) if numbers else absent, colours(_common_sign(numbers))[0]

    data = [graph.data[node] for node in outputs]
    rows = [("data", _span(data), INK)]
    inside = [graph.data[node] for node in (*group.members, *group.reads) if node not in graph.hubs]
    sign = None
    if kind(group.members[0]) != "constant":
        leaving, of_weights = grads(outputs), grads(group.weights)
        rows.append(row("grad", leaving))
        if group.weights:
            rows.append(row("weight grad", of_weights))
        inside += of_weights + grads(group.members)
        sign = _common_sign(leaving)
    if graph.hubs.issuperset(outputs):
        rows = [(heading, "several", MUTED) for heading in ("data", "grad")]
    masks = np.isneginf(inside) & math.isfinite(graph.data[graph.root])  # as in attention
    broken = not (np.isfinite(inside) | masks).all()
    weights = counted(len(group.weights), "parameter") if group.weights else ""
    detail = "\n".join(filter(None, [group.detail, weights, "holds NaN or inf" * broken]))
    label = _card(group.title, detail, rows, mark)
    return {"shape": "box3d", "label": label} | _paint(sign, broken)


def _span(numbers: list[float]) -> str:
    return " to ".join(dict.fromkeys([figure(np.min(numbers)), figure(np.max(numbers))]))


def _common_sign(numbers: list[float]) -> float | None:
    """Return a number with the sign that all share, zero if they differ, None for no numbers."""
    if not numbers:
        return None
    low, high = float(np.min(numbers)), float(np.max(numbers))
    return 0.0 if low < 0 < high else low or high


def _arrow(graph: Graph, arrow: Arrow, slopes: Slopes) -> dict[str, str]:
    node, position = arrow.target, arrow.position
    if isinstance(node, Group) or position is None:
        if arrow.count == 1:
            return {}
        return {"label": _stack(_text(counted(arrow.count, "edge"), MUTED, 12)), "penwidth": "3"}
    if position not in slopes(node):
        return {"style": "dotted", "weight": "1"}
    if (local := slopes(node)[position]) is None:
        return {}
    if kind(node.parents[position]) == "constant":
        return {"label": _stack(_text(figure(local), MUTED, 12)), "style": "dashed", "weight": "1"}
    ink, formula = colours(local)[0], graph.formula(node, position)
    lines = [_text(figure(local), ink, bold=True)]
    if formula not in (None, figure(local)):
        lines.insert(0, _text(f"{formula} =", MUTED, 12))
    width = "1.6" if math.isfinite(local) else "3"
    return {"label": _stack(*lines), "color": ink, "penwidth": width}


def _caption(graph: Graph, diagram: Diagram, slopes: Slopes) -> str:
    lines = [" "]
    if diagram.folded_by:
        folded = sum(isinstance(box, Group) for box in diagram.box_of.values())
        nodes = counted(graph.shown_size[0], "node")
        lines.append(f"Folded by {diagram.folded_by}: the 3-D boxes hold {folded:,} of {nodes}.")
        if (needed := room(*graph.shown_size)) <= MOST_ADVISED:
            lines.append(f"draw(y, max_nodes={needed}) shows every node, in a larger picture.")
        else:
            lines.append("To look inside a box, draw a smaller model or a part of this one.")
    # One style to a line: Graphviz places a line's runs by widths that another font may exceed.
    return _stack(
        *lines,
        *filter(None, [_key_to_arrows(diagram, slopes)]),
        "Blue is positive, orange is negative.",
    )


def _key_to_arrows(diagram: Diagram, slopes: Slopes) -> str:
    numbered = [
        not isinstance(arrow.target, Group)
        and arrow.position is not None
        and slopes(arrow.target).get(arrow.position) is not None
        for arrow in diagram.arrows
    ]
    if not any(numbered):
        return ""
    if all(numbered):
        return "On each arrow: the local derivative."
    return "A bare number on an arrow is the local derivative."
