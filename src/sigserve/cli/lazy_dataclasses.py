"""Compile each method of sigserve's dataclasses when it is first used.

Before Python 3.13, `dataclass` writes up to six methods as text and compiles each by itself. That is a
sixth of the time that a command takes to start, and most of those methods are never called. Only the
command line does this, since it owns its process. The methods themselves are Python's own.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any


class _LazyMethod:
    """Holds a method's place in its class, until the first use puts the method there."""

    def __init__(self, name: str, compile_method: Callable[[], Any]) -> None:
        self.__name__ = name  # `dataclass` reads it
        self._compiled = functools.cache(compile_method)

    def __get__(self, instance: object, owner: type) -> Any:
        method = self._compiled()
        for each in owner.__mro__:
            if vars(each).get(self.__name__) is self:
                method.__qualname__ = f"{each.__qualname__}.{self.__name__}"
                setattr(each, self.__name__, method)
        return method.__get__(instance, owner)

    def __call__(self, instance: object) -> Any:
        """For `__repr__`, which `dataclass` wraps in a function."""
        return self._compiled()(instance)


def install() -> None:
    """Applies to the classes that are defined afterwards."""
    compile_now = getattr(dataclasses, "_create_fn", None)
    if compile_now is None or compile_now.__module__ == __name__:
        return

    def compile_later(name: str, *source: Any, **scope: Any) -> Any:
        compile_method = functools.partial(compile_now, name, *source, **scope)
        module = (scope.get("globals") or {}).get("__name__", "")
        return _LazyMethod(name, compile_method) if module.startswith("sigserve.") else compile_method()

    vars(dataclasses)["_create_fn"] = compile_later
