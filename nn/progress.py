"""A progress bar: a line of text in a terminal, and the page's own element in a notebook."""

import io
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from numpy.typing import NDArray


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


@contextmanager
def epochs_bar(shown: bool, epochs: int, rows: int, batch_size: int, history: Any) -> Iterator[Any]:
    """Yield the function that moves one bar on, given the losses of some more rows."""
    if not shown:
        yield None
        return

    def note(loss: float, epoch: int) -> None:
        lists = {"loss": [loss], "val_loss": history.val_loss, "val_accuracy": history.val_accuracy}
        figures = {name: entries[-1] for name, entries in lists.items() if entries}
        meter.set_description_str(f"epoch {min(epoch, epochs)}/{epochs}", False)
        meter.set_postfix(figures, refresh=False)

    def report(losses: NDArray[Any]) -> None:
        note(losses.mean(), len(history.loss) + 1)
        meter.update(math.ceil(len(losses) / batch_size))

    with bar(total=epochs * math.ceil(rows / batch_size), unit="step") as meter:
        yield report
        if history.loss:
            note(history.loss[-1], len(history.loss))
        if history.stopped:
            meter.set_postfix_str(f"{meter.postfix}, stopped early: {history.stopped}", False)
            meter.ncols = 0  # the figures without the bar, so that no terminal cuts the reason off
