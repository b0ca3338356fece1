"""The stepper's frames. Every word and number is made here, and stepper.js only shows them."""

import html
import json
import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from engine.value import Value
from engine.visual.drawing import BROKEN, colours
from engine.visual.folding import Diagram
from engine.visual.graph import Graph, kind
from engine.visual.steps import Step
from engine.visual.text import counted, figure

Frame = dict[str, Any]


def script(graph: Graph, diagram: Diagram, steps: Sequence[Step]) -> str:
    """Return the script that turns the image and the table before it into a stepper."""
    style, code = (
        (files(__package__) / f"stepper.{ending}").read_text("utf-8") for ending in ("css", "js")
    )
    frames = list(_Film(graph, diagram).frames(steps))
    data = json.dumps({"frames": frames, "style": style}, separators=(",", ":"))
    data = data.replace("<", "\\u003c")
    return f"<script>(() => {{\n{code}\nstepper(document.currentScript, {data});\n}})()</script>"


def page(title: str, body: str) -> str:
    """Wrap a stepper in a page of its own."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{html.escape(title)}</title></head>'
        '<body class="gradwalk-page" style="font-family:system-ui,sans-serif;margin:1.5rem">'
        f"{body}</body></html>\n"
    )


class _Film:
    """A frame has a phase, a title, a sum of captioned parts and a note. It also names the
    boxes and arrows to `light`, those to `reveal`, and the `cards` whose numbers change."""

    def __init__(self, graph: Graph, diagram: Diagram) -> None:
        self.graph = graph
        self.boxes = {box: f"box{k}" for k, box in enumerate(diagram.boxes)}
        self.arrows = {(a.target, a.position): f"arrow{k}" for k, a in enumerate(diagram.arrows)}

    def frames(self, steps: Sequence[Step]) -> Iterator[Frame]:
        yield self._start()
        yield from map(self._forward, self.graph.results)
        yield self._turn()
        totals: dict[Value, float] = {}
        for row, step in enumerate(steps):
            yield self._backward(step, totals.get(step.parent)) | {"row": row}
            totals[step.parent] = step.total

    def _card(self, node: Value, grad: float | None = None, known: bool = True) -> Frame:
        if kind(node) == "constant":
            return {}
        data = self.graph.data[node] if known else None
        texts = ["?" if x is None else self.graph.figure(node, x) for x in (data, grad)]
        ink, fill = colours(grad)
        return {self.boxes[node]: [*texts, ink, fill if math.isfinite(data or 0) else BROKEN[1]]}

    def _start(self) -> Frame:
        cards: Frame = {}
        for node in self.graph.data:
            cards |= self._card(node, known=node.op is None)
        leaves = [node for node in self.graph.data if kind(node) in ("input", "parameter")]
        return {
            "phase": "Start",
            "title": "Only the leaves are known",
            "sum": [[figure(self.graph.data[leaf]), self.graph.name(leaf)] for leaf in leaves[:8]],
            "note": "Step with the buttons, the slider or the arrow keys.",
            "cards": cards,
        }

    def _forward(self, node: Value) -> Frame:
        graph = self.graph
        arrows = [self.arrows[node, k] for k, x in enumerate(node.parents) if graph.shows(x)]
        expression = graph.expression(node)
        return {
            "phase": "Forward",
            "title": f"{graph.name(node)} = {expression}",
            "sum": [
                [graph.expression(node, numbers=True), expression],
                ["=", ""],
                [graph.figure(node, graph.data[node]), graph.name(node)],
            ],
            "light": [self.boxes[node], *arrows],
            "cards": self._card(node),
        }

    def _turn(self) -> Frame:
        root = self.graph.root
        name = self.graph.name(root)
        return {
            "phase": "Backward",
            "title": f"Start from {name}",
            "sum": [["1", f"grad of {name}"]],
            "note": f"Nudge {name}, and {name} moves by just as much. So its own gradient is 1.",
            "light": [self.boxes[root]],
            "cards": self._card(root, 1.0),
        }

    def _backward(self, step: Step, before: float | None) -> Frame:
        graph, arrow = self.graph, self.arrows[step.node, step.position]
        node, parent = graph.name(step.node), graph.name(step.parent)
        upstream, local, contribution, total = step.figures()
        rule = "" if step.formula == local else f": {step.formula}"
        if before is not None and step.parent not in graph.hubs:
            total = f"{figure(before)} + {contribution} = {total}"
        if kind(step.parent) == "constant":
            parent, note = f"the constant {parent}", "Nothing uses the gradient of a constant."
        elif step.waiting:
            note = f"{parent} waits for {counted(step.waiting, 'more contribution')}"
            note += "." if step.parent.op is None else " before it may pass its gradient on."
        else:
            note = f"The gradient of {parent} is complete"
            note += "." if step.parent.op is None else ", so it may now be passed on."
        return {
            "phase": "Backward",
            "title": f"{node} = {graph.expression(step.node)} sends back to {parent}",
            "sum": [
                [upstream, f"upstream: grad of {node}"],
                ["×", ""],
                [local, f"local derivative{rule}"],
                ["=", ""],
                [contribution, "contribution"],
                ["→", ""],
                [total, f"total for {parent}{' so far' if step.waiting else ''}"],
            ],
            "note": note,
            "light": [self.boxes[step.parent], self.boxes[step.node], arrow],
            "reveal": [arrow],
            "cards": self._card(step.parent, step.total),
        }
