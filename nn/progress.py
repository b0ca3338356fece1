"""A progress bar: a line of text in a terminal, and the page's own element in a notebook."""

import io
import sys
from html import escape
from typing import Any


def bar(**options: Any) -> Any:
    """Return a tqdm bar. Notebooks show text on stderr as an error, so there it draws itself."""
    from tqdm import tqdm

    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return tqdm(**options)
    from IPython.display import display

    show: Any = display
    handle = show({"text/plain": ""}, raw=True, display_id=True)

    class InNotebook(tqdm):  # type: ignore[type-arg]
        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            text = self.format_meter(**{**self.format_dict, "ncols": 0})
            meter = f'<progress value="{self.n}" max="{self.total or 0}"></progress>'
            handle.update({"text/plain": text, "text/html": f"{meter} {escape(text)}"}, raw=True)

    return InNotebook(file=io.StringIO(), **options)
