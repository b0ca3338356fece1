"""Picture: a graphviz.Digraph that pygraphviz lays out, so it needs no `dot` program."""

import base64
import os
from functools import cache
from pathlib import Path
from typing import Any

import graphviz

from engine.forking import lasting_lock

_FORMATS = ("svg", "png", "pdf", "jpg", "jpeg", "dot", "gv")
_lock = lasting_lock()  # Graphviz keeps its state in globals


@cache
def _bundled() -> Any:
    """Return pygraphviz with its fonts loaded, or None on a platform that has no wheel of it."""
    try:
        import pygraphviz
    except ModuleNotFoundError:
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


def _rendered(source: str, format: str, engine: str) -> bytes:
    with _lock:
        if pygraphviz := _bundled():
            return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog=engine))
    try:
        return bytes(graphviz.pipe(engine, format, source.encode()))
    except graphviz.ExecutableNotFound:
        raise RuntimeError(
            "laying out a picture needs pygraphviz or Graphviz's `dot` program, and neither is "
            "here. Run `pip install pygraphviz`, or install Graphviz from "
            "https://graphviz.org/download/ and put `dot` on PATH. "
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
        return (
            f'<img alt="The graph of the computation" style="max-width:100%" '
            f'src="data:image/svg+xml;base64,{data}"/>'
        )

    def __repr__(self) -> str:
        return "<Picture: show it in a notebook, or call .save_as('graph.svg') or .view()>"
