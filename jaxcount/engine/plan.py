"""Which device gets which work, and in what shapes. Results depend on it only in their rounding."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from ..families.rowwise import host, refuse_forked
from .spread import cores

# A GPU advances this many rows at a time: many fits in short tiles, or fewer in longer ones.
_AT_ONCE, _TILES = 1 << 20, (1 << 8, 1 << 12, 1 << 16)
# One core is done with fewer rows than this before a GPU's fixed cost is paid.
FEW_ROWS = 1 << 17


@dataclass(frozen=True)
class Plan:
    device: Any
    # Fits in one call of a compiled program, and values of one column in one chunk.
    slots: int
    rows: int
    threads: int
    # Where all the slots advance together, the rows of each that they take at a time. It is 0 on a CPU,
    # which is fastest with one fit at a time: that stays in cache, and stops when done.
    tile: int = 0
    # Devices that take the chunks for which the first is too busy.
    others: tuple[Any, ...] = ()
    # The CPU beside a GPU, for work that would not fill it.
    host: "Plan | None" = None

    def suited(self, rows: int, least: int = FEW_ROWS) -> "Plan":
        return replace(self.host, threads=self.threads) if self.host and rows < least else self

    def shaped(self, longest: int) -> "Plan":
        """With tiles for fits of this many rows."""
        if not self.tile:
            return self
        tile = next((tile for tile in _TILES if longest <= 16 * tile), _TILES[-1])
        return replace(self, tile=tile, slots=max(1, self.slots * self.tile // tile))


def _for_cpu(device: Any) -> Plan:
    threads = max(cores(), 2)
    # Larger chunks have less overhead, but each thread holds one.
    return Plan(device, slots=1024, rows=1 << (19 if threads <= 8 else 18), threads=threads)


def for_gpus(devices: list[Any], cpu: Any = None) -> Plan:
    # While one thread's chunk is on the device, the others copy theirs or judge their results.
    threads = max(cores(), 2 * len(devices))
    beside = None if cpu is None else _for_cpu(cpu)
    return Plan(devices[0], _AT_ONCE // _TILES[0], 1 << 22, threads, _TILES[0], tuple(devices[1:]), beside)


def default_plan() -> Plan:
    refuse_forked()
    chosen = jax.default_device.value
    if chosen is None:
        devices = jax.local_devices()
    else:
        # A program that chose a device gets that one only, however small the work.
        devices = jax.local_devices(backend=chosen)[:1] if isinstance(chosen, str) else [chosen]
    if devices[0].platform == "cpu":
        return _for_cpu(devices[0])
    return for_gpus(devices, host() if chosen is None else None)
