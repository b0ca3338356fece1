"""Label: the stand-in for one of several things that are never copied, as strings or models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from engine.compiler.capture.tape.tape import current

_UNKNOWN = (
    "needs the very {} that a traced index or branch picks. Compare it, look it up in a dict or "
    "call it; or work with a number that stands for it."
)


class Label:
    """`options[code]`. What is asked of it is asked of every option, and makes a table."""

    def __init__(self, options: Sequence[Any], code: Any) -> None:
        self.options, self.code, self.causes = options, code, code.causes
        current().born(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.options[0])

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        """Return `function(self)`."""
        try:
            answers = [function(option) for option in self.options]
        except (LookupError, ValueError):  # which a call may never come to
            self.refuse()
        return current().table(answers, self.causes).item(self.code)

    def refuse(self, *_: Any) -> NoReturn:
        noun = "string" if isinstance(self, str) else "object"
        current().refuse(_UNKNOWN.format(noun), self.causes)

    def __eq__(self, other: object) -> Any:
        if type(other) is not Label:
            return self.mapped(lambda option: option == other)
        codes = {option: code for code, option in enumerate(other.options)}
        return self.mapped(lambda option: codes.get(option, -1)) == other.code

    def __ne__(self, other: object) -> Any:
        return (self == other) == 0

    def __format__(self, spec: str) -> str:
        return current().placeholder(self.code, lambda code: format(self.options[code], spec))

    def __getitem__(self, key: Any) -> Any:
        return self.mapped(lambda option: option[key])

    __hash__ = __len__ = __iter__ = __contains__ = __bool__ = __str__ = refuse
    __add__ = __radd__ = __mul__ = __mod__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __int__ = __float__ = __repr__ = __index__ = __call__ = __neg__ = __setitem__ = refuse
    __sub__ = __rsub__ = __rmul__ = __truediv__ = __matmul__ = __and__ = __or__ = refuse
