"""Picture: a graphviz.Digraph that pygraphviz lays out, so it needs no `dot` program."""

import base64
import os
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import graphviz

from engine.forking import lasting_lock

_FORMATS = ("svg", "png", "pdf", "jpg", "jpeg", "dot", "gv")
_lock = lasting_lock()  # Graphviz keeps its state in globals


@cache
def _bundled() -> Any:
    """Return pygraphviz with its fonts loaded, or None where it is missing or cannot load."""
    try:
        import pygraphviz
    except ImportError:  # no wheel, or a bare Linux without the GLib and X11 that the wheel links
        return None
    # Its fontconfig warns of every newer setting on the system, once, from C.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return pygraphviz


class NoLayout(RuntimeError):
    """Neither pygraphviz nor `dot` works here."""


@lru_cache(maxsize=4)  # a picture is measured before it is shown
def _rendered(source: str, format: str, engine: str) -> bytes:
    with _lock:
        if pygraphviz := _bundled():
            return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog=engine))
    try:
        return bytes(graphviz.pipe(engine, format, source.encode()))
    except graphviz.ExecutableNotFound:
        raise NoLayout(
            "laying out a picture needs pygraphviz or Graphviz's `dot` program, and neither works "
            "here. Run `pip install pygraphviz`, or install Graphviz from "
            "https://graphviz.org/download/ and put `dot` on PATH. On a bare Linux, where "
            "pygraphviz lacks system libraries, `apt-get install graphviz` does that. "
            "save_as('graph.dot') and print(walk(y)) need neither."
        ) from None


class Picture(graphviz.Digraph):  # type: ignore[misc]
    """A Digraph that shows itself in a notebook and can be saved as an image."""

    def save_as(self, path: str | os.PathLike[str]) -> Path:
        """Write an SVG, PNG, PDF, JPEG or DOT file, as the name's ending says."""
        path = Path(path)
        format = path.suffix[1:].lower()
        if format not in _FORMATS:
            endings = ", ".join(f".{ending}" for ending in _FORMATS)
            raise ValueError(f"cannot tell the format of {path.name!r}: end it in one of {endings}")
        path.write_bytes(self.source.encode() if format in ("dot", "gv") else self.pipe(format))
        return path

    def size(self) -> tuple[int, int]:
        """Return the width and height in points, or zeros if nothing here can lay it out."""
        try:
            image = self.pipe("svg")
        except NoLayout:
            return 0, 0
        found = re.search(rb'<svg width="(\d+)pt" height="(\d+)pt"', image)
        return (int(found[1]), int(found[2])) if found else (0, 0)

    def pipe(
        self,
        format: str | None = None,
        *_: Any,
        engine: str | None = None,
        encoding: str | None = None,
        **__: Any,
    ) -> Any:
        """Return the image as bytes, or as text if given an `encoding`."""
        image = _rendered(self.source, format or self.format, engine or self.engine)
        return image.decode(encoding) if encoding else image

    def _render(self, engine: str, format: str, filepath: str, **options: Any) -> str:
        """Stand in for the `dot` program behind Digraph's `render` and `view`."""
        path = Path(options.get("outfile") or f"{filepath}.{format}")
        image = self.pipe(format, engine=engine)
        with path.open("xb" if options.get("raise_if_result_exists") else "wb") as file:
            file.write(image)
        return str(path)

    def _repr_html_(self) -> str:
        """An image with its data inside, which even an untrusted notebook shows."""
        data = base64.b64encode(self.pipe("svg")).decode()
        least = round(0.76 * self.size()[0])  # rather scroll than shrink its text below 9 px
        return (
            '<div style="overflow-x:auto"><img alt="The graph of the computation" '
            f'style="max-width:100%;min-width:{least}px" src="data:image/svg+xml;base64,{data}"/>'
            "</div>"
        )

    def __repr__(self) -> str:
        return "<Picture: show it in a notebook, or call .save_as('graph.svg') or .view()>"
