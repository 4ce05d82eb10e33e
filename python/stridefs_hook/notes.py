"""Values kept for as long as an object lives, leaving no trace on it."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Generic, TypeVar

T = TypeVar("T")


class Notes(Generic[T]):
    def __init__(self) -> None:
        self._values: dict[tuple[int, Any], T] = {}

    def get(self, owner: Any, topic: Any, make: Callable[[], T]) -> T:
        key = id(owner), topic
        if key not in self._values:
            value = make()
            try:
                weakref.finalize(owner, lambda: self._values.pop(key, None))
            except TypeError:
                return value
            self._values[key] = value
        return self._values[key]
