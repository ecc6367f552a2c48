"""The compiled programs that a process holds. Each takes about 10 MB, so those not used lately are let go."""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

# One design's width needs a few programs for each family, and a comparison of all families some hundreds.
_MOST_WIDTHS, _MOST_PROGRAMS = 24, 600


class Programs:
    def __init__(self) -> None:
        # By width. Both levels end with the latest used.
        self._held: dict[Hashable, dict[Hashable, _Slot]] = {}
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Hashable]:
        return (key for alike in self._held.values() for key in alike)

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def get(self, width: Hashable, key: Hashable, compile_: Callable[[], Any]) -> Any:
        """Threads that want the same program wait for one of them to compile it."""
        with self._lock:
            alike = self._held[width] = self._held.pop(width, {})
            slot = alike[key] = alike.pop(key) if key in alike else _Slot()
            if slot.program is None:
                self._trim()
        with slot.lock:
            slot.program = slot.program or compile_()
            return slot.program

    def _trim(self) -> None:
        while len(self._held) > _MOST_WIDTHS or len(self) > _MOST_PROGRAMS:
            oldest = self._held[width := next(iter(self._held))]
            del oldest[next(iter(oldest))]
            if not oldest:
                del self._held[width]


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Any = None
