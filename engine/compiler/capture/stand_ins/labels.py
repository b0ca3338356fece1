"""Label: the stand-in for one of several strings, as a loop over names or letters meets them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from engine.compiler.capture.stand_ins.patterns import Misfit, Pattern
from engine.compiler.capture.stand_ins.shelves import At, Shelf
from engine.compiler.capture.tape.kinds import Causes
from engine.compiler.capture.tape.tape import current


class LabelShelf(Shelf):
    """Holds strings, each as its place among the `options`."""

    def __init__(self, options: Sequence[str], codes: Shelf) -> None:
        self.options, self.codes = options, codes

    def get(self, at: At, causes: Causes) -> Any:
        return Label(self.options, self.codes.get(at, causes))

    def pattern(self) -> Pattern:
        raise Misfit("one of several strings")


class Label:
    """`options[code]`. What is asked of it is asked of every option, and makes a table."""

    def __init__(self, options: Sequence[str], code: Any) -> None:
        self.options, self.code, self.causes = options, code, code.causes
        current().born(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def mapped(self, function: Callable[[str], Any]) -> Any:
        """Return `function(self)`."""
        try:
            answers = [function(option) for option in self.options]
        except (LookupError, ValueError):  # which a call may never come to
            self.refuse()
        return current().table(answers, self.causes).item(self.code)

    def refuse(self, *_: Any) -> NoReturn:
        current().refuse("needs the very string that a traced index picks.", self.causes)

    def __eq__(self, other: object) -> Any:
        if type(other) is not Label:
            return self.mapped(lambda option: option == other)
        codes = {option: code for code, option in enumerate(other.options)}
        return self.mapped(lambda option: codes.get(option, -1)) == other.code

    def __ne__(self, other: object) -> Any:
        return (self == other) == 0

    def __getitem__(self, key: Any) -> Any:
        return self.mapped(lambda option: option[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(f"'str' object has no attribute {name!r}")
        return lambda *args: self.mapped(lambda option: getattr(option, name)(*args))

    __hash__ = __len__ = __iter__ = __contains__ = __bool__ = __str__ = __format__ = refuse
    __add__ = __radd__ = __mul__ = __mod__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __int__ = __float__ = __repr__ = refuse
