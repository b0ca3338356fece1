"""The stepper's page: the names and numbers of both passes, and the script that plays them."""

import html
import json
import zlib
from collections.abc import Sequence
from importlib.resources import files

from engine.value import Value
from engine.visual.drawing import BROKEN, NEGATIVE, POSITIVE, UNKNOWN, ZERO
from engine.visual.folding import Diagram
from engine.visual.graph import Graph, kind
from engine.visual.steps import Step


def script(graph: Graph, diagram: Diagram, steps: Sequence[Step], headings: Sequence[str]) -> str:
    """Return the HTML that turns the image before it into a stepper.

    Notebooks move scripts, and run them before or after their output is on the page. So the script
    only defines an element, which the browser starts wherever and whenever it appears.
    """
    style, code = (
        (files(__package__) / f"stepper.{ending}").read_text("utf-8") for ending in ("css", "js")
    )
    tag = f"gradwalk-{zlib.crc32((style + code).encode()):x}"  # a page may hold several releases'
    film = json.dumps(_film(graph, diagram, steps) | {"headings": headings}, separators=(",", ":"))
    film = html.escape(film, quote=False).replace("'", "&#39;")
    code += f"define({json.dumps(tag)}, {json.dumps(style)});"
    return f"<{tag} data-film='{film}'></{tag}><script>(() => {{\n{code}\n}})()</script>"


def page(title: str, body: str) -> str:
    """Wrap a stepper in a page of its own."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{html.escape(title)}</title></head>'
        '<body class="gradwalk-page" style="font-family:sans-serif;margin:12px min(3vw,2em)">'
        f"{body}</body></html>\n"
    )


def _film(graph: Graph, diagram: Diagram, steps: Sequence[Step]) -> dict[str, object]:
    """List the nodes, the steps and the arrows, each as the row that stepper.js unpacks."""
    index = {node: k for k, node in enumerate(diagram.box_of)}
    boxes = {box: k for k, box in enumerate(diagram.boxes)}

    def row(node: Value) -> list[object]:
        box = diagram.box_of[node]
        data = graph.figure(node, graph.data[node])
        known: list[object] = [graph.name(node), kind(node), data, boxes[box], int(box is node)]
        if node.op is None:
            return known
        parents = [index.get(parent) for parent in node.parents]
        return [*known, graph.expression(node), graph.expression(node, numbers=True), parents]

    return {
        "nodes": [row(node) for node in index],
        "steps": [[index[s.node], s.position, s.formula, *s.figures(), s.waiting] for s in steps],
        "arrows": [[boxes[a.source], boxes[a.target], a.position] for a in diagram.arrows],
        "colours": [POSITIVE, NEGATIVE, ZERO, UNKNOWN, BROKEN],
    }
