import shutil
import xml.etree.ElementTree as ET
from itertools import pairwise

import numpy as np
import pytest

from engine import Value, dot, values
from engine.joint import Joint, joined

LABELS = [
    *('a"b', "<lambda> <map>", "w_{ij} | x", r"\nu", "x:1", "ends\\", "</script><b>", "θ₁"),
    *("two\nlines", r"\N \G \\", "&amp; &#60;", "<!--<script>", "a]]>b", "$x$"),
]
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(params=LABELS)
def label(request):
    return request.param


@pytest.fixture
def shown():
    """Render a picture, and list the lines of text in each "node", "edge" or the "graph"."""

    def lines(picture, part="node"):
        groups = ET.fromstring(picture.pipe("svg")).iter(f"{SVG}g")
        return [
            [text.text.replace("\xa0", " ").strip() for text in group.findall(f"{SVG}text")]
            for group in groups
            if group.get("class") == part
        ]

    return lines


@pytest.fixture
def used_twice():
    x = Value(1.0, label="x")
    h = 3 * x
    y = h * h + h
    h.label, y.label = "h", "y"
    return x, h, y


@pytest.fixture
def network():
    """Make a tanh network whose neurons use `dot`, or else `sum` over plain Values."""

    def make(sizes, by_dot=True):
        rng = np.random.default_rng(0)
        leaves = values if by_dot else np.frompyfunc(Value, 1, 1)
        layers = [
            (leaves(rng.normal(size=(out, n)) / n), leaves(rng.normal(size=out)))
            for n, out in pairwise(sizes)
        ]

        def weigh(w, x):
            return dot(w, x) if by_dot else sum(a * b for a, b in zip(w, x, strict=True))

        def model(x):
            for weights, biases in layers:
                x = [(weigh(w, x) + b).tanh() for w, b in zip(weights, biases, strict=True)]
            return x

        return model

    return make


class Pair(Joint):
    def pull(self, seeds, deliver):
        return [2 * float(seeds[0]) + 5 * float(seeds[1])]


@pytest.fixture
def two_outputs():
    """Make (2x, 5x) the way a compiled call does: both from one hub."""
    return lambda x: joined(Pair("pair"), [x], [2 * x.data, 5 * x.data])


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    api = pytest.importorskip("playwright.sync_api")
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    with api.sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in quiet)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
